"""Counts of molecules, raw or log-normalised. The working scale is the natural ``log1p`` of normalised counts."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ntsc._cells import Cells, Matrix, per_entry, reduce_rows, to_csr, with_values
from ntsc._logarithms import expm1, log1p
from ntsc._modalities import signs
from ntsc._modalities.changes import ChangeRules, ExpressionChanges
from ntsc._modalities.editing import Editing, MoleculeEditing
from ntsc._modalities.modality import Finding, Modality, off_scale, rescaled
from ntsc._modalities.sampling import LOG_RATES, GeneRates, interpolate_rows, level_factors, moment_curves
from ntsc._modalities.statistics import ArmStatistics
from ntsc._tuning.measuring import MeasuringTuning

SAME_TOTAL = 1e-3
ALIKE_TOTALS = 1.1


@dataclass(frozen=True)
class Molecules(Modality):
    total: float
    """A typical cell's total on the working scale, without the logarithm."""
    normalises: bool
    """Whether each cell is brought to that total. Log data is not, if it was normalised on other genes too."""
    whole: bool
    """Whether each cell's smallest value is one molecule."""
    total_range: tuple[float, float] = (1.0, 1.0)
    """The lowest and highest totals of cells, as multiples of `total`."""
    base: float = math.e
    given_total: float | None = None
    """The total of log data that was brought to a model's. Results are reported at this one."""
    shares: np.ndarray | None = field(default=None, compare=False)
    """Each feature's share of the total."""
    counted: np.ndarray | None = field(default=None, compare=False)
    """The features that make up a cell's total, if not all."""

    @classmethod
    def of_counts(cls, probe: Matrix) -> Molecules:
        whole = not signs.fractions_in(probe).any()
        return cls("counts", _typical_total(probe, probe.data), True, whole)._with_shares(probe)

    @classmethod
    def of_logs(cls, probe: Matrix, base: float, *, normalise: bool = False) -> Molecules:
        linear = signs.linear_values(probe, base)
        whole = signs.shows_molecules(probe, linear)
        plain_logarithms = whole and bool(np.allclose(linear, np.rint(linear), rtol=1e-4))
        normalises = normalise or plain_logarithms or signs.has_fixed_totals(probe, linear)
        return cls("log1p", _typical_total(probe, linear), normalises, whole, base=base)._with_shares(probe)

    def _with_shares(self, probe: Matrix) -> Molecules:
        x = self.to_working(probe, np.zeros(probe.shape[0]))[0].x
        linear = signs.linear_values(x, math.e)
        sums = np.bincount(x.indices, linear, x.shape[1]) + 1e-30
        low, high = np.quantile(np.append(signs.row_totals(x, linear) / self.total, 1), [0.01, 0.99])
        return replace(self, total_range=(float(low), float(high)), shares=(sums / sums.sum()).astype(np.float32))

    @property
    def changes(self) -> ChangeRules:
        return ExpressionChanges()

    @property
    def editing(self) -> Editing:
        return MoleculeEditing(self.total * self.total_range[1])

    @property
    def has_totals(self) -> bool:
        return True

    @property
    def change_unit(self) -> float:
        return float(1 / np.log(self.base))

    @property
    def normalised_total(self) -> float | None:
        return self.total if self.normalises else None

    @property
    def hides_depth(self) -> bool:
        return self.kind == "log1p" and not self.whole

    def contradicted_by(self, block: Matrix) -> np.ndarray:
        x = to_csr(block)
        wrong = reduce_rows(np.minimum, x, x.data, np.float32) < 0
        if self.kind == "counts" and self.whole:
            return wrong | (signs.fractions_in(x) > 0)
        if self.kind == "counts":
            return wrong
        raw = (signs.fractions_in(x) == 0) & (np.diff(x.indptr) >= signs.TELLING_VALUES)
        return wrong | raw | (reduce_rows(np.maximum, x, x.data, np.float32) > signs.LARGEST_LOG)

    def to_working(self, block: Matrix, keys: np.ndarray) -> tuple[Cells, np.ndarray]:
        x = to_csr(block)
        if x.data.min(initial=0) < 0:  # Only in cells that are merely compared with.
            x = x.maximum(0)
        if self.kind == "log1p":
            x = with_values(x, x.data.clip(max=signs.LARGEST_LOG) * np.float32(np.log(self.base)))
        factor = np.ones(len(keys), dtype=np.float32)
        if self.normalises:
            linear = x.data if self.kind == "counts" else expm1(x.data)
            totals = reduce_rows(np.add, x, linear if self.counted is None else linear * self.counted[x.indices])
            factor = np.divide(self.total, totals, out=np.ones_like(totals), where=totals > 0).astype(np.float32)
            if self.kind == "log1p":
                factor[np.abs(factor - 1) < SAME_TOTAL] = 1
            x = self._scaled(x, linear, factor)
        unit = factor * (np.diff(x.indptr) > 0) if self.kind == "counts" else np.expm1(self._one_molecule(x))
        return Cells(x, unit, keys), factor

    def from_working(self, x: Matrix, factor: np.ndarray, *, rounded: bool) -> Matrix:
        x = to_csr(x)
        linear = expm1(x.data.clip(max=signs.LARGEST_LOG))
        if self.kind == "log1p":
            return with_values(x, self._scaled(x, linear, 1 / factor).data * np.float32(self.change_unit))
        counts = linear / per_entry(x, factor)
        return with_values(x, np.rint(counts) if rounded and self.whole else counts)

    def _scaled(self, x: Matrix, linear: np.ndarray, factor: np.ndarray) -> Matrix:
        """Logarithms whose factor is 1 stay exactly as they are."""
        if self.kind == "log1p" and (factor == 1).all():
            return x
        factors = per_entry(x, factor)
        values = log1p(linear * factors)
        return with_values(x, np.where(factors == 1, x.data, values) if self.kind == "log1p" else values)

    def _one_molecule(self, x: Matrix) -> np.ndarray:
        if self.whole:
            return reduce_rows(np.minimum, x, x.data, np.float32)
        # Corrected values scatter about their molecules, so take the mean of the lower ones.
        means = reduce_rows(np.add, x, x.data) / np.maximum(np.diff(x.indptr), 1)
        lower = x.data <= per_entry(x, means * (1 + 1e-6))
        return (reduce_rows(np.add, x, x.data * lower) / np.maximum(reduce_rows(np.add, x, lower), 1)).astype("f")

    def counting(self, measured: np.ndarray) -> Molecules:
        if not self.normalises or self.shares is None:
            return self
        # Every other gene then keeps the level that it has in the cells that measured everything.
        return replace(self, counted=measured, total=self.total * float(self.shares[measured].sum(dtype=float)))

    def depth_and_total(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(divide="ignore"):
            depth = np.log(np.diff(cells.x.indptr)) if self.hides_depth else -np.log(cells.unit)
        totals = np.zeros(len(cells)) if self.normalises else reduce_rows(np.add, cells.x, expm1(cells.x.data))
        return np.where(cells.unit > 0, depth, np.nan), totals

    def content(self, cells: Cells) -> np.ndarray:
        return with_values(cells.x, _molecule_counts(cells)).toarray()

    def total_folds(self, before: ArmStatistics, after: ArmStatistics, tuning: MeasuringTuning) -> np.ndarray:
        folds = np.log((after.total + 1e-30) / (before.total + 1e-30))
        for pair in np.flatnonzero(np.abs(folds) > np.log(tuning.unequal_totals)):
            # A response moves the total through a few genes, and another normalisation moves them all.
            first, second = (self._linear_means(arms[[pair]], tuning)[0] for arms in (before, after))
            common = np.sqrt(first * second) >= np.quantile(np.sqrt(first * second), 0.75)
            typical = np.median(np.log((second[common] + 1e-12) / (first[common] + 1e-12)))
            folds[pair] = np.median([0, typical, folds[pair]])
        return folds * (np.abs(folds) > np.log(tuning.unequal_totals))

    def with_totals_divided(self, cells: Cells, log_folds: np.ndarray) -> Cells:
        factor = np.exp(-log_folds).astype(np.float32)
        return Cells(self._scaled(cells.x, expm1(cells.x.data), factor), cells.unit * factor, cells.key)

    def renormalised(self, factor: np.ndarray) -> np.ndarray:
        return (np.abs(np.log(factor)) > np.log(ALIKE_TOTALS)) & (self.kind == "log1p")

    def _linear_means(self, arms: ArmStatistics, tuning: MeasuringTuning) -> np.ndarray:
        return arms.mean * GeneRates(self._with_units(arms), tuning.dispersion).linear_factors()

    def _with_units(self, arms: ArmStatistics) -> ArmStatistics:
        """Where depth is hidden, a molecule is taken to be worth as much as a detected gene on average."""
        return replace(arms, depth=arms.depth - np.log(self.total)) if self.hides_depth else arms

    def equalised(
        self, before: ArmStatistics, after: ArmStatistics, tuning: MeasuringTuning
    ) -> tuple[ArmStatistics, ArmStatistics]:
        if self.hides_depth:
            return before, after
        # Losing molecules can be worked out more exactly than gaining them, so the deeper arm gives way.
        deeper = after.log_depth > before.log_depth
        depth = np.where(deeper[:, None], before.depth, after.depth)
        moved = []
        for arms, rows in ((before, ~deeper), (after, deeper)):
            factors = np.ones_like(arms.mean)
            factors[rows] = GeneRates(arms[rows], tuning.dispersion).factors(depth[rows])
            moved.append(rescaled(arms, factors, depth))
        return moved[0], moved[1]

    def at_depth(self, arms: ArmStatistics, depth: np.ndarray, tuning: MeasuringTuning) -> ArmStatistics:
        if self.hides_depth:
            return arms
        return rescaled(arms, level_factors(arms.mean, arms.depth, depth, tuning.dispersion), depth)

    def as_given(self, mean: np.ndarray, arms: ArmStatistics, tuning: MeasuringTuning) -> np.ndarray:
        if self.given_total is None:
            return mean * self.change_unit
        depth = np.average(self._with_units(arms).depth, axis=0, weights=arms.size)[None]
        log_fold = np.log(self.given_total / self.total)
        rates = np.interp(mean, moment_curves(depth, tuning.dispersion)[0], LOG_RATES)
        given = np.interp(rates + log_fold, LOG_RATES, moment_curves(depth - log_fold, tuning.dispersion)[0])
        return np.where(mean == 0, 0, given) * self.change_unit

    def thinned(self, cells: Cells, kept: np.ndarray, rng: np.random.Generator) -> Cells:
        if self.hides_depth:
            return cells
        x = cells.x
        linear = expm1(x.data)
        counts = _molecule_counts(cells)
        left = linear * rng.binomial(counts.astype(np.int64), per_entry(x, kept)) / counts
        gain = reduce_rows(np.add, x, linear) / reduce_rows(np.add, x, left).clip(min=1e-30)
        x = with_values(x, log1p(left * per_entry(x, gain)).astype(np.float32)).copy()
        x.eliminate_zeros()
        return Cells(x, (cells.unit * gain * (np.diff(x.indptr) > 0)).astype(np.float32), cells.key)

    def as_samples(self, arms: ArmStatistics, other: Modality, tuning: MeasuringTuning) -> ArmStatistics | None:
        if not isinstance(other, Molecules):
            return None
        mean = np.log1p(self._linear_means(arms, tuning) * (other.total / self.total))
        return ArmStatistics(np.ones_like(arms.size), mean, np.full_like(mean, np.nan), arms.depth, arms.total)

    def change_from_folds(self, arms: ArmStatistics, log_folds: np.ndarray, tuning: MeasuringTuning) -> np.ndarray:
        depth = self._with_units(arms).depth
        curves = moment_curves(depth, tuning.dispersion)
        # A gene that no cell shows may still have half a molecule among them.
        level = np.maximum(arms.mean, 0.5 * np.log1p(np.exp(-depth)).mean(1, keepdims=True) / arms.size[:, None])
        rates = interpolate_rows(level, curves, LOG_RATES)
        change = interpolate_rows(rates + log_folds, LOG_RATES, curves) - interpolate_rows(rates, LOG_RATES, curves)
        return np.maximum(change, -arms.mean)

    def for_new_data(self, probe: Matrix, present: np.ndarray, trained: ArmStatistics, scale: str) -> Molecules:
        assert self.shares is not None
        if probe.data.min(initial=0) < 0 or scale in ("continuous", "binary"):
            raise off_scale(f"it is 'continuous', and not {self.kind!r}")
        base = signs.log_base(probe, None)
        if scale == "counts" or (scale == "auto" and base is None and not signs.looks_logged(probe)):
            found = Molecules.of_counts(probe)
        else:
            found = Molecules.of_logs(probe, base or (self.base if self.kind == "log1p" else math.e))
        counted = np.ones(len(present), dtype=bool) if self.counted is None else self.counted
        total = self.total * float(
            self.shares[present & counted].sum(dtype=float) / self.shares[counted].sum(dtype=float)
        )
        low, high = self.total_range
        alike = found.kind == "log1p" and low / ALIKE_TOTALS <= found.total / total <= high * ALIKE_TOTALS
        if not (alike or found.kind == "counts" or base is not None or scale != "auto"):
            raise off_scale(f"its totals are {found.total / total:.2g} times the model's", vouch="log1p")
        as_given = alike and not found.normalises and not (self.normalises and found.whole and present.all())
        kept = None if self.counted is None else counted[present]
        found = replace(found, given_total=found.total if found.kind == "log1p" and not as_given else None)
        return replace(found, total=total, normalises=not as_given, total_range=self.total_range, counted=kept)

    def findings(self) -> list[Finding]:
        found = []
        if self.kind == "counts" and not self.whole:
            found.append(Finding("fractional counts", "The counts are not whole, and were modelled as counts."))
        if self.kind == "log1p" and not np.isclose(self.base, math.e):
            found.append(Finding("log base", f"The logarithms have the base {self.base:.3g}, and so have the changes."))
        return found


def _typical_total(probe: Matrix, linear: np.ndarray) -> float:
    totals = signs.row_totals(probe, linear)
    return float(np.float32(np.median(totals))) if len(totals) else 1.0


def _molecule_counts(cells: Cells) -> np.ndarray:
    """The whole number of molecules, at least one, behind each stored value."""
    return np.maximum(np.rint(expm1(cells.x.data) / per_entry(cells.x, cells.unit)), 1)
