"""Which encoding a user's text is in."""

import logging
from pathlib import Path

from cnn_mr.errors import Error, os_errors
from cnn_mr.interrupts import uninterrupted

log = logging.getLogger(__name__)

# A larger file is UTF-8, unless the user names its encoding.
MAX_BYTES = 2**27
WINDOWS = "windows-1252"


def encoding_of(content: bytes, legacy: str) -> str:
    """That of its byte order mark, or UTF-8 if it is valid as that, or else `legacy`."""
    with uninterrupted():
        from bs4.dammit import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", legacy, "latin-1"]).original_encoding or "utf-8"


def encoding_of_file(path: Path, given: str | None) -> str:
    with os_errors(f"read {path}"):
        return given or ("utf-8" if path.stat().st_size > MAX_BYTES else encoding_of(path.read_bytes(), WINDOWS))


def note_if_guessed(path: Path, encoding: str, given: str | None) -> None:
    if not (given or encoding.startswith("utf")):
        log.warning("%s is read as %s, not being UTF-8. If its text looks wrong, pass --encoding.", path.name, encoding)


def not_text(path: Path, encoding: str) -> Error:
    return Error(f"{path} is not text in the encoding {encoding}.\nSave it as UTF-8, or name its own with --encoding.")
