"""Measure, estimate, and plan each query arm's edit. New data and the training data take the same steps."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ntsc._design.arms import UNIT
from ntsc._design.labels import name_keys, respelled
from ntsc._design.splits import ArmSplit, bears_on
from ntsc._effects.estimate import estimate
from ntsc._effects.measure import as_entries, at_own_depth, measure, pairs_of
from ntsc._effects.tables import Estimate
from ntsc._modalities.modality import Finding
from ntsc._modalities.statistics import ArmStatistics
from ntsc._model.fitted import Fitted, arm_moments
from ntsc._model.question import Question
from ntsc._model.scoring import simple_shifts
from ntsc._network.drawing import Drawing, Edit, query_cap
from ntsc._network.requests import EditRequest
from ntsc._reading.inputs import Inputs
from ntsc._threads import side_by_side

LEAST_SHARED = 0.3
"""The share of a query's expression that must lie in genes which the sources show too."""


@dataclass(frozen=True)
class Forecast:
    """One feature set's estimates and edits for some arms, on the working scale. It keeps no statistics alive."""

    arms: np.ndarray
    estimate: Estimate
    sources: pd.DataFrame
    """The measured entries that the estimate's weights refer to."""
    drawing: Drawing
    edits: list[Edit]
    findings: list[Finding]
    shifts: dict[str, np.ndarray]
    """The changes that the simple baselines predict, if there is anything to score them against."""


@dataclass(frozen=True)
class Pool:
    """The model's arms, followed by those of the data that the model does not have."""

    arms: pd.DataFrame
    added: np.ndarray
    """The design's numbers of the latter."""
    queries: np.ndarray
    """The rows of the arms to edit."""
    pairs: pd.DataFrame


def forecast(
    question: Question, split: ArmSplit, inputs: Inputs, fitted: Fitted, *, trained_here: bool
) -> list[list[Forecast]]:
    """For each feature set, the forecasts of the split's arms."""
    design = inputs.design
    own = split.query.covers(design.arms) & (split.visible | split.edited)
    batches = [own]
    if not trained_here and (own & ~design.is_control & ~split.edited).any():
        # What the data adds to a model stays with its own population, so that a result depends on no other.
        batches = [
            own & (design.arms["population"] == name).to_numpy()
            for name in sorted(set(design.arms["population"][split.edited]))
        ]
    forecasts: list[list[Forecast]] = [[] for _ in fitted.parts]
    for batch in batches:
        pool = _pool(question, inputs, fitted, batch, batch & split.edited, trained_here=trained_here)
        for part, results in enumerate(forecasts):
            results.append(_forecast_part(question, inputs, fitted, pool, np.flatnonzero(batch & split.edited), part))
    return forecasts


def check_shared_genes(inputs: Inputs, edited: np.ndarray, in_sources: np.ndarray) -> None:
    """Refuse a query that lives in other genes than the sources, which have detected the genes `in_sources`."""
    arms = np.flatnonzero(edited)
    statistics = inputs.summaries[0].of(arms)
    expression = np.abs(statistics.mean)
    sums = pd.DataFrame({"shared": expression @ in_sources, "all": expression.sum(1)}).mul(statistics.size, axis=0)
    sums = sums.groupby(inputs.design.arms["population"].to_numpy()[arms]).sum()
    shares = sums["shared"] / sums["all"].clip(lower=1e-30)
    if shares.min() < LEAST_SHARED:
        raise ValueError(
            f"The query {shares.idxmin()!r} shares few detected genes with the sources: only {shares.min():.0%} of its"
            " expression is in genes that they show. Its cells may be empty, or data sets were joined whose genes"
            " have different names; for two species, map the genes to orthologues first."
        )


def _pool(
    question: Question, inputs: Inputs, fitted: Fitted, own: np.ndarray, edited: np.ndarray, *, trained_here: bool
) -> Pool:
    arms = inputs.design.arms[own]
    if trained_here:
        rows = fitted.table["row"].reindex(arms.index, fill_value=-1).to_numpy()
    else:
        spelling = respelled(inputs.design.arms["population"], fitted.table["population"])
        arms = arms.assign(population=[spelling.get(name, name) for name in arms["population"]])
        rows = _rows_in_model(arms, inputs.summaries[0].of(arms.index.to_numpy()), fitted)
        # Cells that the model never saw are another sample, whatever their label.
        seen = pd.Series((rows >= 0) & edited[own], arms.index).groupby([arms[name] for name in UNIT]).transform("any")
        arms = arms.assign(sample=arms["sample"].where(seen, arms["sample"] + " (new)"))
        rows = np.where(seen, rows, -1)
    is_added = rows < 0
    rows = np.where(is_added, len(fitted.arms) + np.cumsum(is_added) - 1, rows)
    pooled = pd.concat([fitted.arms, arms[is_added]], ignore_index=True)

    is_own = pooled.index.isin(rows)
    names = as_entries(pooled, np.zeros(len(pooled)))["population"]
    related = names.isin(names[is_own]).to_numpy() & (not question.reverse)
    usable = is_own | (True if question.sources is None else question.sources.covers(pooled))
    if not question.use_other_treatments:
        others = ~pooled["is_control"] & (pooled["treatment"] != question.treatment)
        usable = usable & ~(is_own & others & ~pooled["known"]).to_numpy()
        related &= usable
    usable = usable & bears_on(pooled, question.treatment, related, features=question.features is not None)
    if question.reverse or fitted.rows != "cells":
        usable &= pooled.index < len(fitted.arms)
    pairs = pairs_of(pooled[usable], fitted.rows)
    if pairs.empty:
        raise ValueError(f"No usable source for {question.label!r}: none of {question.sources} received it.")
    if question.reverse:
        pairs = pairs.rename(columns={"before": "after", "after": "before"})
        pairs["n_cells"] = pooled["n_cells"].to_numpy()[pairs["after"]]
    return Pool(pooled, arms.index.to_numpy()[is_added], rows[edited[own]], pairs)


def _rows_in_model(arms: pd.DataFrame, statistics: ArmStatistics, fitted: Fitted) -> np.ndarray:
    """For arms that are the very cells which the model was trained on, their row in it, and otherwise -1."""
    labels = [*UNIT, "treatment", "n_cells"]
    known = dict(zip(fitted.arms[labels].itertuples(index=False, name=None), fitted.arms.index, strict=True))
    rows = np.array([known.get(arm, -1) for arm in arms[labels].itertuples(index=False, name=None)])
    same = np.isclose(statistics.mean, fitted.parts[0].statistics.mean[rows], rtol=1e-4, atol=1e-6).all(1)
    return np.where(same, rows, -1)


def _forecast_part(
    question: Question, inputs: Inputs, fitted: Fitted, pool: Pool, arms: np.ndarray, part: int
) -> Forecast:
    model = fitted.parts[part]
    features = inputs.reader.feature_sets[part]
    summary = inputs.summaries[part]
    tuning = fitted.setup.tuning
    modality = features.modality if fitted.rows == "cells" else model.features.modality
    added: ArmStatistics | None = summary.of(pool.added)
    if fitted.rows != "cells":
        added = None if fitted.rows == "changes" else features.modality.as_samples(added, modality, tuning.measuring)  # type: ignore[arg-type]
    statistics = ArmStatistics.join([model.statistics, added]) if added else model.statistics
    has_controls = added is not None
    measured = measure(
        pool.pairs, statistics, modality, fitted.rows, tuning.measuring, pool.queries[: None if has_controls else 0]
    )

    control = np.searchsorted(measured.control_arms, pool.queries) if has_controls else np.full(len(arms), -1)
    wanted = as_entries(pool.arms.iloc[pool.queries], control).assign(treatment=[question.treatment] * len(arms))
    wanted["missing_share"] = fitted.missing_share
    options = {"transfer_tuning": tuning.transfer, "screen_tuning": tuning.screens}
    found = estimate(measured.effects, wanted, features=question.features, answers=True, **options)  # type: ignore[arg-type]
    own = summary.of(arms)
    if fitted.rows == "cells":
        change, gain = at_own_depth(found.change, own, measured.depth, modality, tuning.measuring)
        found = _scaled(found, change, gain)
    else:
        found = _for_cells(found, own, inputs, fitted, part)
    if own.unmeasured is not None:
        found = replace(found, change=np.where(own.unmeasured, 0, found.change))

    sources = measured.effects.entries.assign(before=pool.pairs["before"], after=pool.pairs["after"])
    sources["condition"] = pool.pairs["condition"]
    sources["part"] = pd.factorize(sources["treatment"])[0]
    edits = _plan_edits(found, sources, own, arms, inputs, fitted, part)
    scored = question.held_out.any() and fitted.rows == "cells"
    shifts = simple_shifts(measured, wanted, own, modality) if scored else {}
    return Forecast(arms, found, sources, model.drawing, edits, measured.findings, shifts)


def _scaled(found: Estimate, change: np.ndarray, gain: np.ndarray) -> Estimate:
    """The estimate with another `change`, whose errors are `gain` times as large."""
    answers = {name: table * gain ** (1 + name.endswith("variance")) for name, table in found.answers.items()}
    error = found.error_variance * gain**2
    return replace(
        found, change=change, error_variance=error, repeat_noise=found.repeat_noise * gain**2, answers=answers
    )


def _for_cells(found: Estimate, own: ArmStatistics, inputs: Inputs, fitted: Fitted, part: int) -> Estimate:
    """An estimate on samples, as the change that it makes to cells."""
    modality = inputs.reader.feature_sets[part].modality
    are_folds = modality.has_totals and not fitted.parts[part].features.modality.has_totals
    to_natural = np.log(fitted.log_base) if are_folds else 1.0
    spread = np.sqrt(found.error_variance) + 1e-3
    low, change, high = (
        modality.change_from_folds(own, to_natural * (found.change + step * spread), fitted.setup.tuning.measuring)
        for step in (-1, 0, 1)
    )
    found = _scaled(found, modality.changes.bounded(own.mean, change), (high - low) / (2 * spread))
    return replace(found, repeat_noise=np.nan_to_num(own.variance) / own.size[:, None])


def _plan_edits(
    found: Estimate,
    sources: pd.DataFrame,
    own: ArmStatistics,
    arms: np.ndarray,
    inputs: Inputs,
    fitted: Fitted,
    part: int,
) -> list[Edit]:
    model = fitted.parts[part]
    features = inputs.reader.feature_sets[part]
    moments = arm_moments(model.statistics, fitted.arms)
    keys = name_keys(fitted.genes[model.features.columns], fitted.setup.options.seed)
    before, after, sizes, parts = (sources[name].to_numpy() for name in ("before", "after", "size", "part"))
    # Only the arms that the network has described can show how single cells respond.
    described = (np.maximum(before, after) < len(fitted.arms)) & (fitted.rows == "cells")

    def plan(index: int) -> Edit:
        estimated = found.weights[[index]].toarray()[0]
        weights = model.drawing.source_weights(estimated, sizes, parts) * described
        used = np.flatnonzero(weights)
        request = EditRequest(
            sample=inputs.summaries[part].sample(arms[[index]], query_cap(len(features.modelled)))[0],
            size=int(own.size[index]),
            mean=own.mean[index],
            variance=np.nan_to_num(own.variance[index]),
            change=found.change[index].astype(np.float32),
            error_variance=found.error_variance[index],
            before=before[used],
            after=after[used],
            weights=weights[used] * estimated.sum() / max(weights.sum(), 1e-30),
            part=parts[used],
        )
        return model.drawing.plan(request, moments, features.modality.editing, keys)

    return list(side_by_side(plan, range(len(arms))))
