"""Text output that contains user-supplied strings."""

import sys
from collections.abc import Sequence

from tqdm import tqdm


def escape_control_characters(text: str) -> str:
    """Replaces line breaks and terminal escapes, which file names may contain, by literals."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_message(message: str) -> None:
    """Prints one line to standard error, above any progress bar."""
    tqdm.write(escape_control_characters(message), sys.stderr)


def format_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Formats `rows` as aligned plain text."""
    import tabulate  # It takes longer to import than the rest of `pdjax --help`.

    cells = [list(map(escape_control_characters, row)) for row in rows]
    return tabulate.tabulate(cells, headings, disable_numparse=True)


def summarize_error(error: BaseException) -> str:
    """Returns the first line of a library's exception, for a one-line message."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
