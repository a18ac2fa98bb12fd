"""Each method's cells and reported change for the targets of one fold."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from anndata import AnnData

from ntsc._cells import Cells, Matrix, moments, to_csr, to_dense
from ntsc._device import resolve_device
from ntsc._evaluation.folds import CellFold, source_arms
from ntsc._evaluation.methods import Function
from ntsc._model.blocks import PartEdits
from ntsc._model.fitted import Setup
from ntsc._model.forecasting import check_shared_genes, forecast
from ntsc._model.ntnet import NTNet
from ntsc._model.scoring import Target, scored_caps
from ntsc._model.training import fit
from ntsc._reading.inputs import Inputs
from ntsc.baselines import Fold


class Outcome(NamedTuple):
    """What a method makes of one target, in one feature set."""

    cells: Cells
    """A row for each of the target's controls that is scored."""
    change: np.ndarray
    """The change that NTNet reports, and of other methods the change in their cells' mean."""


def all_cells(inputs: Inputs, part: int, arms: np.ndarray) -> tuple[Cells, np.ndarray]:
    """The cells of `arms`, and the arm of each."""
    summary = inputs.summaries[part]
    cells, counts = summary.sample(arms, len(summary.cells))
    return cells, np.repeat(arms, counts)


def _scored_cells(fold: CellFold, inputs: Inputs, part: int, target: Target) -> tuple[Cells, np.ndarray]:
    """The controls whose predictions are compared, and the arm of each. Without the reference, only changes are."""
    caps = scored_caps(inputs.design, [target])[target.arms] if inputs is fold.inputs else 0
    cells, counts = inputs.summaries[part].sample(target.arms, caps)
    return cells, np.repeat(target.arms, counts)


def outcomes(
    methods: Mapping[str, Function], fold: CellFold, inputs: Inputs, device: str
) -> dict[str, list[list[Outcome]]]:
    """By method, feature set and target. `inputs` are the fold's, with or without its reference cells."""
    shared = [FunctionInput(fold, inputs, part, device) for part in range(len(inputs.summaries))]
    found = {}
    for name, method in methods.items():
        if isinstance(method, NTNet):
            setup = Setup(replace(method.options, seed=fold.seed), method.tuning, resolve_device(device))
            found[name] = _by_ntnet(setup, fold, inputs)
        else:
            found[name] = [each.outcomes(name, method) for each in shared]
    return found


def _by_ntnet(setup: Setup, fold: CellFold, inputs: Inputs) -> list[list[Outcome]]:
    split = fold.split
    design = inputs.design
    learned = split.learned(design)
    controls = np.flatnonzero(learned & design.is_control & ~split.edited)
    check_shared_genes(inputs, split.edited, np.abs(inputs.summaries[0].of(controls).mean).max(0) > 0)
    fitted = fit(inputs, split.visible, learned, setup)
    forecasts = forecast(replace(fold.question, design=design), split, inputs, fitted, trained_here=True)

    def outcome(part: int, edits: PartEdits, target: Target) -> Outcome:
        cells, arms = _scored_cells(fold, inputs, part, target)
        changes = [edits.edits[arm].change for arm in target.arms]
        change = np.average(changes, axis=0, weights=design.arms["n_cells"].to_numpy()[target.arms])
        return Outcome(_in_place_of(cells, edits.apply(cells, arms)[0]), change)

    edits = [PartEdits.of(inputs, part, each) for part, each in enumerate(forecasts)]
    return [[outcome(part, each, target) for target in fold.targets] for part, each in enumerate(edits)]


@dataclass(frozen=True)
class FunctionInput:
    """One feature set of a fold. Its dense matrix is made once, for all the methods that are functions."""

    fold: CellFold
    inputs: Inputs
    part: int
    device: str

    @cached_property
    def _given(self) -> tuple[Fold, Cells, np.ndarray]:
        """With the query's cells, likewise in the order of their keys, and the arm of each."""
        fold = self.fold
        asked = np.concatenate([target.arms for target in fold.targets])
        sources = source_arms(self.inputs.design, fold.split, fold.question.treatment)
        cells, arms = all_cells(self.inputs, self.part, np.union1d(asked, sources))
        order = np.argsort(cells.key, kind="stable")
        given = as_fold(self.inputs, self.part, cells[order], arms[order], asked)
        query = order[given.query]
        return replace(given, seed=fold.seed, device=self.device), cells[query], arms[query]

    def outcomes(self, name: str, method: Function) -> list[Outcome]:
        given, cells, arms = self._given
        x = checked(method(given), (len(cells), given.x.shape[1]), name, "each query cell")
        found = []
        for target in self.fold.targets:
            own = np.isin(arms, target.arms)
            change = x.mean(0, dtype=np.float64, where=own[:, None]) - moments(cells.x[own])[0]
            scored, _ = _scored_cells(self.fold, self.inputs, self.part, target)
            found.append(Outcome(_in_place_of(scored, x[np.searchsorted(cells.key, scored.key)]), change))
        return found


def as_fold(inputs: Inputs, part: int, cells: Cells, arms: np.ndarray, asked: np.ndarray) -> Fold:
    """What a function sees of `cells`, which belong to `arms`. Those of the arms `asked` are to be predicted."""
    labels = inputs.design.arms.iloc[arms]
    features = inputs.reader.feature_sets[part]
    x = to_dense(cells.x)
    treated = ~labels["is_control"].to_numpy()
    population = labels["population"].to_numpy(str)
    query = np.isin(arms, asked)
    sample = labels["sample"].to_numpy(str)
    genes = inputs.reader.genes[features.columns]
    for array in (x, treated, population, query, sample, genes):
        array.flags.writeable = False
    scale = "log1p" if features.modality.kind in ("counts", "log1p") else "continuous"
    return Fold(x, treated, population, query, sample if labels["sample"].any() else None, genes, scale)


def checked(result: object, shape: tuple[int, ...], method: str, wanted: str) -> np.ndarray:
    """What a user's function returned, as an array."""
    values = to_dense(result.X if isinstance(result, AnnData) else result)
    if values.shape != shape or not np.isfinite(values).all():
        problem = "values that are not finite" if values.shape == shape else f"the shape {values.shape}"
        raise ValueError(f"The method {method!r} returned {problem}. It must predict {wanted}: {shape}.")
    return values.astype(np.float32, copy=False)


def _in_place_of(controls: Cells, x: Matrix) -> Cells:
    return replace(controls, x=to_dense(x) if isinstance(controls.x, np.ndarray) else to_csr(x))
