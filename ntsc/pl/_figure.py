"""What all plots share: their panels, colours, text and ending."""

from collections.abc import Iterable, Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from ntsc._design.labels import as_label, column, in_memory

type AxesLike = Axes | Sequence[Axes] | np.ndarray | None
type Drawn = Axes | list[Axes] | None

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#F0E442")
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, BLACK, YELLOW = PALETTE
GREY = "#999999"
VERDICT_COLOURS = {"good": SKY, "fair": ORANGE, "poor": RED, "unknown": GREY}
SEQUENTIAL = "Blues"
DIVERGING = "RdBu_r"
LONGEST_LABEL = 40


def plain(label: object) -> str:
    """A label from the data as matplotlib must get it: on one line, of bounded length, and never read as mathtext."""
    text = "".join(each if each.isprintable() else " " for each in str(label))
    if len(text) > LONGEST_LABEL:
        # Long labels tend to differ at one of their ends.
        text = f"{text[: LONGEST_LABEL // 2]}…{text[1 - LONGEST_LABEL // 2 :]}"
    return text.replace("$", r"\$")


def text_inches(labels: Iterable[object]) -> float:
    """About the width of the longest label, in small type."""
    return 0.07 * max(len(plain(label)) for label in labels)


def label_columns(panel: Axes, labels: Iterable[object], rotation: int, places: Sequence[int] | None = None) -> None:
    """Name places of the horizontal axis, by default 0, 1, ..."""
    texts = [plain(label) for label in labels]
    style: dict[str, Any] = {"ha": "right", "va": "center_baseline", "rotation_mode": "anchor"} if rotation else {}
    panel.set_xticks(places or range(len(texts)), texts, rotation=rotation, fontsize="small", **style)


def label_rows(panel: Axes, labels: Iterable[object]) -> None:
    """Name the places 0, 1, ... of the vertical axis, from the top."""
    texts = [plain(label) for label in labels]
    panel.set_yticks(range(len(texts)), texts, fontsize="small")
    panel.set_ylim(len(texts) - 0.5, -0.5)


def subtitle(panel: Axes, title: str, note: str) -> None:
    """A title with a smaller line below it."""
    panel.set_title(title, pad=17 + 10 * note.count("\n"))
    panel.annotate(note, (0.5, 1), (0, 4), "axes fraction", "offset points", ha="center", size="small", color="0.3")


def label_outer_rows(axes: Sequence[Axes], ax: AxesLike) -> None:
    """Where our own panels share their rows, name those only on the left."""
    for panel in axes if ax is None else ():
        panel.tick_params(labelleft=panel.get_subplotspec().is_first_col())  # type: ignore[union-attr]


def colour_bar(panel: Axes, image: AxesImage, label: str, extend: str = "neither") -> None:
    """A slim bar, whatever the panel's size."""
    height = panel.bbox.height / panel.figure.dpi
    width = panel.bbox.width / panel.figure.dpi
    shape: dict[str, Any] = {
        "shrink": min(1, 2 / height),
        "aspect": 16,
        "fraction": min(0.5, 0.25 / width),
        "pad": 0.08 / width,
    }
    bar = panel.figure.colorbar(image, ax=panel, extend=extend, **shape)
    bar.set_label(label, fontsize="small")
    bar.ax.tick_params(labelsize="small")


def mark_tiles(panel: Axes, image: AxesImage, marked: np.ndarray) -> None:
    """Put a dot on the `marked` tiles of a heat map."""
    rows, columns = np.nonzero(marked)
    dark = image.to_rgba(np.asarray(image.get_array()))[marked, :3].mean(1) < 0.5
    panel.scatter(columns, rows, s=6, c=np.where(dark, "white", BLACK).tolist(), linewidths=0)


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
    values = column(adata.obs, key, "column")
    colours = in_memory(adata.uns.get(f"{key}_colors", ()))
    if not isinstance(values.dtype, pd.CategoricalDtype) or len(colours) < len(values.cat.categories):
        return {}
    return dict(zip(map(as_label, values.cat.categories), colours, strict=False))


def category_colours(adata: AnnData | None, key: str | None, labels: Iterable[str]) -> dict[str, str]:
    """A colour for each label: the user's if all have one, and otherwise ours. Nothing is written back."""
    labels = list(dict.fromkeys(labels))
    stored = stored_colours(adata, key)
    if set(labels) <= set(stored):
        return {label: stored[label] for label in labels}
    if len(labels) <= len(PALETTE):
        return dict(zip(labels, PALETTE, strict=False))
    shades = plt.get_cmap("viridis")(np.linspace(0, 0.95, len(labels)), bytes=True)
    return {label: f"#{bytes(shade[:3]).hex()}" for label, shade in zip(labels, shades, strict=True)}
