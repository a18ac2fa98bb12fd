"""Methods to compare NTNet with: constant shifts, the seven rivals of the NTNet paper, and rules for screens."""

from functools import partial

from ntsc.baselines import _screens, _shifts
from ntsc.baselines._protocol import Fold, Predictor, Rival
from ntsc.baselines._rival import Adversarial, ScGen

__all__ = [
    "BASELINES",
    "RIVALS",
    "SCREEN_BASELINES",
    "SIMPLE_BASELINES",
    "Adversarial",
    "Fold",
    "Predictor",
    "Rival",
    "ScGen",
]

_SIMPLE: dict[str, Predictor] = {
    "no_change": _shifts.no_change,
    "pooled_shift": _shifts.pooled_shift,
    "balanced_shift": _shifts.balanced_shift,
    "nearest_shift": _shifts.nearest_shift,
    "weighted_shift": _shifts.weighted_shift,
}
_RIVALS: dict[str, Predictor] = {
    "scgen": ScGen(),
    "gan": Adversarial(steps=1500),
    "cyclegan": Adversarial(cycle=2),
    "oos_cyclegan": Adversarial(cycle=2, inputs="source_and_query"),
    "identity_cyclegan": Adversarial(cycle=2, identity=1),
    "resnet_cyclegan": Adversarial(cycle=2, residual=True),
    "cgan": Adversarial(inputs="noise_and_label", steps=1500, batch_size=128, learning_rate=4e-3),
}

SIMPLE_BASELINES = tuple(_SIMPLE)
"""The names of no change and the constant shifts."""
RIVALS = tuple(_RIVALS)
"""The names of the seven networks that the NTNet paper compares with."""
BASELINES = _SIMPLE | _RIVALS
"""Each of those predictors, by name."""
SCREEN_BASELINES = {
    rule.__name__: partial(_screens.complete, rule)
    for rule in (
        _screens.no_change,
        _screens.treatment_mean,
        _screens.population_mean,
        _screens.additive,
        _screens.ridge,
        _screens.nearest_dose,
    )
}
"""Functions ``(known, wanted)`` from a table of changes, indexed by population and treatment, to the wanted rows."""
