"""The command line. Each command only calls the public functions, which are imported once it runs."""

import os
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

import ntsc
from ntsc._cli.evaluating import evaluate, reproduce
from ntsc._cli.info import info
from ntsc._cli.predicting import apply, demo, fit, predict
from ntsc._cli.screening import screen
from ntsc._cli.terminal import complain, run

app = App(
    name="ntsc",
    help=ntsc.__doc__,
    version=ntsc.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), json_list=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
COMMANDS: tuple[Callable[..., None], ...] = (demo, info, predict, evaluate, screen, fit, apply, reproduce)
for place, function in enumerate(COMMANDS):
    app.command(function, sort_key=place)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    os.environ.setdefault("MPLBACKEND", "agg")
    ntsc.settings.progress = sys.stderr.isatty()
    misused = False

    def command() -> None:
        nonlocal misused
        try:
            app(arguments, exit_on_error=False, print_error=False)
        except CycloptsError as error:
            misused = True
            complain("error", f"{error} See --help.")

    return run(command) or 2 * misused
