"""How the responses of cells of one state differ: by the neurons' quantile maps, and by a draw of their own."""

from dataclasses import dataclass

import numpy as np

from ntsc._modalities.steps import Variation
from ntsc._network.matching import Pairs
from ntsc._network.network import Network
from ntsc._network.scattering import TINY, Scattering
from ntsc._quantiles import BIN_CENTRES, QuantileMap, quantiles
from ntsc._tuning.drawing import DrawingTuning


@dataclass(frozen=True)
class Moves:
    """Scatters the cells of a group, and takes them on from there by the neuron map."""

    scattering: Scattering
    neuron_map: QuantileMap
    mean_move: np.ndarray

    @classmethod
    def solve(
        cls,
        scores: np.ndarray,
        keys: np.ndarray,
        network: Network,
        pairs: Pairs,
        weights: np.ndarray,
        tuning: DrawingTuning,
    ) -> tuple[Moves, Variation]:
        scattering = Scattering.of(scores, pairs, weights, tuning)
        scattered = scattering(scores, keys)
        codes = network.encode(scattered)
        knots = quantiles(codes, BIN_CENTRES)
        own = quantiles(network.encode(scores), BIN_CENTRES)
        target = np.sort(own + np.tensordot(weights, pairs.after.neurons - pairs.before.neurons, 1), axis=0)
        # The estimate sets the means. What is left of a neuron's shifts is mostly noise, unless it stands well out.
        shape = target - knots - (target - knots).mean(0)
        noise = (np.square(weights) / pairs.size) @ (pairs.after.neurons.var(1) + pairs.before.neurons.var(1))
        shape *= tuning.neuron_maps * (1 - noise / (shape.var(0) + TINY)).clip(min=0)
        neuron_map = QuantileMap(knots, shape.astype(np.float32))

        moved = scattered + decoded_edit(network, codes, neuron_map.shift(codes))
        moves = cls(scattering, neuron_map, (moved - scores).mean(0))
        return moves, moves.variation(scores, moved)

    def variation(self, scores: np.ndarray, moved: np.ndarray) -> Variation:
        return Variation(scores - self.scattering.centre, moved - scores - self.mean_move)


def decoded_edit(network: Network, codes: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """``D(NT(z)) - D(z)``."""
    both = network.decode(np.concatenate([codes + shifts, codes]))
    return both[: len(codes)] - both[len(codes) :]
