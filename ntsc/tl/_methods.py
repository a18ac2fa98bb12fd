"""The methods that evaluation knows by name."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from ntsc._errors import check_choice
from ntsc._model.ntnet import NTNet
from ntsc.baselines import BASELINES, Predictor

Methods: TypeAlias = str | Predictor | Iterable[str | Predictor] | Mapping[str, str | Predictor]


def resolve_methods(methods: Methods) -> dict[str, Predictor]:
    """Turn names and predictors into predictors by name. A bare function goes by its own name."""
    known: dict[str, Predictor] = {"ntnet": NTNet(), "ntnet_paper": NTNet("paper"), **BASELINES}
    if isinstance(methods, Mapping):
        named = list(methods.items())
    else:
        listed = [methods] if isinstance(methods, str) or callable(methods) else methods
        named = [(m if isinstance(m, str) else getattr(m, "__name__", type(m).__name__), m) for m in listed]
    if len(dict(named)) < len(named):
        raise ValueError("Two methods have the same name. Name them yourself, as in methods={'mine': predictor}.")
    for _, method in named:
        if not callable(method):
            check_choice("method", method, known)
    return {str(name): method if callable(method) else known[method] for name, method in named}
