"""The `pdjax` program."""

import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence

import typer

from pdjax.cli.common import format_error
from pdjax.cli.convert import convert
from pdjax.cli.denoise import denoise
from pdjax.cli.evaluate import evaluate
from pdjax.cli.export import export
from pdjax.cli.inspect import inspect
from pdjax.cli.train import train
from pdjax.errors import InputError
from pdjax.utils.text import print_message

# Importing and tracing allocate millions of objects, and free few.
_GC_THRESHOLD = 100_000

app = typer.Typer(
    help="Remove the noise from photographs. Start with: pdjax denoise photo.jpg -o clean.jpg",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (denoise, inspect, train, evaluate, export, convert):
    app.command()(command)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def _handle_unraisable(event: "sys.UnraisableHookArgs") -> None:
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command. A user's error prints one line, and a bug prints its traceback."""
    # By default, JAX reserves 75% of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    log = logging.getLogger("pdjax")
    log.handlers, log.propagate = [_MessageHandler()], False
    log.setLevel(logging.INFO)
    # When one read of a corrupt checkpoint fails, each of Orbax's other reads logs to asyncio.
    for library in ("pyvips", "tifffile", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    sys.unraisablehook = _handle_unraisable
    # SIGTERM acts like Ctrl-C, so that a partly written file is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # The final collection of JAX's objects takes half a second.
    try:
        app(arguments, prog_name="pdjax")
    except (InputError, OSError, MemoryError) as error:
        print_message(format_error(error))
        sys.exit(1)
