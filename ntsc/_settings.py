"""Global settings, and the ways in which ntsc talks to its user."""

import logging
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

PATIENCE = 2
"""Seconds before a progress bar appears."""

logger = logging.getLogger("ntsc")


@dataclass(slots=True)
class Settings:
    """Options that hold for every call. Change them on ``ntsc.settings``."""

    progress: bool = True
    """Show a progress bar for work that takes more than two seconds."""


settings = Settings()


def progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Iterate over `items`, with a bar once the loop has proved to be slow."""
    if not settings.progress:
        return items
    from tqdm import tqdm

    return tqdm(items, desc=description, total=total, delay=PATIENCE, leave=False)


def warn(message: str) -> None:
    """Warn at the line of the user's code that called into ntsc."""
    frame, level = sys._getframe(), 1
    # The public functions are wrapped by a decorator from contextlib.
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("ntsc", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
