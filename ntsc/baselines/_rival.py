"""The settings of the paper's rivals. This module does not load torch."""

from dataclasses import dataclass
from typing import Literal

from ntsc._errors import check_choice, check_integer
from ntsc.baselines._protocol import Fold, Rival, Transformed


@dataclass(frozen=True, kw_only=True)
class Adversarial(Rival):
    """A GAN that pools the sources. The settings select among the six of the NTNet paper's section 3.1.

    Examples
    --------
    >>> import ntsc
    >>> ntsc.baselines.Adversarial(cycle=2) == ntsc.baselines.BASELINES["cyclegan"]
    True
    """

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
        from ntsc.baselines._adversarial import train_gan

        return train_gan(fold, self, self.inputs, cycle=self.cycle, identity=self.identity, residual=self.residual)


@dataclass(frozen=True, kw_only=True)
class ScGen(Rival):
    """A variational autoencoder with one latent shift for all cells (Lotfollahi et al. 2019).

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> role = np.repeat(["control", "treated", "query"], 2)
    >>> fold = ntsc.baselines.Fold(np.eye(6, dtype="f"), role == "treated", np.repeat("a", 6), role == "query")
    >>> ntsc.baselines.ScGen(steps=5)(fold).shape
    (2, 6)
    """

    hidden: int = 256
    learning_rate: float = 1e-3
    latent: int = 100
    """The width of the latent space."""
    kl_weight: float = 5e-5
    """The weight of the divergence from the prior, against the squared error."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("latent", self.latent, 1)

    def transform(self, fold: Fold) -> Transformed:
        from ntsc.baselines._scgen import train_scgen

        return train_scgen(fold, self, latent=self.latent, kl_weight=self.kl_weight)
