"""Contextual effects and networks, for cells and for groups of them."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import ndtri

from ntsc._contextual.docs import contextual_docs
from ntsc._contextual.group_effects import check_level, group_effects, modelled_effects
from ntsc._contextual.group_networks import group_edges
from ntsc._contextual.result import EFFECTS, NETWORKS, ContextualResult
from ntsc._design.labels import as_labels, check_labels, column
from ntsc._errors import check_choice
from ntsc._memory import check_memory


@contextual_docs
def contextual_effects(
    adata: AnnData,
    groupby: str | None = None,
    *,
    genes: object = None,
    level: float = 0.9,
    gene_symbols: str | None = None,
    key: str = "contextual_effects",
) -> pd.DataFrame:
    """The treatment's effect in each cell or in each group, with intervals.

    A group with ten cells in each arm gets the difference that its own cells show. Others get their cells' mean effect.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.contextual_effects`.
    groupby
        A column of ``obs``. Without it, there is a row for each cell and gene.
    genes
        Some of the genes that were modelled; by default all.
    level
        The intervals' nominal coverage.
    {gene_symbols}
    {key}

    Returns
    -------
    The columns ``cell``, ``gene``, ``effect``, ``lower``, ``upper``, ``population`` (the effect without context) and
    ``treatment``. In place of ``cell``, groups have ``group``, ``n_cells``, ``modelled`` (their cells' mean effect) and
    ``measured`` (whether ``effect`` is their own difference). Cells without a result are left out.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100, n_types=3)
    >>> ntsc.tl.contextual_effects(adata, "condition", genes=adata.var_names[0])
    >>> ntsc.get.contextual_effects(adata, "cell_type")["measured"].tolist()
    [True, True, True]
    """
    result = ContextualResult.read(adata, key, EFFECTS)
    names = result.gene_labels(adata, gene_symbols)
    chosen = list(names) if genes is None else as_labels(genes)
    check_labels("modelled gene", chosen, names)
    if groupby is None:
        check_memory(100.0 * adata.n_obs * len(chosen), "A row for each cell and gene", "Pass groupby= or genes=.")
        table = modelled_effects(result, None, names.get_indexer(chosen), level)
        table.insert(0, "cell", adata.obs_names[result.known].repeat(len(chosen)))
    else:
        table = group_effects(result, column(adata.obs, groupby, "groupby"), names.get_indexer(chosen), level)
    table.insert(table.columns.get_loc("effect"), "gene", chosen * (len(table) // len(chosen)))
    return table


@contextual_docs
def contextual_network(
    adata: AnnData,
    groupby: str | None = None,
    group: object = None,
    *,
    reference: object = None,
    edges: Literal["partial_correlation", "slope"] = "partial_correlation",
    level: float = 0.9,
    long: bool = False,
    gene_symbols: str | None = None,
    key: str = "contextual_networks",
) -> pd.DataFrame:
    """The network that a group of cells shows given their contexts, or its difference from that of another group.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.contextual_networks`. For one cell, pass ``adata[name]``: it gets the model's
        network for its context, which has no intervals.
    groupby, group
        A column of ``obs``, and one or more of its labels. Without them, the group is all cells.
    {reference}
    edges
        ``"partial_correlation"`` is symmetric. ``"slope"`` is the change in the column's gene for one unit of the
        row's gene, with the others held fixed.
    {level}
    long
        Return a row for each pair of genes, with its interval.
    {gene_symbols}
    {key}

    Returns
    -------
    Genes by genes, with 0 on the diagonal and for edges without evidence. With `long`, the columns ``source``,
    ``target``, ``estimate``, ``lower``, ``upper`` and ``supported``.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.contextual_networks(adata, genes=adata.var_names[:4])
    >>> ntsc.get.contextual_network(adata, "condition", "treated").shape
    (4, 4)
    >>> ntsc.get.contextual_network(adata, "condition", "treated", reference="control", long=True).shape
    (6, 6)
    """
    check_choice("edges", edges, ("partial_correlation", "slope"))
    check_level(level)
    result = ContextualResult.read(adata, key, NETWORKS)
    if (groupby is None) != (group is None) or (groupby is None and reference is not None):
        raise ValueError("Name both a column of obs and its label, as in contextual_network(adata, 'cell_type', 'B').")
    labels = None if groupby is None else column(adata.obs, groupby, "groupby")
    found = group_edges(result, labels, group, reference, slopes=edges == "slope")
    names = result.gene_labels(adata, gene_symbols)
    supported = found.supported(level)
    if not long:
        return pd.DataFrame(np.where(supported | np.isnan(found.error), found.estimate, 0), names, names)
    pairs = np.nonzero(~np.eye(len(names), dtype=bool)) if edges == "slope" else np.triu_indices(len(names), 1)
    table = pd.DataFrame({"source": names[pairs[0]], "target": names[pairs[1]], "estimate": found.estimate[pairs]})
    reach = ndtri((1 + level) / 2) * found.error[pairs]
    return table.assign(lower=table["estimate"] - reach, upper=table["estimate"] + reach, supported=supported[pairs])
