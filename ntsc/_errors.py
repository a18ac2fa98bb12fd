"""Wording shared by error messages."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral


def listed(values: Iterable[object], most: int = 20) -> str:
    """Quote `values`, cutting a long list short."""
    names = [repr(str(value)) for value in values]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + rest


def unknown(what: str, value: object, valid: Iterable[object]) -> str:
    """Say that `value` is no valid `what`, suggest the nearest, and list the valid ones."""
    names = [str(name) for name in valid]
    by_lower_case = {name.lower(): name for name in names}
    nearest = get_close_matches(str(value).lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return f"Unknown {what} {str(value)!r}.{hint} Valid: {listed(names)}."


def check_choice(what: str, value: object, valid: Iterable[object]) -> None:
    """Raise a ValueError unless `value` is one of `valid`."""
    valid = list(valid)
    if value not in valid:
        raise ValueError(unknown(what, value, valid))


def check_integer(what: str, value: object, least: int, most: int | None = None) -> int:
    """Return `value` as an int, or raise a ValueError unless it is a whole number in that range."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not least <= int(value) <= (math.inf if most is None else most):  # type: ignore[call-overload]
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{what} must be a whole number {bounds}, not {value!r}.")
    return int(value)  # type: ignore[call-overload]
