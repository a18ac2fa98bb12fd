"""Completing a screen: the one way through, stopped after the estimate."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ntsc._design.arms import UNIT, matching_controls
from ntsc._effects.errors import HALF_WIDTH
from ntsc._effects.estimate import estimate
from ntsc._effects.measure import HIDDEN_DEPTH, Measurement, at_own_depth, measure, pairs_of
from ntsc._effects.screens.abundance import abundance_effects, as_shares
from ntsc._effects.screens.grid import averaging, pool_samples, reliability, with_pooled_controls
from ntsc._effects.screens.planning import error_factors
from ntsc._effects.tables import ENTRY, Effects, Estimate
from ntsc._modalities.modality import Finding
from ntsc._reading.inputs import Inputs
from ntsc._tuning.method import Tuning


@dataclass(frozen=True)
class Completed:
    """One feature set's entries by features, on the input's scale."""

    change: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    evidence: pd.DataFrame
    error_factors: np.ndarray | None
    findings: list[Finding]


@dataclass(frozen=True)
class ScreenRun:
    inputs: Inputs
    learned: np.ndarray
    """The arms that were read."""
    entries: pd.DataFrame
    """Those wanted."""
    rows: str
    features: pd.DataFrame | None
    tuning: Tuning

    def complete(self, part: int) -> Completed:
        """Only the first feature set gets error factors, as only its verdict is kept."""
        modality = self.inputs.reader.feature_sets[part].modality
        statistics = self.inputs.summaries[part].statistics
        measured = measure(self._pairs, statistics, modality, self.rows, self.tuning.measuring, self._control_arms)
        effects, wanted = self._posed(measured.effects)
        found = self._estimate(effects, wanted)
        factors = None
        if part == 0:
            sums = (found.error_variance.sum(1), found.repeat_noise.sum(1))
            factors = error_factors(effects, wanted, *sums, self.features, self.tuning.screens)

        # The estimate's arrays are reused, since a large screen has no room for more.
        change = found.change
        margin = np.add(found.error_variance, found.repeat_noise, out=found.error_variance)
        np.sqrt(margin, out=margin)
        if measured.depth is not None:
            self._to_own_depth(change, margin, measured, part)
        change[:, np.isnan(np.fmax.reduce(effects.change))] = np.nan
        change *= modality.change_unit
        margin *= modality.change_unit * HALF_WIDTH
        lower = np.subtract(change, margin, out=found.repeat_noise)
        upper = np.add(change, margin, out=margin)

        evidence = found.evidence[["measured", "expected_error", "verdict", "reason"]].copy()
        evidence.insert(1, "n_rows", self._n_rows)
        if HIDDEN_DEPTH in dict(measured.findings):
            evidence.loc[evidence["verdict"] == "good", ["verdict", "reason"]] = ["fair", "the arms differ in depth"]
        return Completed(change, lower, upper, evidence, factors, measured.findings)

    def abundance(self) -> pd.DataFrame:
        """The log2 fold change of each population's share of cells, with its interval. No columns where it has none."""
        controls = self._arms.loc[self._control_arms].reset_index(drop=True)
        effects = abundance_effects(self.inputs.design.arms, controls) if self.rows == "cells" else None
        if effects is None:
            return self.entries[[]]
        names = {name for each in effects.entries["treatment"] for name in each.names}
        known = [self.features is not None or names.issuperset(each.names) for each in self.entries["treatment"]]
        if not any(known):
            return self.entries[[]]

        # A share depends on all populations, whether or not they were asked for.
        units = pd.concat([controls[UNIT], controls[UNIT].assign(sample="")]).drop_duplicates()
        asked = self.entries.loc[known, ["sample", "treatment", "dose", "time"]].drop_duplicates(
            ["sample", "treatment"]
        )
        everyone = asked.merge(units, on="sample")
        effects, wanted = replace(self, entries=everyone)._posed(effects)
        shares = as_shares(self._estimate(effects, wanted), effects, wanted)
        return self.entries[ENTRY].merge(shares, how="left").drop(columns=ENTRY)

    @cached_property
    def _arms(self) -> pd.DataFrame:
        return self.inputs.design.arms[self.learned].reset_index(drop=True)

    @cached_property
    def _pairs(self) -> pd.DataFrame:
        return pairs_of(self._arms, self.rows)

    @cached_property
    def _control_arms(self) -> np.ndarray:
        return np.flatnonzero(self._arms["is_control"])

    @cached_property
    def _controls(self) -> tuple[np.ndarray, pd.DataFrame]:
        """Each entry's kind of controls; and for each ``kind`` the rows of ``control``, one for each sample."""
        controls = self._arms.loc[self._control_arms].reset_index(drop=True)
        kinds = self.entries.groupby([*UNIT, "dose", "time"], sort=False).ngroup().to_numpy()
        table = self.entries.assign(kind=kinds).drop_duplicates("kind").rename(columns={"sample": "asked"})
        table = table.merge(controls[["population", "sample"]].drop_duplicates(), on="population")
        table = table[(table["asked"] == "") | (table["asked"] == table["sample"])]
        table["control"] = matching_controls(table, controls)
        return kinds, table.assign(size=controls["n_cells"].to_numpy()[table["control"]])

    @cached_property
    def _n_rows(self) -> np.ndarray:
        """The cells or samples that measured each entry."""
        apart = self._pairs[self._pairs["sample"] != ""]
        counts = pd.concat([self._pairs.assign(sample=""), apart]).groupby(ENTRY)["n_cells"].sum()
        return self.entries.join(counts, on=ENTRY)["n_cells"].fillna(0).to_numpy(int)

    def _posed(self, effects: Effects) -> tuple[Effects, pd.DataFrame]:
        """The effects on the level that is wanted, with the wanted entries' controls; and those entries."""
        wanted = self.entries[ENTRY].assign(control=-1)
        if effects.controls is not None:
            kinds, table = self._controls
            mix = averaging(table["kind"].to_numpy(), reliability(table["size"].to_numpy()))
            wanted["control"] = len(effects.controls.size) + kinds
            effects = replace(
                effects, controls=with_pooled_controls(effects.controls, mix, table["control"].to_numpy())
            )
        level = effects
        if (wanted["sample"] == "").all() and (effects.entries["sample"] != "").any():
            level = pool_samples(effects)[0]
        # A repeat is as large as the entry was, or else as the population's others were.
        sizes = level.entries.set_index(ENTRY)["size"]
        usual = wanted["population"].map(sizes.groupby("population").median()).fillna(sizes.median())
        return level, wanted.assign(size=wanted.join(sizes, on=ENTRY)["size"].fillna(usual))

    def _estimate(self, effects: Effects, wanted: pd.DataFrame) -> Estimate:
        tuning = self.tuning
        return estimate(
            effects, wanted, features=self.features, transfer_tuning=tuning.transfer, screen_tuning=tuning.screens
        )

    def _to_own_depth(self, change: np.ndarray, margin: np.ndarray, measured: Measurement, part: int) -> None:
        kinds, table = self._controls
        largest = table.sort_values("size").groupby("kind")["control"].last().to_numpy()
        arms = measured.control_arms[largest[kinds]]
        modality = self.inputs.reader.feature_sets[part].modality
        for rows in np.array_split(np.arange(len(arms)), change.size // 2**20 + 1):
            own = self.inputs.summaries[part].statistics[arms[rows]]
            change[rows], gain = at_own_depth(change[rows], own, measured.depth, modality, self.tuning.measuring)
            margin[rows] *= gain
