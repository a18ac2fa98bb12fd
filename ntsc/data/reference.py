"""What a model remembers of its training data's genes and scale, and how new data is lined up with that."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ntsc._cells import Matrix, with_values
from ntsc._errors import listed
from ntsc._settings import warn
from ntsc.core.arms import MIN_CELLS
from ntsc.data.reader import Conversion, in_name_order
from ntsc.data.scale import Scale, stored_values

MOST_MISSING = 0.1
"""The share of the modelled genes that new data may lack."""
TOTAL_TOLERANCE = 1.1
SPREAD_TOLERANCE, NEGATIVE_TOLERANCE = 3.0, 0.25
CURE = "Prepare it as the training data was prepared, or choose another layer=."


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

    @classmethod
    def of(cls, probe: Matrix, genes: np.ndarray, modelled: np.ndarray, scale: Scale) -> "Reference":
        columns = in_name_order(genes, modelled)
        library, total_range = np.zeros(len(genes), dtype=np.float32), (1.0, 1.0)
        if scale.kind != "continuous":
            linear = _linear(probe, scale)
            library, totals = np.asarray(linear.mean(0), dtype=np.float32).ravel(), _totals(linear)
            low, high = np.quantile(totals / totals.mean(), [0.01, 0.99])
            total_range = float(low), float(high)
        return cls(genes, columns, scale, library, total_range)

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
        if found.kind != self.scale.kind and "continuous" in (found.kind, self.scale.kind):
            raise ValueError(
                f"{name} is not on the model's scale: it is {found.kind!r}, and not {self.scale.kind!r}. {CURE}"
            )
        if found.kind == "continuous":
            nonnegative = found.nonnegative and self.scale.nonnegative
            return Conversion(name, genes, columns, Scale("continuous", nonnegative=nonnegative))

        counted = np.isin(np.arange(len(genes)), positions)
        total = float(self.library[positions >= 0].sum(dtype=np.float64))
        scale, (low, high) = replace(found, molecules=self.scale.molecules, total=None), self.total_range
        holds = "counts"
        if found.kind == "log1p":
            totals = _totals(_linear(probe, scale)[:, counted])
            ratio = float(np.median(totals)) / max(total, 1e-30)
            alike = low / TOTAL_TOLERANCE <= ratio <= high * TOTAL_TOLERANCE
            holds = f"log values whose totals are {ratio:.2g} times the model's"
            # Normalised and plain logarithms can have the same typical total, but not the same spread of totals.
            spread = totals.max() / totals.min()
            if alike and len(totals) >= MIN_CELLS and spread < 1.001 and high > TOTAL_TOLERANCE * low:
                alike, holds = False, "cells that were normalised to equal totals, unlike the training data"
            elif found.whole and (positions >= 0).all() and spread > TOTAL_TOLERANCE and high <= 1.02 * low:
                alike = False
            if alike or (vouched and high > 1.02 * low):
                return Conversion(name, genes, columns, scale)
        # Only a normalisation to equal totals can be repeated, and only on whole molecules.
        if high > 1.02 * low or not found.whole:
            raise ValueError(
                f"{name} is not on the model's scale: it holds {holds}, and cannot be converted. {CURE} If it was"
                " prepared in the same way, say so with scale='log1p'."
            )
        if self.scale.total is not None and (positions >= 0).all():
            total = self.scale.total
        return Conversion(name, genes, columns, replace(scale, total=total), None if counted.all() else counted)


def check_like_training(values: np.ndarray, profiles: np.ndarray, name: str) -> None:
    """Refuse continuous `values`, cells by genes, that resemble none of the training arms' quantile `profiles`."""

    def standardised(x: np.ndarray, tolerance: float) -> bool:
        return bool(np.median(np.abs(x.mean(0))) < tolerance and np.median(np.abs(x.std(0) - 1)) < tolerance)

    pooled = profiles.reshape(-1, profiles.shape[-1])
    spreads, negative = np.append(profiles.std((1, 2)), pooled.std()), (profiles < 0).mean((1, 2))
    if not spreads.min() / SPREAD_TOLERANCE <= values.std() <= spreads.max() * SPREAD_TOLERANCE:
        problem = f"its values have a spread of {values.std():.2g}, against {pooled.std():.2g} in training"
    elif np.abs(negative - (values < 0).mean()).min() > max(NEGATIVE_TOLERANCE, values.shape[1] ** -0.5):
        problem = f"{(values < 0).mean():.0%} of its values are negative, against {negative.mean():.0%} in training"
    elif standardised(values, 0.1) and not standardised(pooled, 0.25):
        problem = "it is scaled to mean 0 and variance 1, and the training data was not"
    else:
        return
    raise ValueError(
        f"{name} is not on the model's scale: {problem}. {CURE} If it was prepared in the same way, say so with"
        " scale='continuous'."
    )


def _linear(probe: Matrix, scale: Scale) -> Matrix:
    """The probe's cells that are not empty, normalised and without the logarithm."""
    probe = probe[np.diff(probe.indptr) > 0] if probe.nnz else probe
    x = replace(scale, molecules=True).to_working(probe, np.zeros(probe.shape[0]), None)[0].x
    return with_values(x, np.expm1(np.nan_to_num(x.data).clip(0, 50).astype(np.float64)))


def _totals(linear: Matrix) -> np.ndarray:
    return np.asarray(linear.sum(1)).ravel() + 1e-30


def _numbered(genes: np.ndarray) -> pd.MultiIndex:
    """Repeats of a name are matched in their order."""
    return pd.MultiIndex.from_arrays([genes, pd.Series(genes).groupby(genes).cumcount()])
