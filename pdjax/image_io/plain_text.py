"""The test for metadata values that are known to contain no image."""

import re

_MAX_LENGTH = 4096
# Base64 and hexadecimal may be wrapped and indented, and words are not this long.
_LINE_BREAK = re.compile(rb"(?:[\r\n]|&#\w+;)[ \t]*")
_ENCODED_RUN = re.compile(rb"[A-Za-z0-9+/=_-]{100}")
_CONTROL_CHARACTER = re.compile(rb"[\x01-\x08\x0e-\x1a]")
# A binary value of this size cannot show anything, whatever it contains.
MAX_OPAQUE_BYTES = 64


def is_image_free(value: bytes) -> bool:
    """Returns whether `value` is tiny, or is short text without an encoded run."""
    if len(value) <= MAX_OPAQUE_BYTES:
        return True
    text = value.replace(b"\0", b"")  # Padding, and the high bytes of UTF-16.
    if len(text) > _MAX_LENGTH or _CONTROL_CHARACTER.search(text):
        return False
    return not _ENCODED_RUN.search(_LINE_BREAK.sub(b"", text))
