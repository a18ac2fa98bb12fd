"""Everything that is learned from the summaries."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from anndata import AnnData

from ntsc._design.arms import MIN_CELLS, Choice, Design, Selection
from ntsc._design.labels import gene_names
from ntsc._design.strata import Columns, Strata
from ntsc._design.treatment import parts_of
from ntsc._design.wanted import choose_labels
from ntsc._effects.measure import pairs_of
from ntsc._errors import listed
from ntsc._model.fingerprints import Fingerprints
from ntsc._model.fitted import Fitted, FittedPart, Setup, arm_moments
from ntsc._model.states import with_states
from ntsc._network.drawing import fit_drawing, plain_drawing, subsample_caps
from ntsc._network.requests import TrainingCells
from ntsc._reading.inputs import Inputs, read_inputs
from ntsc._reading.reader import MatrixChoice, MatrixSource, stated_base
from ntsc._reading.row_kinds import check_rows
from ntsc._settings import warn


def training_caps(design: Design, learned: np.ndarray, n_features: int) -> np.ndarray:
    """The cells to keep of each arm."""
    caps = np.zeros(len(learned), dtype=int)
    caps[learned] = subsample_caps(n_features, design.arms["n_cells"].to_numpy()[learned])
    return caps


def fit(inputs: Inputs, visible: np.ndarray, learned: np.ndarray, setup: Setup, rows: str = "cells") -> Fitted:
    """Train on the arms `learned`. The other `visible` arms are only listed."""
    design = inputs.design
    table = design.arms.assign(row=np.where(learned, np.cumsum(learned) - 1, -1))[visible | learned]
    fitted = Fitted(setup, design.columns, table, [], inputs.reader.genes, rows=rows)
    arms = np.flatnonzero(learned)
    control_of = np.full(len(arms), -1)
    control_of[fitted.pairs["after"]] = fitted.pairs["before"]
    for features, summary in zip(inputs.reader.feature_sets, inputs.summaries, strict=True):
        statistics = summary.of(arms)
        if not (statistics.variance > 0).any() and not np.ptp(statistics.mean, axis=0).any():
            raise ValueError("No modelled gene varies between the cells. Check layer= and mask_var=.")
        if rows == "cells":
            cells, counts = summary.sample(arms, training_caps(design, learned, len(features.modelled))[arms])
            training = TrainingCells(cells, np.append(0, np.cumsum(counts)), control_of, np.ones(len(arms), dtype=bool))
            moments = arm_moments(statistics, fitted.arms)
            editing = features.modality.editing
            drawing = fit_drawing(training, moments, editing, setup.options, setup.tuning.drawing, setup.device)
        else:
            drawing = plain_drawing(setup.options, setup.tuning.drawing, setup.device)
        fitted.parts.append(FittedPart(features, statistics, drawing))
    return fitted


@dataclass(frozen=True)
class ExperimentPlan:
    """What the labels tell, before the values are read."""

    design: Design
    visible: np.ndarray
    learned: np.ndarray
    """The visible arms that are of use."""
    read: Callable[[], Inputs]


def plan_experiment(
    adata: AnnData,
    columns: Columns,
    choice: MatrixChoice,
    *,
    treated: object = None,
    sources: Selection = None,
    seed: int = 0,
    keep_cells: bool = False,
) -> ExperimentPlan:
    """Check a whole experiment, and say which of its arms to summarise."""
    strata = Strata.read(adata, columns.naming_samples(sources))
    source = MatrixSource.of(adata, choice)
    keys = strata.cell_keys(adata, seed)
    check_rows(strata, source, keys)
    present = sorted(set(strata.table["condition"][~strata.is_control]))
    labels = choose_labels(treated, present if choice.rows == "changes" else strata.treatments(), default_all=True)
    if columns.celltype_key is None and choice.rows == "cells" and keep_cells:
        strata = with_states(strata, source, keys, seed)
    design = Design.for_query(strata, Choice())
    wanted = {parts_of(label) for label in labels}
    visible = np.array([each.names in wanted for each in design.arms["treatment"]]) | design.is_control
    if sources is not None:
        visible &= Choice.parse(sources, "sources", design.columns, strata.table).covers(design.arms)

    pairs = pairs_of(design.arms[visible], choice.rows)
    measured = {each.names for each in pairs["treatment"]}
    unlearned = [label for label in labels if parts_of(label) not in measured]
    if pairs.empty or (unlearned and treated is not None):
        raise ValueError(
            f"No usable source for {listed(unlearned, 5)}: no population has at least {MIN_CELLS} control and"
            f" {MIN_CELLS} treated cells{' in one sample' if design.paired else ''}. Merge populations, or add cells."
        )
    if unlearned:
        warn(f"No population has enough control and treated cells for {listed(unlearned)}, so they are left out.")
    large = (design.arms["n_cells"] >= (MIN_CELLS if choice.rows == "cells" else 1)).to_numpy()
    learned = design.arms.index.isin(pairs["after"]) | (
        visible & design.is_control & large & (choice.rows != "changes")
    )

    def caps(n_features: int) -> np.ndarray:
        return training_caps(design, learned, n_features) * (keep_cells and choice.rows == "cells")

    read = partial(read_inputs, source, design, keys, learned, np.zeros_like(learned), caps)
    return ExperimentPlan(design, visible, learned, read)


def fit_model(
    adata: AnnData,
    columns: Columns,
    choice: MatrixChoice,
    setup: Setup,
    *,
    treated: object,
    sources: Selection,
    log_base: float | None,
) -> Fitted:
    """A model that can be applied to other data, and saved."""
    seed = setup.options.seed
    plan = plan_experiment(adata, columns, choice, treated=treated, sources=sources, seed=seed, keep_cells=True)
    inputs = plan.read()
    fitted = fit(inputs, plan.visible, plan.learned, setup, choice.rows)
    if choice.rows == "cells":
        first = fitted.parts[0]
        summary = inputs.summaries[0]
        cells, _ = summary.sample(np.flatnonzero(plan.learned & ~inputs.design.is_control), len(summary.cells))
        fingerprints = Fingerprints.of(cells, first.statistics.variance.mean(0), first.features.modality)
        fitted.parts[0] = replace(first, fingerprints=fingerprints)
    return replace(
        fitted,
        symbols=None if choice.gene_symbols is None else gene_names(inputs.reader.matrix.var, choice.gene_symbols),
        layer=choice.layer,
        use_raw=choice.use_raw,
        log_base=log_base or stated_base(adata) or math.e,
    )
