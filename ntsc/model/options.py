"""The settings of the network and of its training."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, TypeAlias

import numpy as np

from ntsc._errors import check_choice
from ntsc.core.autoencoder import Training
from ntsc.core.transport import BIN_CENTRES, PERCENTILES

Method: TypeAlias = Literal["contextual", "paper"]
Seed: TypeAlias = int | np.random.Generator | None

DEFAULTS = {
    "contextual": {"n_components": 64, "steps": 150, "batch_size": 128, "learning_rate": 2e-3, "noise": 0.1},
    "paper": {"n_components": None, "steps": 500, "batch_size": 50, "learning_rate": 1e-3, "noise": 0.0},
}


def resolve_seed(rng: Seed) -> int:
    """An integer that can be recorded, and that gives the same result when passed as `rng`."""
    if isinstance(rng, Integral) and 0 <= rng < 2**63:
        return int(rng)
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(2**63))
    raise ValueError(f"rng must be an integer from 0 to 2**63 - 1, a numpy Generator or None, not {rng!r}.")


@dataclass(frozen=True)
class Options:
    method: str
    seed: int
    hidden: tuple[int, ...]
    n_components: int | None
    steps: int
    batch_size: int
    learning_rate: float
    noise: float

    @classmethod
    def resolve(cls, method: str, rng: Seed, hidden: tuple[int, ...], **given: float | None) -> "Options":
        """Check the settings, and fill in the method's own where they are None."""
        check_choice("method", method, DEFAULTS)
        if not len(hidden) or not all(isinstance(width, Integral) and width > 0 for width in hidden):
            raise ValueError(f"hidden must list the layers' widths down to the bottleneck, not {hidden!r}.")
        values: dict = dict(DEFAULTS[method])  # type: ignore[call-overload]
        for name, value in given.items():
            if value is None:
                continue
            fractional = name in ("learning_rate", "noise")
            if not isinstance(value, Real if fractional else Integral) or not (
                value > 0 or (name, value) == ("noise", 0)
            ):
                raise ValueError(f"{name} must be a positive {'number' if fractional else 'integer'}, not {value!r}.")
            values[name] = float(value) if fractional else int(value)
        return cls(method, resolve_seed(rng), tuple(int(width) for width in hidden), **values)

    @property
    def is_paper(self) -> bool:
        return self.method == "paper"

    @property
    def levels(self) -> tuple[float, ...]:
        """The quantiles that are kept of each neuron."""
        return PERCENTILES if self.is_paper else BIN_CENTRES

    @property
    def training(self) -> Training:
        return Training(self.steps, self.batch_size, self.learning_rate, self.noise, anneal=not self.is_paper)
