from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from support import frame

import ntsc


def _benchmark(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        return import_module(name)


@pytest.fixture(scope="session")
def simulate():
    return _benchmark("contextual_simulations")


@pytest.fixture(scope="session")
def measure():
    return _benchmark("contextual_measures")


@pytest.fixture(scope="session")
def _plain():
    return ntsc.datasets.toy(1200, 200, n_types=3, n_donors=6)


@pytest.fixture(scope="session")
def genes(_plain):
    """Well expressed genes whose response differs between the types, in no sorted order."""
    interest = _plain.varm["log_fold_change"].std(axis=1) * frame(_plain).mean().clip(upper=2)
    return list(interest.nlargest(6).index)


@pytest.fixture(scope="session")
def _toy(_plain, genes):
    """With an edge between the first two genes in type0, and between the next two in treated cells."""
    adata, counts = _plain.copy(), frame(_plain)
    for cells, pair in (
        (adata.obs["cell_type"] == "type0", genes[:2]),
        (adata.obs["condition"] == "treated", genes[2:4]),
    ):
        counts.loc[cells, pair] += np.random.default_rng(0).choice([0, 15], (cells.sum(), 1)).astype(np.float32)
    adata.X = sp.csr_matrix(counts.to_numpy())
    return adata


@pytest.fixture
def toy(_toy):
    return _toy.copy()


@pytest.fixture(scope="session")
def _fitted(_toy, genes):
    adata = ntsc.tl.contextual_effects(_toy, "condition", genes=genes, copy=True)
    ntsc.tl.contextual_networks(adata, genes=genes)
    return adata


@pytest.fixture
def fitted(_fitted):
    """`toy` with the results of both tools."""
    return _fitted.copy()
