"""How the command line meets its user: plain text, and one line for each failure."""

import errno
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ntsc._cli.wording import with_options
from ntsc._errors import listed

if TYPE_CHECKING:
    import pandas as pd

_EXPECTED = (ValueError, KeyError, TypeError, OSError, MemoryError, ImportError)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def printable(text: object) -> str:
    """Text in which control characters, which a terminal would obey, are spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def print_table(title: str, table: pd.DataFrame) -> None:
    """Print the columns of `table` under `title`: text to the left, and numbers to the right."""
    columns = []
    for name, values in table.items():
        numeric = values.dtype.kind in "iuf"
        cells = [f"{value:.3f}" if isinstance(value, float) else printable(value) for value in values.tolist()]
        cells = [printable(name), *("-" if numeric and cell == "nan" else cell for cell in cells)]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
    print(printable(title), *(f"  {'  '.join(row)}".rstrip() for row in zip(*columns, strict=True)), "", sep="\n")


def print_fields(title: str, fields: Mapping[str, Any]) -> None:
    """Print a line for each field under `title`, except for those that are unset or empty."""
    lines = []
    for name, value in fields.items():
        many = isinstance(value, Collection) and not isinstance(value, str)
        if value is not None and value is not False and (not many or len(value)):
            lines.append(f"  {name:<{max(map(len, fields))}}  {listed(value, 10) if many else value}")
    print(*map(printable, [title, *lines]), "", sep="\n")


def run(command: Callable[[], object]) -> int:
    """Run `command`, and return its exit status. ``NTSC_TRACEBACK=1`` lets its errors through."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _stoppable(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("warning", message)
            command()
            sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        complain("error", "Interrupted. No unfinished file was kept.")
        return 128 + int(interrupt.args[0] if interrupt.args else signal.SIGINT)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would fail again in flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("NTSC_TRACEBACK"):
            raise
        complain("error", _explain(error))
        return 1
    return 0


def complain(kind: str, message: object) -> None:
    text = with_options(re.sub(r"\s*\n\s*", " ", str(message)))
    print(f"ntsc: {kind}: {printable(text)}", file=sys.stderr)


def _explain(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        # A library may wrap the failed write in an error of its own.
        if isinstance(cause, OSError) and cause.errno in _NO_ROOM:
            return f"There is no room for the output ({os.strerror(cause.errno)}). Free space, or write elsewhere."
        cause = cause.__context__
    if isinstance(error, KeyError) and error.args:
        return str(error.args[0])
    if isinstance(error, _EXPECTED):
        return str(error) or type(error).__name__
    return f"{type(error).__name__}: {error} (set NTSC_TRACEBACK=1 to see where)"


@contextmanager
def _stoppable() -> Iterator[None]:
    """Treat a request to terminate like Ctrl-C, so that unfinished files are cleared away."""

    def interrupt(number: int, _: Any) -> None:
        raise KeyboardInterrupt(number)

    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # A signal that is ignored, as under nohup, stays ignored.
    taken = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
