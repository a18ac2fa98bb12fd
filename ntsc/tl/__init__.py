"""Tools that take an AnnData and write their results into it."""

from ntsc.tl._contextual import contextual_effects, contextual_networks
from ntsc.tl._evaluate import evaluate
from ntsc.tl._predict import ntnet_predict
from ntsc.tl._screen import complete_screen, suggest

__all__ = ["complete_screen", "contextual_effects", "contextual_networks", "evaluate", "ntnet_predict", "suggest"]
