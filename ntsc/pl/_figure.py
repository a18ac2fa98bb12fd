"""What all plots share: their panels, colours, text and ending."""

from collections.abc import Iterable, Sequence
from math import ceil
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from ntsc._design.labels import as_label, column, in_memory

AxesLike: TypeAlias = Axes | Sequence[Axes] | np.ndarray | None
Drawn: TypeAlias = Axes | list[Axes] | None

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW, BLACK = PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442", "#000000",
)  # fmt: skip
GREY = "#999999"
SEQUENTIAL, DIVERGING = "Blues", "RdBu_r"
LONGEST_LABEL = 40


def plain(label: object) -> str:
    """A label from the data as matplotlib must get it: on one line, of bounded length, and never read as mathtext."""
    text = "".join(each if each.isprintable() else " " for each in str(label))
    if len(text) > LONGEST_LABEL:
        # Long labels tend to differ at one of their ends.
        text = f"{text[: LONGEST_LABEL // 2]}…{text[1 - LONGEST_LABEL // 2 :]}"
    return text.replace("$", r"\$")


def panels(count: int, ax: AxesLike, *, size: tuple[float, float] = (3.0, 2.8), ncols: int = 4) -> list[Axes]:
    """`count` axes: the user's, or those of a new figure in which each takes `size` inches."""
    if ax is not None:
        given = list(np.ravel(np.asarray(ax, dtype=object)))
        if not all(isinstance(each, Axes) for each in given):
            raise TypeError(f"ax must be matplotlib Axes, or a list of them, not {type(ax).__name__}.")
        if len(given) != count:
            raise ValueError(f"This plot has {count} panels, but ax has {len(given)}. Pass {count} axes, or plot less.")
        return given
    rows = ceil(count / ncols)
    columns = ceil(count / rows)
    figure = plt.figure(
        figsize=(size[0] * columns, size[1] * rows), layout=ConstrainedLayoutEngine(h_pad=0.06, w_pad=0.08)
    )
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return axes


def finish(axes: Sequence[Axes], ax: AxesLike, show: bool | None) -> Drawn:
    """Show the figure, by default unless the user gave `ax`. Otherwise return its one panel, or a list of them."""
    if ax is None if show is None else show:
        plt.show()
        return None
    return axes[0] if len(axes) == 1 else list(axes)


def dot(colour: str, marker: str = "o", *, hollow: bool = False) -> Line2D:
    """A marker for `legend`."""
    return Line2D([], [], color=colour, marker=marker, linestyle="", markerfacecolor="none" if hollow else colour)


def legend(axes: Sequence[Axes], ax: AxesLike, entries: Iterable[tuple[str, Artist]]) -> None:
    """One legend for all panels. A figure of ours grows to hold it; in the user's it goes beside the last panel."""
    labels, handles = zip(*entries, strict=True)
    labels = tuple(map(plain, labels))
    if ax is not None:
        axes[-1].legend(handles, labels, frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
        return
    figure = plt.figure(axes[0].figure)  # type: ignore[arg-type]
    width, height = figure.get_size_inches()
    columns = ceil(len(labels) / max(1, int(4.5 * height)))
    box = figure.legend(handles, labels, frameon=False, fontsize="small", loc="outside right center", ncols=columns)
    figure.set_size_inches(width + box.get_window_extent().width / figure.dpi, height)


def stored_colours(adata: AnnData | None, key: str | None) -> dict[str, str]:
    """The user's colour for each category of ``obs[key]``, from where scanpy keeps them."""
    if adata is None or key is None or key not in adata.obs.columns:
        return {}
    values, colours = column(adata.obs, key, "column"), in_memory(adata.uns.get(f"{key}_colors", ()))
    if not isinstance(values.dtype, pd.CategoricalDtype) or len(colours) < len(values.cat.categories):
        return {}
    return dict(zip(map(as_label, values.cat.categories), colours, strict=False))


def category_colours(adata: AnnData | None, key: str | None, labels: Iterable[str]) -> dict[str, str]:
    """A colour for each label: the user's if all have one, and otherwise ours. Nothing is written back."""
    labels, stored = list(dict.fromkeys(labels)), stored_colours(adata, key)
    if set(labels) <= set(stored):
        return {label: stored[label] for label in labels}
    if len(labels) <= len(PALETTE):
        return dict(zip(labels, PALETTE, strict=False))
    shades = plt.get_cmap("viridis")(np.linspace(0, 0.95, len(labels)), bytes=True)
    return {label: f"#{bytes(shade[:3]).hex()}" for label, shade in zip(labels, shades, strict=True)}
