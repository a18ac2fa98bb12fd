import os
from pathlib import Path

import anndata as ad
import pytest
import torch

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("network") and not os.environ.get("NTSC_TEST_NETWORK"):
        pytest.skip("NTSC_TEST_NETWORK is unset")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data files."""
    if not os.environ.get("NTSC_TEST_DATA"):
        pytest.skip("NTSC_TEST_DATA, the folder of real data, is unset")
    return Path(os.environ["NTSC_TEST_DATA"])


@pytest.fixture(scope="session")
def real(data_dir):
    """Read a real data file by name."""
    return lambda name: ad.read_h5ad(data_dir / f"{name}.h5ad")
