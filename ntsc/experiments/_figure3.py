"""Figure 3 of the NTNet paper: a bottleneck of two neurons on two-dimensional data."""

# Keeps `inspect.signature` from looking up Figure, which is not imported until something is drawn.
from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._cells import to_dense
from ntsc._docs import documented
from ntsc._errors import check_choice
from ntsc._files import PathLike
from ntsc._model.ntnet import NTNet
from ntsc._network.options import Method
from ntsc._settings import progress
from ntsc.experiments._runs import SHARED_PARAMETERS, ResultFolder, Seeds, method_list, seed_list

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METHODS: dict[str, Method] = {"ntnet_paper": "paper", "ntnet": "contextual"}
_HIDDEN = (400, 200, 2)
_STEPS = 1000
_CENTRES = {"control": [(-1, -1), (-1, 1)], "treated": [(1, -1), (1, 1)]}
_SPREAD = 0.2
_CELLS = 250
_GROUPS = ("source", "target", "transformed")
_COORDINATES = ["x", "y", "neuron1", "neuron2"]


@documented(**SHARED_PARAMETERS)
def figure3(
    *, methods: Sequence[str] = ("ntnet_paper",), seeds: Seeds = 5, folder: PathLike | None = None
) -> pd.DataFrame:
    """Run the example of Figure 3: two Gaussians, one above the other, that the treatment moves to the right.

    Parameters
    ----------
    methods
        ``ntnet_paper``, ``ntnet`` or both.
    {seeds}
    {folder}

    Returns
    -------
    A row for each point and run, with columns ``method, seed, group, x, y, neuron1, neuron2``. The groups are
    ``source``, ``target`` and ``transformed``, the last in the order of the source points that it comes from.
    Neuron 1 is the one that separates source from target better.

    Examples
    --------
    >>> import ntsc
    >>> points = ntsc.experiments.figure3(seeds=1)
    >>> list(points["group"].unique())
    ['source', 'target', 'transformed']
    """
    names = method_list(methods)
    store = ResultFolder(folder)
    for name in names:
        check_choice("method for Figure 3", name, _METHODS)
    points = _points()
    runs = []
    for name, seed in progress([(name, seed) for name in names for seed in seed_list(seeds)], "Running Figure 3"):
        model = NTNet(method=_METHODS[name], hidden=_HIDDEN, steps=_STEPS, rng=seed)
        rows = store.fetch(f"figure3.{name}.{seed}", (points.X.tolist(), model.options), partial(_run, points, model))
        labels = {"method": name, "seed": seed, "group": np.repeat(_GROUPS, len(rows) // len(_GROUPS))}
        runs.append(pd.DataFrame(labels).join(pd.DataFrame(rows, columns=_COORDINATES)))
    return pd.concat(runs, ignore_index=True)


def plot_figure3(points: pd.DataFrame) -> Figure:
    """Draw the first run in a result of `figure3`: the data, each neuron's activations, and the transformed source.

    Parameters
    ----------
    points
        The table that :func:`figure3` returns.

    Returns
    -------
    A figure of four panels.

    Examples
    --------
    >>> import ntsc
    >>> len(ntsc.experiments.plot_figure3(ntsc.experiments.figure3(seeds=1)).axes)
    4
    """
    from matplotlib import pyplot as plt

    _, run = next(iter(points.groupby(["method", "seed"], sort=False)))
    figure, (before, *neurons, after) = plt.subplots(1, 4, figsize=(12, 3), layout="constrained")
    for index, group in enumerate(_GROUPS):
        own = run[run["group"] == group]
        style = {"color": f"C{index}", "label": group}
        for ax in {"source": [before], "target": [before, after], "transformed": [after]}[group]:
            ax.scatter(own["x"], own["y"], s=4, **style)
        for ax, name in zip(neurons, _COORDINATES[2:], strict=True):
            ax.hist(own[name], np.histogram_bin_edges(run[name], 40), histtype="step", **style)
    for number, ax in enumerate(neurons, 1):
        ax.set(title=f"Neuron {number}", xlabel="activation", ylabel="points")
    before.set(title="Before", xlabel="x", ylabel="y")
    after.set(title="After", xlabel="x", ylabel="y", xlim=before.get_xlim(), ylim=before.get_ylim())
    figure.legend(*neurons[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def _points() -> AnnData:
    centres = np.repeat(np.concatenate(list(_CENTRES.values())), _CELLS, axis=0)
    obs = pd.DataFrame({"condition": np.repeat(list(_CENTRES), 2 * _CELLS), "population": "in_sample"})
    x = np.random.default_rng(0).normal(centres, _SPREAD).astype(np.float32)
    return AnnData(x, obs=obs.rename(index=str), var=pd.DataFrame(index=_COORDINATES[:2]))


def _run(points: AnnData, model: NTNet) -> list[list[float]]:
    model.fit(points, "condition", "population")
    source, target = (points[points.obs["condition"] == label].copy() for label in _CENTRES)
    groups = (source, target, model.predict(source))
    codes = [model.encode(group) for group in groups]
    separation = np.abs(codes[0].mean(0) - codes[1].mean(0)) / np.concatenate(codes[:2]).std(0)
    neurons = np.concatenate(codes)[:, np.argsort(-separation)]
    return np.hstack([np.concatenate([to_dense(group.X) for group in groups]), neurons]).tolist()
