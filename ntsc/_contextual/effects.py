"""Each cell's response to a treatment, as a function of its context."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from anndata import AnnData

from ntsc._contextual.context import context_names
from ntsc._contextual.reading import FEWEST_CELLS, HELD_OUT_EVERY, Problem, Settings, locate_genes
from ntsc._keys import ContextualKeys, check_key
from ntsc._settings import logger, warn
from ntsc._threads import threads_for_blocks
from ntsc.data.design import choose_treatments, treatments_in
from ntsc.data.labels import Columns, Strata, as_label
from ntsc.data.scale import ScaleName
from ntsc.model.options import Seed
from ntsc.tl._write import check_copy

MOST_REPLICATES = 40
N_REFITS = 3
"""Further fits, from other starts and with other cells held out, which show how uncertain the encoder is."""
MOST_LEAKAGE = 0.5


@threads_for_blocks()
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
    mask_var: str | np.ndarray | None = None,
    scale: ScaleName = "auto",
    device: str | torch.device = "auto",
    rng: Seed = 0,
    key_added: str = "contextual_effects",
    copy: bool = False,
) -> AnnData | None:
    """Estimate each cell's treatment effect on chosen genes, as a function of its context.

    The effect is the difference in mean expression between treated and control cells of the same context. Where
    held-out cells do not show that it varies, all cells get the same effect.

    Parameters
    ----------
    adata
        Cells by genes: in memory, backed, lazy or on Dask.
    condition_key
        The column of ``obs`` that tells control cells from treated ones.
    genes
        The genes to estimate effects on.
    context
        Names of ``obs`` columns (numbers or labels) and ``obsm`` entries, none of which the treatment should change.
        By default ``"state"``: the cell's expression of the other genes, with the treatment's signal removed.
    control
        The label of the control cells.
    treated
        The label of the treatment. It may be left out if there is only one.
    sample_key
        The column of ``obs`` with donors, animals or batches. Intervals then resample these instead of cells, and
        arms are compared within each sample that has both, or pooled where none has.
    n_archetypes
        How many sets of effects a cell's own are mixed from.
    encoder
        What turns a context into weights: a small network, or a linear map.
    learn_from
        The cells to learn from, as booleans or a column of ``obs``. The others still get a result.
    max_cells
        The most cells to learn from, shared evenly between the conditions.
    layer
        The layer to read instead of ``X``.
    mask_var
        The genes that describe the state. By default ``var["use_for_model"]`` if it exists, and otherwise all.
    scale
        ``"counts"``, ``"log1p"`` or ``"continuous"``. Counts are modelled log-normalised.
    device
        ``"auto"`` takes a CUDA device if there is one.
    rng
        Seeds training and every random draw. Global random state is not used.
    key_added
        The name, shown below as ``contextual_effects``, under which results are written.
    copy
        Write to a copy of `adata`, and return it.

    Returns
    -------
    None, or the copy. Nothing is written unless the whole call succeeds. Cells of other treatments, and cells with a
    missing label or context, get rows of NaN.

    ``obsm["contextual_effects"]``
        float32, cells by `genes`. :func:`ntsc.get.contextual_effects` adds names and intervals.
    ``obsm["contextual_effects_weights"]``
        float32, cells by archetypes. Each row sums to 1.
    ``obsm["contextual_effects_refits"]``
        The weights of three further fits, side by side. The intervals need them.
    ``uns["contextual_effects"]``
        ``params``, ``genes``, ``population``, ``archetypes``, ``baselines``, ``deviations``, ``refits``, ``scores``
        and ``loss``.
    """
    check_key(key_added)
    check_copy(adata, copy=copy)
    settings = Settings.resolve(n_archetypes, encoder, max_cells, rng, device)
    if condition_key is None or condition_key in context_names(context):
        raise ValueError("condition_key must name the column of the treatment, which cannot also be a context.")
    strata = Strata.read(adata, Columns(condition_key, None, as_label(control), sample_key))
    treatment, *others = choose_treatments(treated, treatments_in(strata))
    if others:
        raise ValueError("Effects are estimated for one treatment at a time. Call once for each, with its key_added.")
    problem = Problem.read(
        adata,
        strata,
        [strata.columns.control, treatment],
        locate_genes(adata, genes),
        settings,
        context=context,
        learn_from=learn_from,
        layer=layer,
        mask_var=mask_var,
        scale=scale,
    )

    is_treated = problem.arm[problem.training] == 1
    importance, paired = _balance(is_treated, problem.samples)
    folds = problem.turns(HELD_OUT_EVERY, importance > 0)
    groups, resampled, freedom = _groups(problem, is_treated, importance > 0, paired=paired)
    leakage = _leakage(problem.context[problem.training], is_treated, importance, folds == 0)
    if leakage > MOST_LEAKAGE:
        warn(
            f"The context explains {leakage:.0%} of which cells are treated, so few cells have counterparts in the"
            " other arm, and the effects are unreliable. Use a context that the treatment does not change."
        )
    treatments = is_treated[:, None].astype(np.float32)
    fit = problem.fit(treatments, folds == 0, importance=importance, groups=groups)
    refits = [
        problem.fit(treatments, folds == turn, turn, importance=importance) if fit.model == "contextual" else fit
        for turn in range(1, N_REFITS + 1)
    ]
    assert fit.deviations is not None

    order, weights, keys = problem.gene_order, problem.weights(fit), ContextualKeys(key_added)
    archetypes = fit.archetypes.cpu().numpy()[..., order]
    results = problem.describe(
        fit, "contextual_effects", treated=treatment, resampled=resampled, degrees_of_freedom=freedom, leakage=leakage
    ) | {
        "population": fit.population[1].cpu().numpy()[order],
        "archetypes": archetypes[:, 1].copy(),
        "baselines": archetypes[:, 0].copy(),
        "deviations": fit.deviations[:, :, 1].cpu().numpy()[..., order],
        "refits": np.stack([refit.archetypes[:, 1].cpu().numpy()[:, order] for refit in refits]),
    }
    effects, refit_weights = weights @ results["archetypes"], np.hstack([problem.weights(refit) for refit in refits])
    adata = adata.copy() if copy else adata
    adata.obsm[keys.effects], adata.obsm[keys.weights], adata.obsm[keys.refits] = effects, weights, refit_weights
    adata.uns[keys.uns] = results
    logger.info("Chose the model %r; see obsm[%r] and uns[%r].", fit.model, keys.effects, keys.uns)
    return adata if copy else None


def _balance(is_treated: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, bool]:
    """Weights under which each sample counts as much in both arms, and whether any sample has both."""
    share = (np.bincount(samples, is_treated) / np.bincount(samples))[samples]
    importance = np.where(is_treated, 1 - share, share)
    if not importance.any():
        return np.ones(len(samples)), False
    counted = importance > 0
    if min((counted & is_treated).sum(), (counted & ~is_treated).sum()) < FEWEST_CELLS:
        raise ValueError(
            f"Arms are compared within the samples that have both, and these hold too few cells: {FEWEST_CELLS} of"
            " each arm are needed. Check the samples' labels, or leave out sample_key."
        )
    return importance, True


def _groups(
    problem: Problem, is_treated: np.ndarray, counted: np.ndarray, *, paired: bool
) -> tuple[np.ndarray, str, int]:
    """The groups that the jackknife leaves out in turn, what they are made of, and its degrees of freedom."""
    samples = problem.samples
    if min(len(set(samples[counted & arm])) for arm in (is_treated, ~is_treated)) >= 2:
        # Samples that do not count join any group, where they weigh nothing.
        present = np.unique(samples[counted])
        count = min(len(present), MOST_REPLICATES)
        return np.searchsorted(present, samples) % count, "samples", count - (1 if paired else 2)
    if problem.strata.columns.sample_key is not None:
        warn("An arm has only one usable sample, so the intervals resample cells and miss how samples differ.")
    count = min(int(counted.sum()), MOST_REPLICATES)
    return problem.turns(count, counted), "cells", count - 1


def _leakage(context: np.ndarray, is_treated: np.ndarray, importance: np.ndarray, held_out: np.ndarray) -> float:
    """The share of the treatment's variance, in held-out cells, that a linear function of the context explains."""
    root = np.sqrt(importance)
    x = (context - np.average(context, axis=0, weights=importance)) * root[:, None]
    y = (is_treated - np.average(is_treated, weights=importance)) * root
    seen = x[~held_out]
    slopes = np.linalg.solve(seen.T @ seen + np.eye(x.shape[1]), seen.T @ y[~held_out])
    return float(max(0, 1 - np.square(y - x @ slopes)[held_out].sum() / np.square(y[held_out]).sum()))
