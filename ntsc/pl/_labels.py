"""Naming points of a scatter plot so that no name covers another."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from ntsc.pl._figure import plain

_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_DISTANCES = (4, 9, 15, 22, 30, 40, 52, 66, 85, 110)
"""From a point to its name, in typographic points."""


def label_points(ax: Axes, points: np.ndarray, chosen: np.ndarray, names: Sequence[str]) -> None:
    """Name the `chosen` rows of `points`, each in the nearest free place. The figure's layout must be settled.

    A name for which the panel has no room left is not drawn.
    """
    pixels, per_point = ax.transData.transform(points), ax.figure.dpi / 72
    # One point for each few pixels is enough to tell where a name would hide some.
    obstacles = np.unique(np.round(pixels / 3), axis=0) * 3
    frame, taken = ax.get_window_extent(), [text.get_window_extent() for text in ax.texts]
    lines = np.empty((0, 2))
    for row, name in zip(chosen, names, strict=True):
        text = ax.annotate(
            plain(name), points[row], (0, 0), textcoords="offset points", ha="center", va="center", fontsize="x-small"
        )
        half = np.array(text.get_window_extent().size) / 2 + per_point
        candidates = []
        for distance in _DISTANCES:
            for direction in _DIRECTIONS:
                edge = pixels[row] + direction * distance * per_point
                centre = edge + half * direction / np.abs(direction).max()
                box = Bbox([centre - half, centre + half])
                if frame.contains(*box.min) and frame.contains(*box.max) and not box.count_overlaps(taken):
                    line = np.linspace(pixels[row], edge, 12)
                    crossed = box.count_contains(lines) + sum(other.count_contains(line) for other in taken)
                    cost = distance + 25 * box.count_contains(obstacles) + 25 * crossed
                    candidates.append((cost, centre, edge, box, line))
            if candidates and min(cost for cost, *_ in candidates) <= distance:
                break
        if not candidates:
            text.remove()
            continue
        _, centre, edge, box, line = min(candidates, key=lambda each: each[0])
        text.xyann = tuple((centre - pixels[row]) / per_point)
        text.set_in_layout(False)
        end = ax.transData.inverted().transform(edge)
        ax.plot(*np.array([points[row], end]).T, color="0.35", linewidth=0.5, scalex=False, scaley=False)
        taken.append(box)
        lines = np.concatenate([lines, line])
