"""Control, predicted and held-out cells in two dimensions."""

from typing import Any, Literal

import numpy as np
from anndata import AnnData

from ntsc._cells import moments, stack, to_dense
from ntsc._errors import check_choice
from ntsc._network.options import Seed, resolve_seed
from ntsc.pl._docs import documented_plot
from ntsc.pl._figure import AxesLike, Drawn, dot, finish, legend, panels, plain
from ntsc.pl._result import ORIGIN_NAMES, Result, largest

BACKGROUND = "#E8E8E8"
VARIABLE_GENES = 2000
UMAP_NEIGHBOURS = 15
UMAP_COMPONENTS = 30
"""Below 50 columns, scanpy takes the components as they are."""


@documented_plot()
def embedding(
    adata: AnnData,
    *,
    basis: Literal["pca", "umap"] = "pca",
    joint: bool = False,
    modality: str | None = None,
    query: object = None,
    key: str = "ntnet",
    max_cells: int | None = 1000,
    rng: Seed = 0,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw control, predicted and any held-out cells in one embedding, with a panel for each query.

    Parameters
    ----------
    {adata}
    basis
        The embedding, which is computed here from the 2,000 most variable modelled genes.
    joint
        Embed all queries together. By default each has axes of its own, which show its response best.
    {modality}
    {query}
    {key}
    {max_cells}
    rng
        Seeds the embedding, and the order in which points are drawn.
    {ax}
    {show}

    Returns
    -------
    None if the figure is shown. Otherwise its axes, as a list if there are several.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query="type0")
    >>> ntsc.pl.embedding(adata, show=False).get_title()
    'type0'
    """
    check_choice("basis", basis, ("pca", "umap"))
    result = Result.of(adata, key, query)
    seed = resolve_seed(rng) % 2**32
    cells = result.cells(max_cells)
    colours = result.colours()
    modelled = result.modelled(modality)["position"].to_numpy()
    if len(modelled) < 2:
        raise ValueError("An embedding needs at least two modelled genes. Use ntsc.pl.distributions for one.")
    axes = panels(len(cells), ax)
    panel = dict(zip(cells, axes, strict=True))
    for names in [list(cells)] if joint else [[name] for name in cells]:
        groups = [(name, origin, x) for name in names for origin, x in cells[name].items()]
        points, titles = _embed(stack([x for *_, x in groups])[:, modelled], basis, seed)
        # Shuffled, so that no origin hides the others.
        order = np.random.default_rng(seed).permutation(len(points))
        owner, origins = np.repeat([each[:2] for each in groups], [x.shape[0] for *_, x in groups], axis=0)[order].T
        points = points[order]
        for name in names:
            own = owner == name
            style = {"s": np.clip(4000 / own.sum(), 3, 14), "linewidths": 0, "rasterized": True}
            if not own.all():
                panel[name].scatter(*points[~own].T, color=BACKGROUND, **style)
            across, up = points[own].T
            panel[name].scatter(across, up, c=[colours[origin] for origin in origins[own]], alpha=0.75, **style)
            panel[name].set(title=plain(name), xlabel=titles[0], ylabel=titles[1], xticks=[], yticks=[])
    drawn = [origin for origin in ORIGIN_NAMES if any(origin in each for each in cells.values())]
    entries = [(ORIGIN_NAMES[origin], dot(colours[origin])) for origin in drawn]
    legend(axes, ax, [*entries, ("Other queries", dot(BACKGROUND))] if joint and len(cells) > 1 else entries)
    return finish(axes, ax, show)


def _embed(x: Any, basis: str, seed: int) -> tuple[np.ndarray, list[str]]:
    from sklearn.utils.extmath import randomized_svd

    mean, variance = moments(x)
    genes = np.sort(largest(variance, VARIABLE_GENES))
    centred = to_dense(x[:, genes]) - mean[genes].astype(np.float32)
    count = 2 if basis == "pca" else min(UMAP_COMPONENTS, *centred.shape)
    left, lengths, _ = randomized_svd(centred, count, random_state=seed)
    if basis == "pca":
        shares = lengths**2 / max(len(centred) * variance[genes].sum(), 1e-30)
        return left * lengths, [f"PC{number} ({share:.0%})" for number, share in enumerate(shares, 1)]

    import scanpy as sc

    cells = AnnData(left * lengths)
    sc.pp.neighbors(cells, n_neighbors=min(UMAP_NEIGHBOURS, len(left) - 1), rng=seed)
    sc.tl.umap(cells, rng=seed)
    [points] = cells.obsm.values()  # Its key depends on scanpy's version and preset.
    return points, ["UMAP1", "UMAP2"]
