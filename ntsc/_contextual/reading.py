"""What both contextual tools do before and after fitting: choosing cells, reading them, and describing the result."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from ntsc import __version__
from ntsc._cells import to_dense
from ntsc._contextual.context import (
    Context,
    coarsened,
    context_names,
    is_state,
    read_sources,
    read_state,
    take_in_order,
)
from ntsc._contextual.encoder import STEPS_PER_CHECK
from ntsc._contextual.fit import MODELS, ContextualFit, fit_contextual
from ntsc._device import resolve_device
from ntsc._errors import check_choice, listed, unknown
from ntsc._keys import FORMAT_VERSION
from ntsc._memory import check_memory
from ntsc._settings import warn
from ntsc.data.labels import Strata, as_labels, column, gene_mask
from ntsc.data.reader import Reader, gene_names, lowest_keys, open_reader
from ntsc.model.options import Seed, resolve_seed
from ntsc.tl._write import storable

FEWEST_CELLS = 10
"""In each condition, so that some can be held out."""
HELD_OUT_EVERY = 5
FEWEST_STATE_GENES = 3
MOST_ARCHETYPES = 50
BLOCK = 8192


@dataclass(frozen=True)
class Settings:
    n_archetypes: int
    encoder: str
    max_cells: int
    seed: int
    device: torch.device

    @classmethod
    def resolve(cls, n_archetypes: int, encoder: str, max_cells: int, rng: Seed, device: Any) -> "Settings":
        check_choice("encoder", encoder, ("mlp", "linear"))
        if not (isinstance(n_archetypes, Integral) and 2 <= n_archetypes <= MOST_ARCHETYPES):
            raise ValueError(f"n_archetypes must be a whole number from 2 to {MOST_ARCHETYPES}, not {n_archetypes!r}.")
        if not (isinstance(max_cells, Integral) and max_cells >= 100):
            raise ValueError(f"max_cells must be a whole number of at least 100, not {max_cells!r}.")
        return cls(int(n_archetypes), encoder, int(max_cells), resolve_seed(rng), resolve_device(device))

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else None, device=self.device)


def locate_genes(adata: AnnData, genes: object) -> np.ndarray:
    """The columns of the named genes, in the order given."""
    names = pd.Index(gene_names(adata))
    wanted = list(genes) if isinstance(genes, Iterable) and not isinstance(genes, str) else [genes]
    if not wanted or genes is None or isinstance(wanted[0], bool | np.bool_):
        raise ValueError("genes must name at least one gene. For a mask, pass adata.var_names[mask].")
    labels = pd.Index(as_labels(wanted))
    if len(labels) < len(wanted):
        raise ValueError(
            f"genes names {listed(pd.Index(wanted)[pd.Index(wanted).duplicated()])} twice. Name each once."
        )
    if len(missing := labels[~labels.isin(names)]):
        others = f" Also unknown: {listed(missing[1:], 10)}." if len(missing) > 1 else ""
        raise KeyError(unknown("gene", missing[0], names) + others)
    if len(repeated := labels[labels.isin(names[names.duplicated()])]):
        raise ValueError(f"Several genes are named {listed(repeated)}. Run adata.var_names_make_unique() first.")
    return names.get_indexer_for(labels)


@dataclass(frozen=True)
class Problem:
    """The cells and contexts of one call."""

    strata: Strata
    settings: Settings
    reader: Reader
    """Of the chosen genes, in the order of their names."""
    genes: np.ndarray
    """Their columns, in the user's order."""
    names: list[str]
    context: Context
    rows: np.ndarray
    """The cells that get a result."""
    training: np.ndarray
    """The cells to learn from, in the order of their keys, so that the order of the input cannot matter."""
    arm: np.ndarray
    """For every cell, its condition's place in `conditions`, or -1."""

    @classmethod
    def read(
        cls,
        adata: AnnData,
        strata: Strata,
        conditions: list[str],
        genes: np.ndarray,
        settings: Settings,
        *,
        context: object,
        learn_from: str | np.ndarray | None,
        layer: str | None,
        mask_var: str | np.ndarray | None,
        scale: str,
    ) -> "Problem":
        """`conditions` starts with the control."""
        names, keys = context_names(context), strata.cell_keys(adata, settings.seed)
        sources = [source for name in names if not is_state(adata, name) for source in read_sources(adata, name)]
        arm = np.append(pd.Index(conditions).get_indexer(strata.table["condition"]), -1)[strata.of_cell]
        complete = np.all([arm >= 0, *(source.known for source in sources)], axis=0)
        rows, allowed = np.flatnonzero(complete), complete & _cell_mask(adata, learn_from)

        cap = max(settings.max_cells // len(conditions), FEWEST_CELLS)
        arms = [lowest_keys(np.flatnonzero(allowed & (arm == i)), keys, cap) for i in range(len(conditions))]
        for condition, cells in zip(conditions, arms, strict=True):
            if len(cells) < FEWEST_CELLS:
                labelled = "" if strata.columns.condition_key is None else f" labelled {condition!r}"
                raise ValueError(
                    f"There are too few cells{labelled} to learn from: {len(cells)}, where at least {FEWEST_CELLS} are"
                    " needed. Cells with a missing label or context, or outside learn_from, do not count."
                )
        if lacking := int((arm >= 0).sum() - len(rows)):
            warn(f"{lacking} cells have a missing value in their context ({listed(names)}), so their rows are NaN.")
        training = np.concatenate(arms)
        training = training[np.argsort(keys[training])]
        needed = (adata.n_obs * (len(genes) + 8 * settings.n_archetypes) + 12 * len(training) * len(genes)) * 4.0
        check_memory(needed, "The model and its result", "Choose fewer genes, or fewer cells.")

        chosen, of_state = np.isin(np.arange(adata.n_vars), genes), gene_mask(adata, mask_var)
        reader = open_reader(adata, np.sort(training), keys, layer=layer, mask_var=of_state | chosen, scale=scale)
        if any(is_state(adata, name) for name in names):
            # The chosen genes stay out of the state where they can, or they would help to predict themselves.
            apart = (of_state & ~chosen).sum() >= FEWEST_STATE_GENES
            state_reader = _for_genes(reader, of_state & ~chosen if apart else of_state | chosen)
            state = read_state(state_reader, rows, training, arm, settings.seed, settings.device)
            sources.append(state if apart else coarsened(state, training, settings.seed))
        scaled = Context.of(sources, training)
        return cls(strata, settings, _for_genes(reader, chosen), genes, names, scaled, rows, training, arm)

    @property
    def samples(self) -> np.ndarray:
        """A number for each training cell's sample, in the order of the samples' names."""
        labels = self.strata.table["sample"].to_numpy(str)[self.strata.of_cell[self.training]]
        return np.unique(labels, return_inverse=True)[1]

    @property
    def gene_order(self) -> np.ndarray:
        """Where each of the user's genes is in the fit."""
        return pd.Index(self.reader.conversion.columns).get_indexer(self.genes)

    def turns(self, count: int, counted: np.ndarray | None = None) -> np.ndarray:
        """Deal the training cells to `count` groups, so that each gets its share of the `counted` ones of each arm."""
        order = np.argsort(np.where(True if counted is None else counted, self.arm[self.training], -1), kind="stable")
        return np.argsort(order) % count

    @cached_property
    def outcomes(self) -> np.ndarray:
        return to_dense(take_in_order(self.reader, self.training))

    def fit(self, predictors: np.ndarray | None, held_out: np.ndarray, turn: int = 0, **per_cell: Any) -> ContextualFit:
        """Each `turn` starts from another encoder."""
        settings = self.settings
        return fit_contextual(
            settings.tensor(self.context[self.training]),
            None if predictors is None else settings.tensor(predictors),
            settings.tensor(self.outcomes),
            settings.tensor(held_out),
            n_archetypes=settings.n_archetypes,
            linear=settings.encoder == "linear",
            seed=settings.seed + turn,
            **{name: settings.tensor(values) for name, values in per_cell.items()},
        )

    def weights(self, fit: ContextualFit) -> np.ndarray:
        """Cells by archetypes, with NaN for the cells that get no result."""
        weights = np.full((len(self.arm), self.settings.n_archetypes), np.nan, dtype=np.float32)
        for start in range(0, len(self.rows), BLOCK):
            rows = self.rows[start : start + BLOCK]
            weights[rows] = fit.weights(self.settings.tensor(self.context[rows])).cpu().numpy()
        return weights

    def describe(self, fit: ContextualFit, tool: str, **params: object) -> dict[str, Any]:
        """The entries of `uns` that both tools write."""
        scores = pd.DataFrame({"model": MODELS, "error": fit.errors, "z": fit.evidence})
        return {
            "params": {
                **{name: getattr(self.strata.columns, name) for name in ("condition_key", "control", "sample_key")},
                **asdict(self.settings),
                **params,
                "device": str(self.settings.device),
                "context": self.names,
                "model": fit.model,
                "n_cells": len(self.training),
                "layer": self.reader.matrix.layer,
                "scale": self.reader.scale.kind,
                "normalised_total": self.reader.scale.total,
                "tool": tool,
                "format_version": FORMAT_VERSION,
                "ntsc_version": __version__,
            },
            "genes": self.reader.conversion.genes[self.genes],
            "scores": storable(scores.assign(chosen=scores["model"] == fit.model)),
            "loss": pd.DataFrame({"step": STEPS_PER_CHECK * np.arange(len(fit.history)), "error": fit.history}),
        }


def _cell_mask(adata: AnnData, learn_from: str | np.ndarray | None) -> np.ndarray:
    if learn_from is None:
        return np.ones(adata.n_obs, dtype=bool)
    mask = np.asarray(column(adata.obs, learn_from, "learn_from") if isinstance(learn_from, str) else learn_from)
    if mask.dtype != bool or mask.shape != (adata.n_obs,):
        raise ValueError(f"learn_from must hold True or False for each of the {adata.n_obs} cells.")
    return mask


def _for_genes(reader: Reader, mask: np.ndarray) -> Reader:
    columns = reader.conversion.columns
    return replace(reader, conversion=replace(reader.conversion, columns=columns[mask[columns]]))
