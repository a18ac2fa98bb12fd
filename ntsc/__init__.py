"""Predict how untreated cell populations respond to a treatment."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ntsc._settings import settings

if TYPE_CHECKING:
    from ntsc import baselines, datasets, experiments, get, metrics, pl, report, tl
    from ntsc._model.ntnet import NTNet
    from ntsc._reading.stores import open_backed
    from ntsc.datasets import read_fcs

__version__ = "0.2.0"
__all__ = [
    "NTNet",
    "baselines",
    "datasets",
    "experiments",
    "get",
    "metrics",
    "open_backed",
    "pl",
    "read_fcs",
    "report",
    "settings",
    "tl",
]

_HOMES = {"NTNet": "_model.ntnet", "open_backed": "_reading.stores", "read_fcs": "datasets"}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that importing ntsc costs neither torch nor matplotlib.
    if name in _HOMES:
        return getattr(import_module(f"ntsc.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"ntsc.{name}")
    raise AttributeError(f"module 'ntsc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
