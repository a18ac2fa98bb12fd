"""What a model remembers of its training data's genes and scale, and how new data is lined up with that."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ntsc._errors import listed
from ntsc._settings import warn
from ntsc.core.cells import Matrix, with_values
from ntsc.data.reader import Conversion, in_name_order
from ntsc.data.scale import Scale, stored_values

MOST_MISSING = 0.1
"""The share of the modelled genes that new data may lack."""
TOTAL_TOLERANCE = 1.1
SPREAD_TOLERANCE, NEGATIVE_TOLERANCE = 3.0, 0.25


@dataclass(frozen=True)
class Reference:
    genes: np.ndarray
    """The names of all genes of the training data, in its order."""
    columns: np.ndarray
    """The modelled ones, in the order of their names."""
    scale: Scale
    library: np.ndarray
    """Each gene's mean before the logarithm. Zeros for continuous data."""
    total_range: tuple[float, float]
    """The lowest and highest totals of cells, as multiples of the mean total."""
    spread: float
    negative_share: float

    @classmethod
    def of(cls, probe: Matrix, genes: np.ndarray, modelled: np.ndarray, scale: Scale) -> "Reference":
        columns = in_name_order(genes, modelled)
        library, total_range = np.zeros(len(genes), dtype=np.float32), (1.0, 1.0)
        if scale.kind != "continuous":
            linear = _linear(probe, scale)
            library, totals = np.asarray(linear.mean(0), dtype=np.float32).ravel(), _totals(linear)
            low, high = np.quantile(totals / totals.mean(), [0.01, 0.99])
            total_range = float(low), float(high)
        return cls(genes, columns, scale, library, total_range, *_level(probe, columns))

    def conversion(self, name: str) -> Conversion:
        """For the training data itself."""
        return Conversion(name, self.genes, self.columns, self.scale)

    def locate(self, genes: np.ndarray) -> np.ndarray:
        """Where each of the training genes is among `genes`, or -1. Refuses data that lacks too many."""
        positions = _numbered(genes).get_indexer(_numbered(self.genes))
        missing = self.genes[self.columns][positions[self.columns] < 0]
        if len(missing) > MOST_MISSING * len(self.columns):
            cause = (
                f"The genes seem to follow another naming scheme: the model has {listed(missing[:3])}, and the data"
                f" {listed(genes[:3])}. Set var_names to the model's kind of names."
                if len(missing) > 0.9 * len(self.columns)
                else f"At most {MOST_MISSING:.0%} may be missing. Give the data before its genes were filtered, or fit"
                " the model on the genes that both have."
            )
            raise ValueError(
                f"{len(missing)} of the model's {len(self.columns)} genes are missing from the data. {cause}"
            )
        if len(missing):
            warn(f"{len(missing)} of the model's genes are missing, and so are left out: {listed(missing, 10)}.")
        return positions

    def expected_kind(self, probe: Matrix, modelled: np.ndarray) -> str:
        """The scale to read new data on. The rule for ``"auto"`` would undo a choice that was made in training."""
        values = stored_values(probe, modelled)
        fractions = (values != np.rint(values)).any()
        if self.scale.kind == "counts" or Scale(self.scale.kind, nonnegative=False).contradicted_by(values).any():
            return "auto" if fractions else "counts"
        if self.scale.kind == "continuous":
            return "continuous"
        return "log1p" if fractions and (values >= 0).all() else "auto"

    def conversion_for(
        self, probe: Matrix, genes: np.ndarray, positions: np.ndarray, found: Scale, name: str, *, vouched: bool
    ) -> Conversion:
        """For new data on the scale `found`. `vouched` says that the user named that scale, which is then trusted."""
        columns = positions[self.columns][positions[self.columns] >= 0]
        cure = "Prepare it as the training data was prepared, or choose another layer=."
        if self.scale.kind == "continuous" or found.kind == "continuous":
            self._check_continuous(probe, columns, found, f"{name} is not on the model's scale", cure, vouched=vouched)
            nonnegative = found.nonnegative and self.scale.nonnegative
            return Conversion(name, genes, columns, Scale("continuous", nonnegative=nonnegative))

        counted = np.isin(np.arange(len(genes)), positions)
        total = float(self.library[positions >= 0].sum(dtype=np.float64))
        scale, (low, high) = replace(found, molecules=self.scale.molecules, total=None), self.total_range
        if found.kind == "log1p":
            ratio = float(np.median(_totals(_linear(probe, scale)[:, counted]))) / max(total, 1e-30)
            if low / TOTAL_TOLERANCE <= ratio <= high * TOTAL_TOLERANCE or (vouched and high > 1.02 * low):
                return Conversion(name, genes, columns, scale)
        # Only a normalisation to equal totals can be repeated, and only on whole molecules.
        if high > 1.02 * low or not found.whole:
            holds = "counts" if found.kind == "counts" else f"log values whose totals are {ratio:.2g} times the model's"
            raise ValueError(
                f"{name} is not on the model's scale: it holds {holds}, and cannot be converted. {cure} If it was"
                " prepared in the same way, say so with scale='log1p'."
            )
        if self.scale.total is not None and (positions >= 0).all():
            total = self.scale.total
        return Conversion(name, genes, columns, replace(scale, total=total), None if counted.all() else counted)

    def _check_continuous(
        self, probe: Matrix, columns: np.ndarray, found: Scale, problem: str, cure: str, *, vouched: bool
    ) -> None:
        if found.kind != self.scale.kind:
            raise ValueError(f"{problem}: it is {found.kind!r}, and the model's is {self.scale.kind!r}. {cure}")
        spread, negative_share = _level(probe, columns)
        alike = self.spread / SPREAD_TOLERANCE <= spread <= self.spread * SPREAD_TOLERANCE
        if not vouched and not (alike and abs(negative_share - self.negative_share) <= NEGATIVE_TOLERANCE):
            raise ValueError(
                f"{problem}: its values have a spread of {spread:.2g} and are {negative_share:.0%} negative, against"
                f" {self.spread:.2g} and {self.negative_share:.0%} in training. {cure} If it was prepared in the same"
                " way, say so with scale='continuous'."
            )


def _linear(probe: Matrix, scale: Scale) -> Matrix:
    """The probe's cells that are not empty, normalised and without the logarithm."""
    probe = probe[np.diff(probe.indptr) > 0] if probe.nnz else probe
    x = replace(scale, molecules=True).to_working(probe, np.zeros(probe.shape[0]), None)[0].x
    return with_values(x, np.expm1(np.nan_to_num(x.data).clip(0, 50).astype(np.float64)))


def _totals(linear: Matrix) -> np.ndarray:
    return np.asarray(linear.sum(1)).ravel() + 1e-30


def _level(probe: Matrix, columns: np.ndarray) -> tuple[float, float]:
    """The standard deviation of all modelled values, and the share of them that is negative."""
    values, count = probe[:, columns].data.astype(np.float64), probe.shape[0] * len(columns)
    return float(np.sqrt(max(values @ values / count - (values.sum() / count) ** 2, 0))), float(
        (values < 0).sum() / count
    )


def _numbered(genes: np.ndarray) -> pd.MultiIndex:
    """Repeats of a name are matched in their order."""
    return pd.MultiIndex.from_arrays([genes, pd.Series(genes).groupby(genes).cumcount()])
