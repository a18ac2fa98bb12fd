"""What the paper's rivals have in common, seen from outside. This module does not load torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ntsc._errors import check_choice
from ntsc.baselines._protocol import Fold


class Transformed(NamedTuple):
    """What one trained rival makes of the control cells."""

    query: np.ndarray
    """The prediction."""
    source: np.ndarray
    """The sources' controls, transformed. A rival that has learned its task puts them on the treated cells."""


@dataclass(frozen=True, kw_only=True)
class Rival(ABC):
    """A predictor that trains a network. Use `dataclasses.replace` for one with other settings."""

    steps: int = 1000
    hidden: int = 128
    batch_size: int = 64
    learning_rate: float = 2e-3

    def __post_init__(self) -> None:
        for name in ("steps", "hidden", "batch_size", "learning_rate"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0; got {getattr(self, name)!r}.")

    @abstractmethod
    def transform(self, fold: Fold) -> Transformed:
        """Train on `fold`, and transform its control cells."""

    def __call__(self, fold: Fold) -> np.ndarray:
        return self.transform(fold).query


@dataclass(frozen=True, kw_only=True)
class Adversarial(Rival):
    """A GAN that pools the sources. The settings select among the six of the NTNet paper's section 3.1."""

    inputs: Literal["source", "source_and_query", "noise_and_label"] = "source"
    """What the generator is trained on."""
    cycle: float = 0.0
    """The weight of cycle consistency. Above 0, a second pair of networks maps treated cells back."""
    identity: float = 0.0
    """The weight of leaving unchanged a cell that is already in the generator's target."""
    residual: bool = False
    """Whether the generator's output is added to its input."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("inputs", self.inputs, ("source", "source_and_query", "noise_and_label"))
        if min(self.cycle, self.identity) < 0:
            raise ValueError(f"cycle and identity must not be negative; got {self.cycle} and {self.identity}.")
        if self.inputs == "noise_and_label" and (self.cycle or self.identity or self.residual):
            raise ValueError("cycle, identity and residual need a generator whose inputs are cells, not noise.")

    def transform(self, fold: Fold) -> Transformed:
        from ntsc.baselines._adversarial import transform

        return transform(fold, self)


@dataclass(frozen=True, kw_only=True)
class ScGen(Rival):
    """A variational autoencoder with one latent shift for all cells (Lotfollahi et al. 2019)."""

    hidden: int = 256
    learning_rate: float = 1e-3
    latent: int = 100
    kl_weight: float = 5e-5

    def transform(self, fold: Fold) -> Transformed:
        from ntsc.baselines._scgen import transform

        return transform(fold, self)
