import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

from ntsc.experiments import figure3, plot_figure3


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("figure3")


@pytest.fixture(scope="module")
def points(folder):
    return figure3(seeds=1, folder=folder)


def test_the_source_lands_on_the_target(points):
    source, target, moved = (points[points["group"] == name] for name in ("source", "target", "transformed"))
    assert abs(moved["x"].mean() - target["x"].mean()) < 0.2
    assert np.corrcoef(moved["y"], source["y"])[0, 1] > 0.9


def test_a_kept_run_is_read_back(points, folder, monkeypatch):
    monkeypatch.setattr("ntsc.experiments._figure3._run", lambda *_: pytest.fail("trained again"))
    pd.testing.assert_frame_equal(figure3(seeds=1, folder=folder), points)


def test_the_last_panel_shows_the_transformed_points(points):
    figure = plot_figure3(points)
    drawn = {dots.get_label(): dots.get_offsets() for dots in figure.axes[3].collections}
    plt.close(figure)
    assert list(drawn) == ["target", "transformed"]
    np.testing.assert_array_equal(drawn["transformed"], points.loc[points["group"] == "transformed", ["x", "y"]])


def test_only_ntnet_has_neurons_to_show():
    with pytest.raises(ValueError, match="ntnet_paper"):
        figure3(methods=["gan"])
