"""How the responses of cells of one state differ: by the neurons' quantile maps, and by a draw of their own."""

from dataclasses import dataclass

import numpy as np

from ntsc._modalities.draws import normal
from ntsc._modalities.steps import Variation, expand
from ntsc._network.matching import Pairs
from ntsc._network.network import Network
from ntsc._quantiles import BIN_CENTRES, QuantileMap, quantiles
from ntsc._tuning.drawing import DrawingTuning

RESPONDING = 8


@dataclass(frozen=True)
class Moves:
    """Gives each cell of a group its `Variation`."""

    neuron_map: QuantileMap
    neuron_share: float
    centre: np.ndarray
    mean_move: np.ndarray
    factors: np.ndarray
    """Scores by draws: the directions in which cells respond to different degrees, whatever their state."""

    @classmethod
    def solve(
        cls,
        scores: np.ndarray,
        keys: np.ndarray,
        network: Network,
        pairs: Pairs,
        weights: np.ndarray,
        tuning: DrawingTuning,
    ) -> tuple["Moves", Variation]:
        codes = network.encode(scores)
        knots = quantiles(codes, BIN_CENTRES)
        by_rank = pairs.after.neurons - pairs.before.neurons
        shifts = np.tensordot(weights, by_rank, 1)
        # What is left of a neuron's shifts beyond their mean is mostly noise, unless it stands well out from that.
        shape = shifts - shifts.mean(0)
        noise = (np.square(weights) / pairs.size) @ (pairs.after.neurons + pairs.before.neurons).var(1) / 4
        shifts = shifts - shape * (2 * noise / (shape.var(0) + 1e-30)).clip(max=1)
        neuron_map = QuantileMap(knots, (np.maximum.accumulate(knots + shifts, axis=0) - knots).astype(np.float32))

        decoded = decoded_shape(network, codes, neuron_map.shift(codes), neuron_map.shifts.mean(0))
        centre = scores.mean(0)
        moved = scores - centre + tuning.neuron_maps * (decoded - decoded.mean(0))
        produced = (moved.T @ moved - (scores - centre).T @ (scores - centre)) / max(len(scores) - 1, 1)
        factors = np.sqrt(tuning.covariation) * _new_factors(pairs, weights, produced)
        mean_move = tuning.neuron_maps * decoded.mean(0) + _drawn(keys, factors).mean(0)
        moves = cls(neuron_map, tuning.neuron_maps, centre, mean_move, factors)
        return moves, moves.variation(scores, decoded, keys)

    def variation(self, scores: np.ndarray, decoded: np.ndarray, keys: np.ndarray) -> Variation:
        move = self.neuron_share * decoded + _drawn(keys, self.factors) - self.mean_move
        return Variation(scores - self.centre, move)


def decoded_shape(network: Network, codes: np.ndarray, shifts: np.ndarray, mean_shifts: np.ndarray) -> np.ndarray:
    """``D(NT(z))``, less what the same shift for every cell would give."""
    both = network.decode(np.concatenate([codes + shifts - mean_shifts, codes]))
    return both[: len(codes)] - both[len(codes) :]


def _drawn(keys: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return expand(normal(keys, factors.shape[1], RESPONDING), factors)


def _new_factors(pairs: Pairs, weights: np.ndarray, produced: np.ndarray) -> np.ndarray:
    """Factors of the covariance that the sources gained, beyond `produced` and beyond what chance would show."""
    before = pairs.before.covariance.astype(np.float64)
    after = pairs.after.covariance.astype(np.float64)
    gains, directions = np.linalg.eigh(np.tensordot(weights, after - before, 1) - produced)
    pooled = (before + after) / 2
    along = ((pooled @ directions) * directions).sum(1)
    totals = np.trace(pooled, axis1=1, axis2=2)[:, None]
    chance = 4 * (np.square(weights) / pairs.size) @ (along * totals)
    gains = np.sqrt((np.square(gains.clip(min=0)) - chance).clip(min=0))
    largest = np.take_along_axis(directions, np.abs(directions).argmax(0)[None], 0)
    return (directions * np.sign(largest) * np.sqrt(gains))[:, gains > 0][:, ::-1].astype(np.float32)
