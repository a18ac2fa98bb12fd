"""Tools that take an AnnData and write their results into it."""

from ntsc.tl._contextual import contextual_effects, contextual_networks
from ntsc.tl._evaluate import evaluate
from ntsc.tl._predict import ntnet_predict

__all__ = ["contextual_effects", "contextual_networks", "evaluate", "ntnet_predict"]
