"""The two tools, from the user's arguments to a result."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc import __version__
from ntsc._contextual.context import context_names
from ntsc._contextual.encoder import ContextualOptions
from ntsc._contextual.fit import ContextualFit, fit_contextual, fit_means, with_ones
from ntsc._contextual.group_effects import balance, units_of_resampling
from ntsc._contextual.reading import ContextualCells, locate_genes
from ntsc._contextual.regression import Observations
from ntsc._contextual.result import EFFECTS, NETWORKS, ContextualResult
from ntsc._design.labels import gene_names, name_keys
from ntsc._design.strata import Columns, Strata
from ntsc._design.treatment import parts_of
from ntsc._design.wanted import choose_labels
from ntsc._device import resolve_device
from ntsc._errors import check_choice, check_integer, listed
from ntsc._keys import FORMAT_VERSION, check_key
from ntsc._network.options import resolve_seed
from ntsc._reading.matrix import BlockMatrix
from ntsc._reading.reader import MatrixChoice
from ntsc._results.stored import check_copy, storable
from ntsc._settings import logger, warn

MOST_ARCHETYPES = 50
MOST_SLOPES = 4000
"""Genes times archetypes. Time grows with the cube of this, and memory with its square."""


def run(tool: str, adata: AnnData, *, key_added: str, copy: bool, **given: Any) -> AnnData | None:
    """Do all that a public function does, with its arguments by name."""
    check_key(key_added)
    check_copy(adata, copy=copy)
    check_choice("encoder", given["encoder"], ("mlp", "linear"))
    options = ContextualOptions(
        check_integer("n_archetypes", given["n_archetypes"], 2, MOST_ARCHETYPES),
        given["encoder"],
        check_integer("max_cells", given["max_cells"], 100),
        resolve_seed(given["rng"]),
        resolve_device(given["device"]),
    )
    columns = Columns.of(given["condition_key"], None, given["control"], sample_key=given["sample_key"])
    if tool == EFFECTS and columns.condition_key in [None, *context_names(given["context"])]:
        raise ValueError("condition_key must name the column of the treatment, which cannot also be a context.")
    choice = MatrixChoice(**{name: given[name] for name in ("layer", "use_raw", "mask_var", "scale")})
    names = gene_names(BlockMatrix(adata, choice.layer, choice.use_raw).var, given["gene_symbols"])
    genes = locate_genes(pd.Index(names), given["genes"])
    if tool == NETWORKS and not 2 <= len(genes) <= (most := MOST_SLOPES // options.n_archetypes):
        raise ValueError(
            f"A network with {options.n_archetypes} archetypes takes from 2 to {most} genes, not {len(genes)}."
            " Choose other genes, or fewer archetypes."
        )
    strata = Strata.read(adata, columns)
    treatments = [_one_treatment(given["treated"], strata.treatments())] if tool == EFFECTS else strata.treatments()
    conditions = [columns.control, *treatments]
    cells = ContextualCells(adata, strata, conditions, genes, given["context"], given["learn_from"], choice, options)
    fit, params, arrays = (_effects if tool == EFFECTS else _networks)(cells, pd.Index(cells.genes).get_indexer(genes))

    modality = cells.reader.feature_sets[0].modality
    params |= {name: given[name] for name in ("condition_key", "sample_key", "layer", "use_raw", "gene_symbols")}
    params |= {name: value for name, value in asdict(options).items() if name != "tuning"}
    params |= {"treated": treatments[0]} if tool == EFFECTS else {}
    params |= {"control": list(columns.controls) if columns.controls[1:] else columns.control}
    params |= {"device": str(options.device), "context": cells.names, "n_cells": len(cells.training)}
    params |= {"model": fit.model, "scale": modality.kind, "normalised_total": modality.normalised_total}
    params |= {"tool": tool, "format_version": FORMAT_VERSION, "ntsc_version": __version__}
    loss = pd.DataFrame({"step": options.tuning.steps_per_check * np.arange(len(fit.history)), "error": fit.history})
    arrays |= {"weights": _weights(cells, fit), "var_names": cells.reader.genes[genes]}
    result = ContextualResult(params, names[genes], scores=storable(fit.scores), loss=loss, **arrays)
    adata = adata.copy() if copy else adata
    result.write(adata, key_added)
    logger.info("Chose the model %r; see obsm[%r] and uns[%r].", fit.model, key_added, key_added)
    return adata if copy else None


def _one_treatment(treated: object, present: list[str]) -> str:
    first, *others = choose_labels(treated, present)
    matching = [label for label in present if parts_of(label) == parts_of(first)]
    if others or not matching:
        raise ValueError(f"Effects are estimated for one measured treatment at a time. Name one of {listed(present)}.")
    return matching[0]


def _weights(cells: ContextualCells, fit: ContextualFit) -> np.ndarray:
    """They are even where the context does not change the slopes."""
    weights = cells.for_all(fit.encoder.weights)
    return weights if fit.model == "contextual" else 0 * weights + 1 / weights.shape[1]


def _effects(cells: ContextualCells, order: np.ndarray) -> tuple[ContextualFit, dict, dict]:
    options = cells.options
    tuning = options.tuning
    cells.match_depth_by_context()
    observed = cells.read_genes()
    is_treated = cells.arm[cells.training] == 1
    samples = cells.sample[cells.training]
    importance = balance(is_treated, samples)
    counted = importance > 0
    if np.bincount(is_treated[counted], minlength=2).min() < tuning.fewest_cells:
        raise ValueError(
            f"Arms are compared within the samples that have both, and these hold too few cells: {tuning.fewest_cells}"
            " of each arm are needed. Check the samples' labels, or leave out sample_key."
        )
    units, freedom = units_of_resampling(is_treated, samples, counted)
    count = min(tuning.most_replicates, int(counted.sum() if units is None else units.max() + 1))
    groups = cells.deal(count, counted) if units is None else units % count
    if units is None and cells.columns.sample_key is not None:
        warn("An arm has only one usable sample, so the intervals resample cells and miss how samples differ.")

    context = cells.context[cells.training]
    folds = cells.deal(tuning.folds, counted)
    leakage = _leakage(context, is_treated, importance, folds == 0)
    if leakage > tuning.most_leakage:
        warn(
            f"The context explains {leakage:.0%} of which cells are treated, so few cells have counterparts in the"
            " other arm, and the effects are unreliable. Use a context that the treatment does not change."
        )
    given = Observations(with_ones(is_treated), observed[cells.training], importance, is_network=False)
    fit, refits = _fit_and_refit(given, context, folds, groups, options)
    if not cells.uses_state:
        # The state is measured after the treatment, so adjusting a group for it would remove part of the effect.
        observed -= cells.for_all(fit.encoder.weights) @ (fit.archetypes[:, 0] + fit.archetypes[:, 1] / 2)
    params = {"resampled": "cells" if units is None else "samples", "leakage": leakage}
    params["degrees_of_freedom"] = int(min(freedom, count - 1))
    arrays = {
        "population": fit.population[1, order],
        "archetypes": fit.archetypes[:, 1, order],
        "baselines": fit.archetypes[:, 0, order],
        "deviations": fit.deviations[:, :, 1, order],
        "refits": np.stack([refit.archetypes[:, 1, order] for refit in refits]),
        "refit_weights": np.hstack([_weights(cells, refit) for refit in refits]),
        "observed": observed[:, order],
        "design": np.column_stack([cells.arm, cells.sample]).astype(np.int32),
    }
    return fit, params, arrays


def _fit_and_refit(
    given: Observations, context: np.ndarray, folds: np.ndarray, groups: np.ndarray, options: ContextualOptions
) -> tuple[ContextualFit, list[ContextualFit]]:
    """The most typical of several fits, and the others, which show how uncertain the encoder is."""
    tuning = options.tuning

    def fitted(turn: int, least_z: float = tuning.suggestive_z) -> ContextualFit:
        return fit_contextual(
            given, context, folds == turn, replace(options, seed=options.seed + turn), least_z, groups
        )

    fit = fitted(0)
    if fit.model == "contextual":
        fits = [fit, *map(fitted, range(1, tuning.refits + 1))]
        z = [each.scores["z"].iloc[-1] for each in fits]
        if z[0] > tuning.least_z or np.mean(z) > tuning.least_mean_z:
            effects = np.stack([each.encoder.weights(context) @ each.archetypes[:, 1] for each in fits])
            distances = np.square(effects - effects.mean(0)).sum((1, 2))
            typical = np.where([each.model == "contextual" for each in fits], distances, np.inf).argmin()
            return fits.pop(typical), fits
        fit = fitted(0, tuning.least_z)
    return fit, [fit] * tuning.refits


def _leakage(context: np.ndarray, is_treated: np.ndarray, importance: np.ndarray, held_out: np.ndarray) -> float:
    """The share of the treatment's variance, in held-out cells, that a linear function of the context explains."""
    root = np.sqrt(importance)
    x = (context - np.average(context, axis=0, weights=importance)) * root[:, None]
    y = (is_treated - np.average(is_treated, weights=importance)) * root
    seen = x[~held_out]
    slopes = np.linalg.solve(seen.T @ seen + np.eye(x.shape[1]), seen.T @ y[~held_out])
    return float(max(0, 1 - np.square(y - x @ slopes)[held_out].sum() / np.square(y[held_out]).sum()))


def _networks(cells: ContextualCells, order: np.ndarray) -> tuple[ContextualFit, dict, dict]:
    observed = cells.read_genes()
    held_out = cells.deal(cells.options.tuning.folds) == 0 if cells.columns.sample_key is None else _samples_out(cells)
    y = observed[cells.training]
    context = cells.context[cells.training]
    fit = fit_contextual(
        Observations(with_ones(y), y, np.ones(len(y)), True),
        context,
        held_out,
        cells.options,
        cells.options.tuning.least_z,
    )
    arrays = {
        "population": fit.population[order[:, None] + 1, order],
        "archetypes": fit.archetypes[:, order[:, None] + 1, order],
        "observed": observed[:, order],
        "expected": cells.for_all(fit_means(y, context, cells.options.tuning))[:, order],
    }
    return fit, {}, arrays


def _samples_out(cells: ContextualCells) -> np.ndarray:
    present, samples = np.unique(cells.sample[cells.training], return_inverse=True)
    folds = cells.options.tuning.folds
    if cells.columns.sample_key in cells.names or len(present) < folds:
        raise ValueError(
            f"sample_key holds out whole samples, so obs[{cells.columns.sample_key!r}] needs at least {folds} of them"
            f" (it has {len(present)}) and cannot be a context. Leave out sample_key to hold out cells instead."
        )
    return np.isin(samples, np.argsort(name_keys(range(len(present)), cells.options.seed))[::folds])
