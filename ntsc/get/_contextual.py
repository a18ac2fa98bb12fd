"""Contextual effects and networks, for cells and for groups of them."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import stdtrit

from ntsc._errors import check_choice
from ntsc._keys import ContextualKeys
from ntsc._memory import check_memory
from ntsc.data.labels import as_label, as_labels, check_labels, column, text_labels
from ntsc.get._stored import stored, stored_params

Edges = Literal["partial_correlation", "slope"]


def contextual_effects(
    adata: AnnData,
    groupby: str | None = None,
    *,
    genes: object = None,
    level: float = 0.9,
    key: str = "contextual_effects",
) -> pd.DataFrame:
    """The treatment's effect in each cell, or its mean in each group, with resampling intervals.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.contextual_effects` under `key`.
    groupby
        A column of ``obs``. Without it, there is a row for each cell and gene.
    genes
        Some of the genes that were modelled; by default all.
    level
        The intervals' nominal coverage.

    Returns
    -------
    The columns ``cell`` (or ``group`` and ``n_cells``), ``gene``, ``effect``, ``lower``, ``upper``, ``population``
    (the effect that a model without context finds) and ``treatment``. Cells without a result are left out.
    """
    stored_params(adata, key, "contextual_effects")
    return effects_by(adata, None if groupby is None else column(adata.obs, groupby, "groupby"), genes, level, key)


def effects_by(adata: AnnData, grouping: pd.Series | None, genes: object, level: float, key: str) -> pd.DataFrame:
    """`contextual_effects` for groups that need not be in `obs`."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.9 does, not {level!r}.")
    result = stored(adata, key, "contextual_effects")
    names = pd.Index(as_labels(result["genes"]))
    chosen = names if genes is None else pd.Index(as_labels(genes))
    check_labels("modelled gene", chosen, names)
    columns, keys = names.get_indexer(chosen), ContextualKeys(key)
    weights, known = weights_of(adata, keys.weights)
    weights = np.hstack([weights, weights_of(adata, keys.refits)[0]])[known]
    if grouping is None:
        check_memory(100.0 * known.sum() * len(chosen), "A row for each cell and gene", "Pass groupby= or genes=.")
        labels = pd.DataFrame({"cell": adata.obs_names[known]})
    else:
        groups = pd.DataFrame(weights, dtype=np.float64).groupby(pd.Categorical(grouping)[known], observed=True)
        sizes, weights = groups.size(), groups.mean().to_numpy()
        labels = pd.DataFrame({"group": [as_label(label) for label in sizes.index], "n_cells": sizes.to_numpy()})

    weights, *refit_weights = np.hsplit(weights, 1 + len(result["refits"]))
    effect = weights @ result["archetypes"][:, columns]
    sampling = sum(np.square(weights @ deviation[:, columns]) for deviation in result["deviations"])
    refits = zip(refit_weights, result["refits"], strict=True)
    encoding = sum(np.square(own @ archetypes[:, columns] - effect) for own, archetypes in refits) / len(refit_weights)
    quantiles = stdtrit(np.array([result["params"]["degrees_of_freedom"], len(refit_weights)]), (1 + level) / 2)
    reach = np.sqrt(quantiles[0] ** 2 * sampling + quantiles[1] ** 2 * encoding / 2)
    return labels.merge(pd.DataFrame({"gene": chosen}), how="cross").assign(
        effect=effect.ravel(),
        lower=(effect - reach).ravel(),
        upper=(effect + reach).ravel(),
        population=np.tile(result["population"][columns], len(labels)),
        treatment=result["params"]["treated"],
    )


def contextual_network(
    adata: AnnData,
    groupby: str | None = None,
    group: object = None,
    *,
    reference: object = None,
    edges: Edges = "partial_correlation",
    key: str = "contextual_networks",
) -> pd.DataFrame:
    """The network of a group of cells, or its difference from that of another group.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.contextual_networks` under `key`. For one cell's network, pass ``adata[name]``.
    groupby, group
        A column of ``obs``, and one or more of its labels. Without them, the group is all cells.
    reference
        Other labels of that column, or ``"rest"``. Their network is subtracted.
    edges
        ``"partial_correlation"`` is symmetric. ``"slope"`` is the change in the column's gene for one unit of the
        row's gene, with the others held fixed.

    Returns
    -------
    Genes by genes, with zeros on the diagonal.
    """
    check_choice("edges", edges, ("partial_correlation", "slope"))
    result, (weights, known) = stored(adata, key, "contextual_networks"), weights_of(adata, key)
    if (groupby is None) != (group is None) or (groupby is None and reference is not None):
        raise ValueError("Name both a column of obs and its label, as in contextual_network(adata, 'cell_type', 'B').")
    labels = None if groupby is None else text_labels(column(adata.obs, groupby, "groupby"))

    def network(wanted: object) -> np.ndarray:
        members = known
        if labels is not None:
            check_labels(f"label of obs[{groupby!r}]", as_labels(wanted), labels.categories)
            members = known & labels.isin(as_labels(wanted))
        if not members.any():
            raise ValueError(f"No cell of the group {wanted!r} has a network. Choose another group.")
        slopes = np.tensordot(weights[members].mean(0, dtype=np.float64), result["archetypes"], 1)
        # The two slopes of a pair multiply to its squared partial correlation.
        return slopes if edges == "slope" else np.sign(slopes) * np.sqrt((slopes * slopes.T).clip(0, 1))

    values = network(group)
    if labels is not None and reference is not None:
        is_rest = as_labels(reference) == ["rest"] and "rest" not in labels.categories
        values = values - network(list(labels.categories.difference(as_labels(group))) if is_rest else reference)
    genes = as_labels(result["genes"])
    return pd.DataFrame(values, index=genes, columns=genes)


def weights_of(adata: AnnData, name: str) -> tuple[Any, np.ndarray]:
    """The archetype weights, and which cells have any."""
    if name not in adata.obsm:
        raise KeyError(f"obsm[{name!r}], which the result needs, was removed. Run the tool again.")
    weights = np.asarray(adata.obsm[name])
    known = np.isfinite(weights).all(1)
    if not known.any():
        raise ValueError(f"None of these cells has a result in obsm[{name!r}]. Keep some that the tool has modelled.")
    return weights, known
