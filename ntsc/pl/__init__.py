"""Figures of the stored results, on matplotlib. They follow scanpy's `ax` and `show`, and never change the AnnData."""

from ntsc.pl._agreement import agreement
from ntsc.pl._contextual import contextual_effects, contextual_network
from ntsc.pl._distributions import distributions
from ntsc.pl._dose import dose_response
from ntsc.pl._embedding import embedding
from ntsc.pl._heatmap import heatmap
from ntsc.pl._network import loss, neuron
from ntsc.pl._response import contrast, response
from ntsc.pl._scores import scores
from ntsc.pl._screen import screen
from ntsc.pl._trust import ranking, trust, weights

__all__ = [
    "agreement",
    "contextual_effects",
    "contextual_network",
    "contrast",
    "distributions",
    "dose_response",
    "embedding",
    "heatmap",
    "loss",
    "neuron",
    "ranking",
    "response",
    "scores",
    "screen",
    "trust",
    "weights",
]
