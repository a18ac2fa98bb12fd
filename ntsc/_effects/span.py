"""The names, doses and times that were measured."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ntsc._design.treatment import Treatment
from ntsc._errors import listed, unknown


@dataclass(frozen=True)
class Span:
    doses: pd.DataFrame
    """The ``min`` and ``max`` dose of each name."""
    times: np.ndarray
    """Sorted."""

    @classmethod
    def of(cls, measured: Iterable[Treatment]) -> Span:
        parts = [(*part, each.time) for each in measured for part in zip(each.names, each.doses, strict=True)]
        table = pd.DataFrame(parts, columns=["name", "dose", "time"])
        doses = table["dose"].where(table["dose"] > 0).groupby(table["name"]).agg(["min", "max"])
        return cls(doses.fillna(0), np.unique(table["time"]))

    def check_names(self, wanted: Iterable[Treatment], features: pd.DataFrame | None) -> None:
        """Raise a ValueError unless each name was measured or has features."""
        new = sorted({name for each in wanted for name in each.names}.difference(self.doses.index))
        if new and features is None:
            raise ValueError(
                f"{unknown('treatment', new[0], self.doses.index)} To predict a treatment that nobody received,"
                " describe all treatments in treatment_features=."
            )
        if features is not None and (lacking := sorted({*new, *self.doses.index}.difference(features.index))):
            raise ValueError(f"treatment_features has no row for {listed(lacking, 5)}. Add one; it may be all zeros.")

    def nearest(self, treatment: Treatment) -> tuple[Treatment, float]:
        """The treatment within the highest doses and the times seen, and its e-folds outside all that was seen.

        Parts that cannot have acted, at dose 0 or time 0, are dropped, so that none may be left.
        """
        time = min(max(treatment.time, self.times[0]), self.times[-1])
        beyond = abs(self.log_time(treatment.time) - self.log_time(time)) if time != treatment.time else 0.0
        parts = []
        for name, dose in zip(treatment.names, treatment.doses, strict=True):
            lowest, highest = self._limits.get(name) or (0.0, self.doses["max"].max())
            if dose > 0 and highest > 0:
                beyond += abs(np.log(dose / min(max(dose, lowest), highest)))
            if (dose > 0 or highest == 0) and self.onset(treatment) > 0:
                parts.append((name, float(min(dose, highest))))
        nearest = Treatment(tuple(name for name, _ in parts), tuple(dose for _, dose in parts), float(time))
        return nearest, float(beyond) if parts else 0.0

    def onset(self, treatment: Treatment) -> float:
        """The share of the first time's response that shows. It takes half of that time to set in."""
        return min(2 * treatment.time / self.times[0], 1) if self.times[0] > 0 else 1.0

    @cached_property
    def _limits(self) -> dict[str, tuple[float, float]]:
        return {name: (lowest, highest) for name, lowest, highest in self.doses.itertuples()}

    def log_time(self, time: np.ndarray | float) -> np.ndarray:
        """Responses change fast at first and slowly later."""
        start = min(self.times[0], 0)
        later = self.times[self.times > start]
        return np.arcsinh(2 * (time - start) / (later[0] - start if len(later) else 1))
