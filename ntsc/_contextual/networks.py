"""Each cell's gene network, as a function of its context."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from anndata import AnnData

from ntsc._contextual.reading import HELD_OUT_EVERY, Problem, Settings, locate_genes
from ntsc._keys import check_key
from ntsc._settings import logger
from ntsc._threads import threads_for_blocks
from ntsc.data.design import treatments_in
from ntsc.data.labels import Columns, Strata, as_label, name_keys
from ntsc.data.scale import ScaleName
from ntsc.model.options import Seed
from ntsc.tl._write import check_copy

MOST_SLOPES = 4000
"""Genes times archetypes. Time grows with the cube of this, and memory with its square."""


@threads_for_blocks()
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
    mask_var: str | np.ndarray | None = None,
    scale: ScaleName = "auto",
    device: str | torch.device = "auto",
    rng: Seed = 0,
    key_added: str = "contextual_networks",
    copy: bool = False,
) -> AnnData | None:
    """Estimate a network over chosen genes for each cell or sample, as a function of its context.

    Each gene is regressed on all the others, with slopes that are a mixture of a few archetypal networks. Where
    held-out cells do not show that the slopes vary, all cells get the same network. Parameters that are not listed
    here are those of :func:`contextual_effects`.

    Parameters
    ----------
    adata
        Cells, or bulk samples, by genes.
    genes
        The network's genes: at least 2, and at most 4,000 divided by `n_archetypes`.
    context
        Names of ``obs`` columns (numbers or labels) and ``obsm`` entries. By default ``"state"``: the cell's
        expression of the other genes. Groups can have different networks only if their contexts differ.
    condition_key, control
        The column of ``obs`` with treatments, and the label of the controls. The treatments' signal is then removed
        from the state. To let the network depend on both, add ``context=["state", condition_key]``.
    sample_key
        The column of ``obs`` with at least five donors, animals or batches. Whole samples are then held out, so that
        a context counts only if it carries over to other samples.

    Returns
    -------
    None, or the copy. Nothing is written unless the whole call succeeds.

    ``obsm["contextual_networks"]``
        float32, cells by archetypes. Each row sums to 1, or is NaN for a cell with a missing label or context.
        Cluster it to find subtypes, and read networks with :func:`ntsc.get.contextual_network`.
    ``uns["contextual_networks"]``
        ``params``, ``genes``, ``population``, ``archetypes``, ``scores`` and ``loss``.
    """
    check_key(key_added)
    check_copy(adata, copy=copy)
    settings, columns = Settings.resolve(n_archetypes, encoder, max_cells, rng, device), locate_genes(adata, genes)
    if not 2 <= len(columns) <= MOST_SLOPES // n_archetypes:
        raise ValueError(
            f"A network with {n_archetypes} archetypes takes from 2 to {MOST_SLOPES // n_archetypes} genes, not"
            f" {len(columns)}. Choose other genes, or fewer archetypes."
        )
    strata = Strata.read(adata, Columns(condition_key, None, as_label(control), sample_key))
    problem = Problem.read(
        adata,
        strata,
        [strata.columns.control, *treatments_in(strata)],
        columns,
        settings,
        context=context,
        learn_from=learn_from,
        layer=layer,
        mask_var=mask_var,
        scale=scale,
    )
    fit = problem.fit(None, problem.turns(HELD_OUT_EVERY) == 0 if sample_key is None else _held_out_samples(problem))

    order, weights = problem.gene_order, problem.weights(fit)
    results = problem.describe(fit, "contextual_networks") | {
        name: np.ascontiguousarray(parameters.cpu().numpy()[..., order[:, None] + 1, order])
        for name, parameters in (("population", fit.population), ("archetypes", fit.archetypes))
    }
    adata = adata.copy() if copy else adata
    adata.obsm[key_added], adata.uns[key_added] = weights, results
    logger.info("Chose the model %r; see obsm[%r] and uns[%r].", fit.model, key_added, key_added)
    return adata if copy else None


def _held_out_samples(problem: Problem) -> np.ndarray:
    samples, key = problem.samples, problem.strata.columns.sample_key
    count = samples.max() + 1
    if key in problem.names or count < HELD_OUT_EVERY:
        raise ValueError(
            f"sample_key holds out whole samples, so obs[{key!r}] needs at least {HELD_OUT_EVERY} of them (it has"
            f" {count}) and cannot be a context. Leave out sample_key to hold out cells instead."
        )
    return np.isin(samples, np.argsort(name_keys(range(count), problem.settings.seed))[::HELD_OUT_EVERY])
