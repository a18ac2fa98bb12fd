"""Figures of the stored results, on matplotlib. They follow scanpy's `ax` and `show`, and never change the AnnData."""

from ntsc.pl._dose import dose_response
from ntsc.pl._embedding import embedding
from ntsc.pl._genes import agreement, distributions, response
from ntsc.pl._network import loss, neuron
from ntsc.pl._scores import scores
from ntsc.pl._trust import trust, weights

__all__ = [
    "agreement",
    "distributions",
    "dose_response",
    "embedding",
    "loss",
    "neuron",
    "response",
    "scores",
    "trust",
    "weights",
]
