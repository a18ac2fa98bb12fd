"""Results, read back from an AnnData. They hold after it is reloaded, and after cells or genes are subset."""

from ntsc.get._cells import combined, predicted
from ntsc.get._contextual import contextual_effects, contextual_network
from ntsc.get._contrast import contrast
from ntsc.get._ranking import ranking
from ntsc.get._response import response

__all__ = ["combined", "contextual_effects", "contextual_network", "contrast", "predicted", "ranking", "response"]
