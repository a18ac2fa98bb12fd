"""How alike treatments are by what is known of them beforehand: names, doses, times, parts and features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit

from ntsc._design.treatment import Treatment
from ntsc._effects.span import Span

HALF_DOSES = np.linspace(0, 1, 24)
"""Where a response may be half-way, between a little below the lowest dose and a little above the highest."""


@dataclass(frozen=True)
class TreatmentLikeness:
    """Covariances between any treatments, on the axes that the measured ones span."""

    span: Span
    strength: pd.Series
    """The relative size of the response to each name."""
    features: pd.DataFrame | None
    """From `comparable`."""
    loading: float = 1.0
    """How much of each part shows in a pair."""

    @classmethod
    def of(cls, measured: Sequence[Treatment], energy: np.ndarray, features: pd.DataFrame | None) -> TreatmentLikeness:
        """`energy` is the mean squared change under each of the `measured` treatments."""
        rows = [
            (name, len(each.names), value) for each, value in zip(measured, energy, strict=True) for name in each.names
        ]
        table = pd.DataFrame(rows, columns=["name", "parts", "energy"])
        table = table[table["parts"] == table.groupby("name")["parts"].transform("min")]
        peak = (table["energy"] / table["parts"]).groupby(table["name"]).mean()
        strength = np.sqrt(0.03 + 0.97 * peak / max(peak.mean(), 1e-20))
        return cls(Span.of(measured), strength, None if features is None else comparable(features))

    def kernels(self, treatments: Sequence[Treatment]) -> dict[str, np.ndarray]:
        """Treatments by treatments, for each source of covariance. Names start with one of the tuning's priors."""
        counts = np.array([len(each.names) for each in treatments])
        owner = np.repeat(np.arange(len(counts)), counts)
        names = pd.Index([name for each in treatments for name in each.names])
        doses = np.array([dose for each in treatments for dose in each.doses])
        gentle, steep, activity = self._dose_curves(names, doses)
        loadings = sp.csr_matrix((self.loading ** np.log2(counts[owner]), (owner, np.arange(len(owner)))), dtype="f")
        strength = self.strength.reindex(names, fill_value=1).to_numpy(np.float32)

        def summed(between_parts: np.ndarray) -> np.ndarray:
            return between_parts if len(owner) == len(counts) else loadings @ (loadings @ between_parts).T

        same_name = _same(names)
        by_dose = gentle @ gentle.T
        same_strength = same_name * np.outer(strength, strength)
        kernels = {"any": summed(by_dose), "name": summed(by_dose * same_strength)}
        if self.features is not None:
            rows = self.features.reindex(names, fill_value=0).to_numpy(np.float32)
            products = rows @ rows.T
            distance = products.diagonal() + products.diagonal()[:, None] - 2 * products
            kernels["features"] = summed(by_dose * products)
            # Like treatments may act alike but not equally strongly.
            described = by_dose * np.outer(strength * rows.any(1), strength * rows.any(1))
            kernels["features scaled"] = summed(described * products)
            kernels["near"] = summed(described * np.exp(-1.5 * distance))
        if self.span.doses["max"].any():
            kernels["steep"] = summed(steep @ steep.T * same_strength)

        starts = np.cumsum(counts) - counts
        active = np.maximum.reduceat(activity, starts)
        kernels["offset"] = np.outer(active, active)
        if counts.max() > 1:
            joint = np.minimum.reduceat(activity, starts) * np.maximum.reduceat(strength, starts) * (counts > 1)
            kernels["partner"] = summed(same_name) * np.outer(joint, joint)
            kernels["interaction"] = _same(pd.Index([each.label for each in treatments])) * np.outer(joint, joint)

        log_doses = np.log(np.maximum(doses, 1e-300))
        own = summed(same_strength * np.outer(activity, activity) * np.exp(-2 * np.abs(log_doses[:, None] - log_doses)))
        if len(self.span.times) > 1:
            axis = self.span.log_time(np.array([each.time for each in treatments]))
            apart = np.abs(axis[:, None] - axis) / np.ptp(self.span.log_time(self.span.times))
            own = own * np.exp(-8 * len(self.span.times) * apart)
            courses = {"drift": np.exp(-apart), "wave": np.exp(-4 * apart**2)}
            kernels |= {f"{a} {b}": kernels[a] * courses[b] for a in kernels for b in courses}
        return {name: kernel.astype(np.float32) for name, kernel in (kernels | {"own": own}).items()}

    def like(self, name: str, names: list[str]) -> list[str]:
        """`names`, starting with those whose features are most like those of `name`."""
        assert self.features is not None
        distance = np.square(self.features.loc[names] - self.features.loc[name]).sum(axis=1)
        return list(distance.sort_values(kind="stable").index)

    def _dose_curves(self, names: pd.Index, doses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Hill curves of two slopes, of length 1 at the highest dose; and a share that falls below the lowest."""
        if not self.span.doses["max"].any():
            ones = np.ones((len(names), 1), np.float32)
            return ones, ones, ones[:, 0]
        seen = self.span.doses.reindex(names).fillna(self.span.doses.median())
        lowest, highest = np.log(np.maximum(seen.to_numpy(), 1e-300)).T[..., None]
        dose = np.log(np.maximum(doses, 1e-300))[:, None]
        half = lowest - 2 + HALF_DOSES * (highest - lowest + 2.5)
        gentle, steep = (
            expit(slope * (dose - half)) / np.linalg.norm(expit(slope * (highest - half)), axis=1, keepdims=True)
            for slope in (1.0, 2.5)
        )
        return gentle, steep, np.exp(np.minimum(dose - lowest, 0))[:, 0]


def _same(labels: pd.Index) -> np.ndarray:
    codes = pd.factorize(labels)[0]
    return (codes[:, None] == codes).astype(np.float32)


def comparable(features: pd.DataFrame) -> pd.DataFrame:
    """Rows of about length 1. Indicators are not centred, since sharing a 0 says nothing; other columns are."""
    table = features.astype(float)
    indicator = (table.isin([0, 1]) | table.isna()).all()
    standard = (table - table.mean().mask(indicator, 0)) / table.std(ddof=0).mask(indicator, 1)
    standard = standard.replace([np.inf, -np.inf], np.nan).fillna(0)
    squares = np.square(standard).sum(axis=1).clip(lower=1e-12)
    return standard.div(np.sqrt(squares if indicator.all() else squares.mean()), axis=0)
