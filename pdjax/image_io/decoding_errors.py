"""The conversion of a decoder's failure to an InputError."""

import contextlib
from collections.abc import Iterator

from pdjax.errors import InputError
from pdjax.utils.text import summarize_error


@contextlib.contextmanager
def translate_decoding_errors() -> Iterator[None]:
    """Decoding libraries raise any exception on a corrupt file, and none may stop a batch."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"corrupt or truncated ({summarize_error(error)})") from None
