"""What the tests and the examples in the docstrings share."""

import matplotlib
import pytest
from matplotlib import pyplot as plt

import ntsc

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _no_progress_bars(monkeypatch):
    monkeypatch.setattr(ntsc.settings, "progress", False)


@pytest.fixture(autouse=True)
def _examples_leave_nothing(request, monkeypatch):
    is_example = isinstance(request.node, pytest.DoctestItem)
    if is_example:
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
    yield
    if is_example:
        plt.close("all")
