"""The methods that evaluation knows by name."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ntsc._errors import check_choice
from ntsc._model.ntnet import NTNet
from ntsc.baselines import BASELINES, SCREEN_BASELINES

type Function = Callable[..., Any]
type Methods = str | Function | Iterable[str | Function] | Mapping[str, str | Function]

CEILING = "noise_ceiling"


def resolve_methods(methods: Methods, *, on_cells: bool = True) -> dict[str, Function]:
    """Turn names and functions into functions by name. A bare function goes by its own name."""
    for_cells: dict[str, Function] = {"ntnet": NTNet(), "ntnet_paper": NTNet("paper"), **BASELINES}
    for_changes: dict[str, Function] = {"ntnet": NTNet(), **SCREEN_BASELINES}
    known = for_cells if on_cells else for_changes
    if isinstance(methods, Mapping):
        named = list(methods.items())
    else:
        listed = [methods] if isinstance(methods, str) or callable(methods) else methods
        named = [(m if isinstance(m, str) else getattr(m, "__name__", type(m).__name__), m) for m in listed]
    if len(dict(named)) < len(named):
        raise ValueError("Two methods have the same name. Name them yourself, as in methods={'mine': predictor}.")
    for _, method in named:
        if isinstance(method, str) and method not in known and method in for_cells | for_changes:
            kind = "completes a screen" if on_cells else "predicts cells"
            cure = "hold_out='pair'" if on_cells else "hold_out='population' or 'sample' on rows that are cells"
            raise ValueError(f"The method {method!r} {kind}, so it needs {cure}.")
        if not callable(method) and method != CEILING:
            check_choice("method", method, known)
    return {str(name): method if callable(method) else known[method] for name, method in named if method != CEILING}
