"""Effects and networks that depend on each cell's context."""

from ntsc._contextual.effects import contextual_effects
from ntsc._contextual.networks import contextual_networks

__all__ = ["contextual_effects", "contextual_networks"]
