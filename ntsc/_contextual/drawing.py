"""Single panels of the contextual figures. Their text comes ready to be drawn."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.image import AxesImage

from ntsc._contextual.group_effects import modelled_effects
from ntsc._contextual.result import ContextualResult

BINS = 40
MOST_NAMES = 60


def binned_effects(result: ContextualResult, x: pd.Series, gene: int, level: float) -> pd.DataFrame:
    """The model's mean effect in bins of `x` that hold equally many cells."""
    x = x.astype(float).where(lambda values: np.isfinite(values) & result.known)
    bins = np.ceil(x.rank(pct=True) * BINS)
    return modelled_effects(result, bins, np.array([gene]), level).assign(x=x.groupby(bins).mean().to_numpy())


def draw_effects(panel: Axes, table: pd.DataFrame, colours: list[str], names: list[str] | None) -> None:
    """A bar for each of the groups `names`, or else a curve."""
    line = panel.axhline if names is None else panel.axvline
    line(0, color="0.85", linewidth=0.8, zorder=0)
    line(table["population"].iloc[0], color="0.3", linestyle="--", linewidth=1, zorder=1)
    if names is None:
        panel.fill_between(table["x"], table["lower"], table["upper"], color=colours[0], alpha=0.25, linewidth=0)
        panel.plot(table["x"], table["effect"], color=colours[0], label="effect")
        return
    rows = np.arange(len(table))
    panel.hlines(rows, table["lower"], table["upper"], colors=colours)
    faces = np.where(table["measured"], colours, "white")
    panel.scatter(table["effect"], rows, facecolors=faces, edgecolors=colours, s=22, zorder=3)
    panel.set_yticks(rows, names)
    panel.set_ylim(len(rows) - 0.5, -0.5)


def draw_graph(
    panel: Axes, network: np.ndarray, names: np.ndarray, nodes: np.ndarray, edges: np.ndarray, limit: float
) -> LineCollection:
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(nodes)) + 0.5) / len(nodes)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    strengths = network[*edges.T]
    ends = places[np.searchsorted(nodes, edges)]
    lines = LineCollection(list(ends), array=strengths, linewidths=0.5 + 3 * np.abs(strengths) / limit)
    panel.add_collection(lines)
    panel.scatter(places[:, 0], places[:, 1], s=16, color="0.25", zorder=3)
    for name, (x, y), angle in zip(names[nodes], places, np.degrees(angles), strict=True):
        side = {"ha": "left", "rotation": angle} if x >= 0 else {"ha": "right", "rotation": angle + 180}
        panel.text(1.08 * x, 1.08 * y, name, side, va="center", rotation_mode="anchor", fontsize="x-small")
    if not len(edges):
        panel.text(0, 0, "No edge has evidence", ha="center", va="center", color="0.4", fontsize="small")
    reach = 1.15 + 0.075 * min(max(map(len, names[nodes])), 15)
    panel.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    panel.set_axis_off()
    return lines


def draw_matrix(panel: Axes, network: np.ndarray, names: np.ndarray) -> AxesImage:
    image = panel.imshow(network, interpolation="nearest")
    named = np.arange(0, len(names), -(-len(names) // MOST_NAMES))
    panel.set_xticks(named, names[named], rotation=90, fontsize="x-small")
    panel.set_yticks(named, names[named], fontsize="x-small")
    panel.spines[:].set_visible(True)
    return image
