"""The settings of the network and of its training."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from ntsc._errors import check_choice, check_integer

type Method = Literal["contextual", "paper"]
type Seed = int | np.random.Generator | None

DEFAULTS: dict[str, dict[str, Any]] = {
    "contextual": {
        "hidden": (128, 100),
        "n_components": 32,
        "steps": 100,
        "batch_size": 128,
        "learning_rate": 8e-3,
        "noise": 0.1,
    },
    "paper": {
        "hidden": (400, 200, 100),
        "n_components": None,
        "steps": 500,
        "batch_size": 50,
        "learning_rate": 1e-3,
        "noise": 0.0,
    },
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
    """What a user may set about the network."""

    method: str
    seed: int
    hidden: tuple[int, ...]
    n_components: int | None
    steps: int
    batch_size: int
    learning_rate: float
    noise: float

    @classmethod
    def resolve(cls, method: str, rng: Seed, hidden: tuple[int, ...] | None, **given: float | None) -> Options:
        """Check the settings, and fill in the method's own where they are None."""
        check_choice("method", method, DEFAULTS)
        values = dict(DEFAULTS[method])
        values.update({name: _checked(name, value) for name, value in given.items() if value is not None})
        if hidden is not None:
            if np.ndim(hidden) != 1 or not len(hidden) or not all(isinstance(n, Integral) and n > 0 for n in hidden):
                raise ValueError(f"hidden must list the layers' widths down to the bottleneck, not {hidden!r}.")
            values["hidden"] = tuple(int(width) for width in hidden)
        return cls(method, resolve_seed(rng), **values)


def _checked(name: str, value: float) -> float:
    if name not in ("learning_rate", "noise"):
        return check_integer(name, value, 1)
    if not isinstance(value, Real) or not (0 < value < np.inf or (name, value) == ("noise", 0)):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)
