"""Effects and networks that depend on each cell's context."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from anndata import AnnData

from ntsc._contextual.docs import contextual_docs
from ntsc._contextual.result import EFFECTS, NETWORKS
from ntsc._contextual.tools import run
from ntsc._modalities.recognising import ScaleName
from ntsc._network.options import Seed
from ntsc._threads import threads_for_blocks


@threads_for_blocks()
@contextual_docs
def contextual_effects(
    adata: AnnData,
    condition_key: str,
    *,
    genes: str | Sequence[str],
    context: str | Sequence[str] | None = None,
    control: object = "control",
    treated: object = None,
    sample_key: str | None = None,
    n_archetypes: int = 8,
    encoder: Literal["mlp", "linear"] = "mlp",
    learn_from: str | np.ndarray | None = None,
    max_cells: int = 20_000,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: str | np.ndarray | None = None,
    gene_symbols: str | None = None,
    scale: ScaleName = "auto",
    device: str | torch.device = "auto",
    rng: Seed = 0,
    key_added: str = "contextual_effects",
    copy: bool = False,
) -> AnnData | None:
    """Estimate each cell's treatment effect on chosen genes, as a function of its context.

    The effect is the difference in mean expression between treated and control cells of the same context, at equal
    sequencing depth. The treatment should not change the context. Where held-out cells do not show that the effect
    varies, all cells get the same one.

    Parameters
    ----------
    {adata}
    {condition_key}
    genes
        The genes to estimate effects on.
    {context}
    {control}
    treated
        The label of the treatment. It may be left out if there is only one.
    {sample_key}
    {n_archetypes}
    {encoder}
    {learn_from}
    {max_cells}
    {layer}
    {use_raw}
    {mask_var}
    {gene_symbols}
    {scale}
    {device}
    {rng}
    {key_added}
    {copy}

    Returns
    -------
    None, or the copy. Nothing is written unless the whole call succeeds. Cells of other treatments, and cells with a
    missing label or context, get rows of NaN.

    ``obsm[key_added]``
        Cells by `genes`. :func:`ntsc.get.contextual_effects` adds names and intervals, from the entries of ``obsm``
        that end in ``_weights``, ``_refits``, ``_observed`` and ``_design``.
    ``uns[key_added]``
        ``params``, ``genes``, ``var_names``, ``population``, ``archetypes``, ``baselines``, ``deviations``,
        ``refits``, ``scores`` and ``loss``.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.contextual_effects(adata, "condition", genes=adata.var_names[:3])
    >>> adata.obsm["contextual_effects"].shape
    (600, 3)
    """
    return run(EFFECTS, **locals())


@threads_for_blocks()
@contextual_docs
def contextual_networks(
    adata: AnnData,
    *,
    genes: Sequence[str],
    context: str | Sequence[str] | None = None,
    condition_key: str | None = None,
    control: object = "control",
    sample_key: str | None = None,
    n_archetypes: int = 8,
    encoder: Literal["mlp", "linear"] = "mlp",
    learn_from: str | np.ndarray | None = None,
    max_cells: int = 20_000,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: str | np.ndarray | None = None,
    gene_symbols: str | None = None,
    scale: ScaleName = "auto",
    device: str | torch.device = "auto",
    rng: Seed = 0,
    key_added: str = "contextual_networks",
    copy: bool = False,
) -> AnnData | None:
    """Estimate a network over chosen genes for each cell or sample, as a function of its context.

    Each gene is regressed on all the others, with slopes that are a mixture of a few archetypal networks. Where
    held-out cells do not show that the slopes vary, all cells get the same network.

    Parameters
    ----------
    {adata}
    genes
        The network's genes: at least 2, and at most 4,000 divided by `n_archetypes`.
    {context}
    condition_key
        The column of ``obs`` with treatments, whose arms are then brought to equal sequencing depth. To let the
        network depend on them, add ``context=["state", condition_key]``.
    {control}
    sample_key
        The column of ``obs`` with at least five donors, animals or batches. Whole samples are then held out, so that
        a context counts only if it carries over to other samples.
    {n_archetypes}
    {encoder}
    {learn_from}
    {max_cells}
    {layer}
    {use_raw}
    {mask_var}
    {gene_symbols}
    {scale}
    {device}
    {rng}
    {key_added}
    {copy}

    Returns
    -------
    None, or the copy. Nothing is written unless the whole call succeeds.

    ``obsm[key_added]``
        Cells by archetypes, to cluster for subtypes. Each row sums to 1, or is NaN for a cell with a missing label or
        context. :func:`ntsc.get.contextual_network` also reads the entries that end in ``_observed`` and ``_expected``.
    ``uns[key_added]``
        ``params``, ``genes``, ``var_names``, ``population``, ``archetypes``, ``scores`` and ``loss``.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.contextual_networks(adata, genes=adata.var_names[:3])
    >>> adata.obsm["contextual_networks"].shape
    (600, 8)
    """
    return run(NETWORKS, **locals())
