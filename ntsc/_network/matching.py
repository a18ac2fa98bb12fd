"""Which of the sources' cells each cell of a query responds like."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ntsc._modalities.steps import SourceProfiles
from ntsc._network.parts import Parts
from ntsc._network.requests import EditRequest
from ntsc._tuning.drawing import DrawingTuning

STRANGER = 0.02
"""The overlap that any source is granted with any group, so that a group which none has follows them all."""


@dataclass(frozen=True)
class Pairs:
    """The states that a source has both before and after the treatment, a row for each."""

    source: np.ndarray
    before: Parts
    after: Parts
    weight: np.ndarray
    """Of the whole source."""
    share: np.ndarray
    """The state's share of its source's cells before."""
    size: np.ndarray
    """The number of cells whose mean is as noisy as the pair's difference."""
    shift: np.ndarray
    """Of the state's centre."""
    source_shift: np.ndarray
    """Of the whole source's centre, which a change of proportions moves too."""
    is_mixture: np.ndarray
    """Whether the source has several states."""

    @classmethod
    def of(
        cls, request: EditRequest, parts: Parts, centres: Callable[[np.ndarray], np.ndarray], tuning: DrawingTuning
    ) -> Pairs:
        """`centres` gives the mean scores of whole arms, whose proportions a subsample would show only roughly."""
        described = np.isin(request.before, parts.arm) & np.isin(request.after, parts.arm) & (request.weights > 0)
        heaviest = np.argsort(-request.weights * described, kind="stable")[: min(tuning.most_sources, described.sum())]
        records = []
        for source in heaviest:
            before = parts.of_arm(request.before[source])
            after = parts.of_arm(request.after[source])
            if len(before) == len(after) == 1:
                records.append((source, before[0], after[0], False))
            else:
                records += [(source, b, a, True) for b in before for a in after if parts.state[b] == parts.state[a]]
        source, before, after, is_mixture = np.array(records, dtype=np.intp).reshape(-1, 4).T
        share = parts.size[before] / np.bincount(source, parts.size[before])[source]
        weight = request.weights[source]
        # Those that are described speak for the sources that are too small, as far as they can.
        weight = weight * min(request.weights.sum() / max(weight @ share, 1e-30), 4)
        size = 1 / (1 / parts.size[before] + 1 / parts.size[after])
        shift = parts.centre[after] - parts.centre[before]
        source_shift = shift.copy()
        if is_mixture.any():
            mixed = source[is_mixture > 0]
            source_shift[is_mixture > 0] = centres(request.after[mixed]) - centres(request.before[mixed])
        return cls(source, parts[before], parts[after], weight, share, size, shift, source_shift, is_mixture)

    def profiles(self, weights: np.ndarray) -> SourceProfiles:
        start = self.before.arm * (self.before.state.max(initial=0) + 1) + self.before.state
        return SourceProfiles(self.before.profile, self.after.profile, weights, self.size, start)

    def within_sources(self, values: np.ndarray) -> np.ndarray:
        """For each pair, the sum of `values` over the pairs of its source."""
        return values @ (self.source[:, None] == self.source)


def match(change: np.ndarray, pairs: Pairs, states: list[np.ndarray], tuning: DrawingTuning) -> tuple[np.ndarray, ...]:
    """Each group's weights on the pairs; how its shift differs from the query's; and the query's from the sources'.

    `states` holds the sources' state that each cell of each group is like, or -1. Within a source, a group follows the
    states that it shares with it. Between sources, the weights only tell the groups apart: their mean is the
    estimator's business.
    """
    sizes = np.array([len(each) for each in states])
    shares = sizes / sizes.sum()
    own = np.array([(each[:, None] == pairs.before.state).mean(0) for each in states])
    within = own + (1 - pairs.within_sources(own)) * pairs.share
    stranger = STRANGER + np.array([[(each < 0).mean()] for each in states])
    overlap = pairs.within_sources(own * pairs.share) + stranger
    weights = pairs.weight * within * overlap / (shares @ overlap)
    weights *= (pairs.weight @ pairs.share) / weights.sum(1, keepdims=True).clip(min=1e-30)

    variances = np.diagonal(pairs.before.covariance + pairs.after.covariance, axis1=1, axis2=2)
    noise = variances / (2 * pairs.size[:, None])
    mean_weights = shares @ (pairs.weight * within)
    as_sources = pairs.weight * pairs.share
    correction = mean_weights @ pairs.shift - as_sources @ pairs.source_shift
    correction_noise = (np.square(mean_weights - as_sources) + np.square(as_sources) * pairs.is_mixture) @ noise
    contrasts = weights - shares @ weights
    deviations = _shrunk(contrasts @ pairs.shift, tuning.caution * np.square(contrasts) @ noise)
    correction = _shrunk(correction, tuning.caution * correction_noise) * pairs.is_mixture.any()
    # The estimate may have kept only some of the sources' shift, and so only some of what differs within it.
    kept = _share_of(change, as_sources @ pairs.source_shift, pairs, as_sources)
    deviations = kept * (deviations - shares @ deviations)
    return weights, deviations.astype(np.float32), (kept * correction).astype(np.float32)


def _shrunk(values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Keep the share of each vector that its noise does not explain."""
    energy = np.square(values).sum(-1, keepdims=True)
    return values * (1 - noise.sum(-1, keepdims=True) / (energy + 1e-30)).clip(min=0)


def strength(change: np.ndarray, pairs: Pairs, weights: np.ndarray, tuning: DrawingTuning) -> float:
    """How much of the sources' change of shape a group takes, given the `change` of its mean score."""
    return min(_share_of(change, weights @ pairs.shift, pairs, weights) / tuning.weak_response, 1)


def _share_of(change: np.ndarray, shift: np.ndarray, pairs: Pairs, weights: np.ndarray) -> float:
    """How far `change` goes along `shift`, from 0 to 1. It counts as all the way if the shift is within noise."""
    spread = np.trace(pairs.before.covariance, axis1=1, axis2=2)
    slight = 4 * (np.square(weights) / pairs.size) @ spread + 1e-30
    return float(np.clip((change @ shift + slight) / (shift @ shift + slight), 0, 1))
