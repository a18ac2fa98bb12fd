"""A linear mixed model over treatments: its variance components and slopes, by maximum likelihood."""

from dataclasses import dataclass

import numpy as np

from ntsc._effects.errors import HALF_WIDTH
from ntsc._tuning.screens import ScreenTuning


@dataclass(frozen=True)
class Observed:
    """One unit's measured treatments. The first axis of each matrix runs over groups of features."""

    kernels: dict[str, np.ndarray]
    """Covariances whose weights are sought."""
    fixed: np.ndarray
    """The covariance that is known."""
    change: np.ndarray
    guesses: np.ndarray
    """Regressors like `change`, stacked."""


@dataclass(frozen=True)
class Components:
    """What all units share."""

    weights: dict[str, np.ndarray]
    slopes: np.ndarray
    calibration: float
    """The factor on variances with which 90% intervals cover left-out entries."""
    deviance: float

    def covariance(self, kernels: dict[str, np.ndarray]) -> np.ndarray:
        return sum(self.weights[name] * kernel for name, kernel in kernels.items())  # type: ignore[return-value]


def invert(covariance: np.ndarray) -> np.ndarray:
    """With a small ridge, since single precision leaves a covariance not quite positive."""
    ridge = 1e-5 * np.einsum("...ii->...", covariance) / max(covariance.shape[-1], 1) + 1e-9
    return np.linalg.inv(covariance + ridge[..., None, None] * np.eye(covariance.shape[-1])).astype(np.float32)


def diagonal(matrices: np.ndarray) -> np.ndarray:
    """As a column for each matrix."""
    return np.einsum("...ii->...i", matrices)[..., None]


def residual_scale(squares: np.ndarray, count: int, tuning: ScreenTuning) -> np.ndarray:
    """How much larger a unit's residuals are than the model says, from the sum of `count` whitened `squares`."""
    return (squares + tuning.scale_count) / (count + tuning.scale_count)


def fit_components(
    units: list[Observed], priors: dict[str, float], slopes: np.ndarray, tuning: ScreenTuning
) -> Components:
    """Features are repeats of one model. The `priors` and the given `slopes` hold where the data cannot tell."""
    prior = np.array(list(priors.values()))
    groups, _, length = units[0].change.shape
    repeats = min(groups * length, tuning.independent_features) / groups
    stacks = [_stack(unit, priors) for unit in units]
    weights = np.tile(prior, (groups, 1))
    fitted = np.tile(slopes, (groups, 1))
    for _ in range(tuning.steps):
        # Each variance is multiplied by the squared residual along its kernel, over that which it leads to expect.
        seen = np.zeros(weights.shape)
        expected = np.zeros(weights.shape)
        normal = np.zeros((groups, len(slopes), len(slopes)))
        moment = np.zeros((groups, len(slopes), 1))
        for unit, stack in zip(units, stacks, strict=True):
            precision, residual, solved = _solve(unit, stack, weights, fitted)
            scale = residual_scale((residual * solved).sum(1).mean(1), residual.shape[1], tuning)[:, None, None]
            outer = solved @ solved.swapaxes(1, 2) / (length * scale)
            seen += (stack @ outer.reshape(groups, -1, 1))[..., 0].clip(0) * weights**2
            expected += (stack @ precision.reshape(groups, -1, 1))[..., 0].clip(0) * weights
            flat = (groups, len(slopes), residual[0].size)
            whitened = ((precision / scale)[:, None] @ unit.guesses).reshape(flat) / length
            normal += whitened @ unit.guesses.reshape(flat).swapaxes(1, 2)
            moment += whitened @ unit.change.reshape(groups, -1, 1)

        # Each group is drawn towards all groups, and those towards the prior.
        count = tuning.prior_count / repeats
        pooled = (seen.sum(0) + count * prior) / (expected.sum(0) + count)
        ridge = np.eye(len(slopes))
        common = np.linalg.solve(normal.sum(0) + count * ridge, moment.sum(0) + count * slopes[:, None])
        count = tuning.group_count / min(length, tuning.independent_features)
        weights = (seen + count * pooled) / (expected + count)
        fitted = np.linalg.solve(normal + 2 * count * ridge, moment + 2 * count * common)[..., 0]

    solutions = [_solve(unit, stack, weights, fitted) for unit, stack in zip(units, stacks, strict=True)]
    deviance = sum(
        (residual * solved).sum() / length - np.linalg.slogdet(precision)[1].sum()
        for precision, residual, solved in solutions
    )
    by_name = dict(zip(priors, weights.T[..., None, None].astype(np.float32), strict=True))
    return Components(by_name, fitted.astype(np.float32), _calibration(units, solutions, tuning), repeats * deviance)


def _calibration(units: list[Observed], solutions: list[tuple[np.ndarray, ...]], tuning: ScreenTuning) -> float:
    """From each entry's error when it is left out, which the precision gives without a new fit."""
    surprises = []
    for unit, (precision, residual, solved) in zip(units, solutions, strict=True):
        left_out = solved**2 / diagonal(precision)
        rest = ((residual * solved).sum(1, keepdims=True) - left_out).clip(0)
        # A feature that never changes is covered by any interval.
        surprises.append((left_out / residual_scale(rest, residual.shape[1] - 1, tuning))[unit.change != 0])
    surprise = np.concatenate(surprises)
    tested = np.quantile(surprise, 0.9) / HALF_WIDTH**2 if len(surprise) else 1.0
    return float((len(surprise) * tested + tuning.calibration_count) / (len(surprise) + tuning.calibration_count))


def _stack(unit: Observed, priors: dict[str, float]) -> np.ndarray:
    stack = np.zeros((len(unit.fixed), len(priors), *unit.fixed.shape[1:]), np.float32)
    for at, name in enumerate(priors):
        stack[:, at] = unit.kernels.get(name, 0)
    return stack.reshape(*stack.shape[:2], -1)


def _solve(unit: Observed, stack: np.ndarray, weights: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, ...]:
    precision = invert((weights[:, None].astype(np.float32) @ stack).reshape(unit.fixed.shape) + unit.fixed)
    residual = unit.change - np.einsum("br,brtg->btg", slopes.astype(np.float32), unit.guesses)
    return precision, residual, precision @ residual
