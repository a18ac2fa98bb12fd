"""Estimates for entries whose population received other treatments, or whose treatment nobody received."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._effects.errors import TINY, moderated
from ntsc._effects.screens.grid import UNIT, Grid, start_levels
from ntsc._effects.screens.model import ScreenModel
from ntsc._effects.screens.posterior import Posterior, posterior
from ntsc._effects.screens.teachers import entries_under, nearest_treatments
from ntsc._effects.skill import SKILLS
from ntsc._effects.tables import ENTRY, Effects, Estimate
from ntsc._effects.transfer import NO_FACTS, transfer
from ntsc._effects.verdict import expected_error, judge
from ntsc._tuning.screens import ScreenTuning
from ntsc._tuning.transfer import TransferTuning

REASONS = {
    "good": "measured entries like it predict one another well",
    "fair": "only part of the change is likely to be caught",
    "poor": "the measured entries say little more of it than that nothing changes",
    "unknown": "too few entries were measured to tell",
}
ASSUMED = "its parts are taken to act independently, since no combination was measured"


@dataclass(frozen=True)
class Screen:
    """Nothing is fitted until it is needed."""

    effects: Effects
    features: pd.DataFrame | None
    tuning: ScreenTuning
    transfer_tuning: TransferTuning

    @cached_property
    def model(self) -> ScreenModel:
        """It adds the parts of a combination, so it sees the changes without their `_curvature`."""
        effects = self.effects
        if len(self._curvature[0]):
            effects = replace(effects, change=effects.change.copy())
            effects.change[self._curvature[0]] -= self._curvature[1]
        return ScreenModel(Grid(effects, self.tuning), self.features)

    def complete(self, wanted: pd.DataFrame, *, answers: bool = False) -> Estimate:
        """Entries of units that were measured."""
        found = self._completed(wanted)
        grid = self.model.grid
        columns = grid.treatments.get_indexer(wanted["treatment"])
        measured = found.evidence["measured"].to_numpy()
        elsewhere = (columns >= 0) & (grid.count[columns] > measured)
        n_own = (grid.entry >= 0).sum(1)[grid.units.get_indexer(pd.MultiIndex.from_frame(wanted[UNIT]))]

        # With few treatments of its own, a unit is still nearly a new one, for which the transfer is made.
        share = np.maximum(0.5 * (1 - (n_own - 1) / self.tuning.few_treatments), 0) * elsewhere * ~measured
        rows = np.flatnonzero(elsewhere if answers else share)
        if len(rows):
            new = transfer(self.effects, wanted.iloc[rows], self.transfer_tuning, answers=answers)
            found = _blended(found, new, rows, share[rows, None].astype(np.float32))
        if answers:
            self._add_answers(found, wanted)
        return replace(found, evidence=self._judged(found, wanted, answers=answers))

    def transfer(self, wanted: pd.DataFrame, *, answers: bool) -> Estimate:
        """New units under new treatments: each source is completed first, and then transferred like a measurement."""
        entries = self.effects.entries
        sources = []
        for treatment in wanted["treatment"].unique():
            related = entries["treatment"].map(
                lambda each, names=set(treatment.names): not names.isdisjoint(each.names)
            )
            units = (entries[related] if related.any() else entries).groupby(UNIT, as_index=False, observed=True)
            sources.append(units.agg({"control": "first", "size": "median"}).assign(treatment=treatment))
        table = pd.concat(sources, ignore_index=True)
        found = self._completed(table)
        noise = found.repeat_noise - self._control_noise(table)
        # Noise averages out over sources. The rest of the error is the same mistake, made in each.
        shared = np.maximum(found.error_variance - found.repeat_noise, 0.25 * found.error_variance)
        variance = noise.clip(0) * table[["size"]].to_numpy(np.float32)
        completed = replace(self.effects, entries=table, change=found.change, variance=variance, shared_noise=shared)
        result = transfer(completed, wanted, self.transfer_tuning, answers=answers)
        return replace(result, weights=result.weights @ found.weights, evidence=self._assumed(result.evidence, wanted))

    def _completed(self, wanted: pd.DataFrame) -> Estimate:
        grid = self.model.grid
        effects = self.effects
        change, error, noise = (np.zeros((len(wanted), len(grid.scale)), np.float32) for _ in range(3))
        units = grid.units.get_indexer(pd.MultiIndex.from_frame(wanted[UNIT]))
        codes, treatments = pd.factorize(wanted["treatment"])
        columns = grid.treatments.get_indexer(treatments)[codes]
        entries = np.where(columns >= 0, grid.entry[units, columns], -1)
        shares = nearest_treatments(grid, self.model.likeness, treatments)
        batches = pd.Series(codes).groupby([units, np.where(columns < 0, codes // self.tuning.block, 0)]).indices
        weights = []
        for (unit, _), rows in batches.items():
            some = wanted.iloc[rows]
            found = self._of_unit(unit, some, entries[rows])
            weights.append(shares[codes[rows]] @ entries_under(grid, unit))
            change[rows] = found.change
            error[rows] = found.error_variance
            if effects.shared_noise is not None:
                error[rows] += weights[-1] @ np.broadcast_to(effects.shared_noise, effects.change.shape)
            noise[rows] = found.row_variance / some[["size"]].to_numpy(np.float32) + self._control_noise(some)
        order = np.argsort(np.concatenate(list(batches.values())))
        return Estimate(
            change, error, noise, pd.DataFrame({"measured": entries >= 0}), sp.vstack(weights, "csr")[order]
        )

    def _of_unit(self, unit: int, wanted: pd.DataFrame, entries: np.ndarray) -> Posterior:
        treatments = pd.Index(wanted["treatment"])
        combined = [row for row in np.flatnonzero(entries < 0) if len(treatments[row].names) > 1]
        distinct = pd.Index([*treatments, *(part for row in combined for part in treatments[row].parts)]).unique()
        found = posterior(self.model, unit, distinct, self.transfer_tuning)
        at = distinct.get_indexer(treatments)
        start = start_levels(self.effects, wanted)
        change = found.change[at]
        for row in combined:
            change[row] += self._beyond_sum(start[row], found.change[distinct.get_indexer(treatments[row].parts)])
        curved = pd.Index(self._curvature[0]).get_indexer(entries)
        change[curved >= 0] += self._curvature[1][curved[curved >= 0]]
        return Posterior(self.effects.changes.bounded(start, change), found.error_variance[at], found.row_variance[at])

    @cached_property
    def _curvature(self) -> tuple[np.ndarray, np.ndarray]:
        """The measured combinations whose parts were measured too, and what independent action adds to their sum."""
        effects = self.effects
        is_combined = any(len(each.names) > 1 for each in effects.entries["treatment"].unique())
        keys = effects.entries[ENTRY].itertuples(index=False) if is_combined else ()
        row_of = {key: row for row, key in enumerate(keys)}
        curvature = {}
        for (*unit, treatment), row in row_of.items():
            parts = [row_of.get((*unit, part), -1) for part in treatment.parts] if len(treatment.names) > 1 else [-1]
            if min(parts) >= 0:
                start = start_levels(effects, effects.entries.iloc[[row]])[0]
                curvature[row] = self._beyond_sum(start, np.nan_to_num(effects.change[parts]))
        return np.array(list(curvature), int), np.reshape(list(curvature.values()), (-1, effects.change.shape[1]))

    def _beyond_sum(self, start: np.ndarray, parts: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.effects.changes.combine(start, parts) - parts.sum(0))

    def _control_noise(self, wanted: pd.DataFrame) -> np.ndarray:
        """That of control cells. Samples are paired, so that theirs is in the fitted noise."""
        controls = self.effects.controls
        if controls is None or self.effects.rows != "cells":
            return np.zeros((len(wanted), self.effects.change.shape[1]), np.float32)
        arms, codes = np.unique(wanted["control"], return_inverse=True)
        variance = moderated(controls.variance[arms], controls.size[arms], self.model.grid.row_variance[None])
        return (variance / controls.size[arms, None]).astype(np.float32)[codes]

    def _add_answers(self, found: Estimate, wanted: pd.DataFrame) -> None:
        """Where the transfer has no plain measurement behind a change, that of the entries which teach it."""
        grid = self.model.grid
        size = wanted[["size"]].to_numpy(np.float32)
        control_noise = self._control_noise(wanted)
        found.answers["fitted_variance"] = found.error_variance.copy()
        found.answers["fitted_cell_variance"] = found.repeat_noise * size
        found.answers["control_variance"] = control_noise * size
        noise = np.nan_to_num(found.weights.power(2).multiply(1 / grid.size) @ self.effects.variance)
        noise += np.square(found.weights @ np.ones((len(grid.size), 1))) * control_noise
        for name, own in {"measured_change": found.weights @ grid.change, "measured_variance": noise}.items():
            given = found.answers.get(name, own)
            found.answers[name] = np.where(np.isnan(given), own, given).astype(np.float32)

    def _judged(self, found: Estimate, wanted: pd.DataFrame, *, answers: bool) -> pd.DataFrame:
        """With the columns of the transfer's evidence, so that they do not depend on the route."""
        grid = self.model.grid
        measured = found.evidence["measured"].to_numpy()
        compared = grid.is_shared[grid.treatment].sum() if len(grid.units) > 1 else len(grid.size)
        tested = (compared >= self.transfer_tuning.fewest_groups) | measured & np.isfinite(grid.row_variance).any()
        error = expected_error(found.change, found.error_variance, found.repeat_noise)
        evidence = found.evidence.assign(
            expected_error=np.where(tested, error, np.nan), n_sources=found.weights.getnnz(1)
        )
        lacking = NO_FACTS | dict.fromkeys(SKILLS if answers else [], np.nan)
        evidence = evidence.assign(**{name: value for name, value in lacking.items() if name not in evidence})
        evidence = judge(evidence, self.transfer_tuning)
        by_error = judge(evidence[["expected_error"]], self.transfer_tuning)["reason"] == evidence["reason"]
        evidence["reason"] = evidence["reason"].mask(by_error, evidence["verdict"].map(REASONS))
        return self._assumed(evidence, wanted)

    def _assumed(self, evidence: pd.DataFrame, wanted: pd.DataFrame) -> pd.DataFrame:
        """What rests on an assumption that the data never tested is not good."""
        combined = np.array([len(each.names) > 1 for each in wanted["treatment"]])
        untested = combined & (evidence["verdict"] == "good") & (not self.model.grid.has_combinations)
        evidence.loc[untested, ["verdict", "reason"]] = ["fair", ASSUMED]
        return evidence


def _blended(found: Estimate, new: Estimate, rows: np.ndarray, share: np.ndarray) -> Estimate:
    """`found`, with the `share` of the transfer `new` in its `rows`, and with that one's answers and skills."""
    # The surer of the two counts more.
    own, other = (each.sum(1, keepdims=True) + TINY for each in (found.error_variance[rows], new.error_variance))
    share = share * np.sqrt(2 * own / (own + other))
    for name in ("change", "error_variance", "repeat_noise"):
        getattr(found, name)[rows] += share * (getattr(new, name) - getattr(found, name)[rows])
    for name, table in new.answers.items():
        found.answers[name] = np.full_like(found.change, np.nan)
        found.answers[name][rows] = table
    facts = new.evidence.drop(
        columns=["measured", "noise_share", "left_out_error", "expected_error", "verdict", "reason"]
    ).set_axis(rows)
    facts.loc[share[:, 0] == 0, ["novelty", "looks_treated"]] = [np.nan, False]
    evidence = found.evidence.join(facts)
    evidence["looks_treated"] = evidence["looks_treated"].eq(True)
    picked = sp.csr_matrix((np.ones(len(rows)), (rows, np.arange(len(rows)))), (len(evidence), len(rows)))
    weights = found.weights + picked @ sp.diags(share[:, 0]) @ (new.weights - found.weights[rows])
    return replace(found, evidence=evidence, weights=weights.maximum(0).tocsr())
