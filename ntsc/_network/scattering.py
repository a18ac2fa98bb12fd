"""What the sources' change of covariance says about how the responses of single cells differ."""

from dataclasses import dataclass

import numpy as np

from ntsc._modalities.draws import normal
from ntsc._modalities.steps import expand
from ntsc._network.matching import Pairs
from ntsc._tuning.drawing import DrawingTuning

RESPONDING = 8
TINY = 1e-30


@dataclass(frozen=True)
class Scattering:
    """Moves scores by the sources' shift, by a linear function of the cell, and by a draw of the cell's own."""

    centre: np.ndarray
    shift: np.ndarray
    slopes: np.ndarray
    """Scores by scores: what a cell gains for its distance from the centre."""
    factors: np.ndarray
    """Scores by draws: the directions in which cells respond to different degrees, whatever their state."""

    @classmethod
    def of(cls, scores: np.ndarray, pairs: Pairs, weights: np.ndarray, tuning: DrawingTuning) -> Scattering:
        shift = weights @ pairs.shift
        total = max(weights.sum(), TINY)
        before = np.tensordot(weights / total, pairs.before.covariance.astype(np.float64), 1)
        after = np.tensordot(weights / total, pairs.after.covariance.astype(np.float64), 1)
        noise = np.square(weights / total) @ (1 / pairs.size)
        gradient = tuning.gradient * _gradient(shift, before, after, noise)
        followed = np.eye(len(before)) + gradient
        before = followed @ before @ followed.T

        changes, directions = np.linalg.eigh(after - before)
        directions *= np.sign(np.take_along_axis(directions, np.abs(directions).argmax(0)[None], 0))
        variances = ((before @ directions) * directions).sum(0)
        # Chance alone gives the difference of two covariances eigenvalues of about this square.
        pooled = variances + changes / 2
        sure = total * np.sqrt((np.square(changes) - tuning.chance * noise * pooled * pooled.sum()).clip(min=0))
        lost = (tuning.contraction * sure * (changes < 0) / (variances + TINY)).clip(0, 1)
        contraction = (directions * np.sqrt(1 - lost)) @ directions.T
        slopes = contraction @ (np.eye(len(before)) + min(total, 1) * gradient) - np.eye(len(before))
        gained = np.flatnonzero(sure * (changes > 0))[::-1]
        factors = directions[:, gained] * np.sqrt(tuning.covariation * sure[gained])
        return cls(scores.mean(0), *(each.astype(np.float32) for each in (shift, slopes, factors)))

    def __call__(self, scores: np.ndarray, keys: np.ndarray) -> np.ndarray:
        drawn = expand(normal(keys, self.factors.shape[1], RESPONDING), self.factors)
        return scores + self.shift + expand(scores - self.centre, self.slopes) + drawn


def _gradient(shift: np.ndarray, before: np.ndarray, after: np.ndarray, noise: float) -> np.ndarray:
    """How much farther along `shift` a cell goes for where it lies in the other directions, as scores by scores.

    No cell is seen twice. But if some kind of cell responds more, the treated cells show a new covariance between the
    response and what marks that kind.
    """
    along = shift / np.sqrt(shift @ shift + TINY)
    across = np.eye(len(shift)) - np.outer(along, along)
    spread = across @ (before + after) @ across / 2
    ridge = (0.1 * np.trace(spread) / len(shift) + TINY) * np.eye(len(shift))
    inverse = np.linalg.inv(spread + ridge)
    crossed = across @ (after - before) @ along
    slopes = inverse @ crossed
    by_chance = noise * (along @ (before + after) @ along / 2) * np.trace(inverse @ spread)
    return np.outer(along, slopes) * max(1 - 1.5 * by_chance / (slopes @ crossed + TINY), 0)
