"""Which encoding a user's text is in."""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from cnn_mr.errors import Error, os_errors
from cnn_mr.interrupts import uninterrupted

log = logging.getLogger(__name__)

# A larger file is UTF-8, unless the user names its encoding.
MAX_BYTES = 2**27
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ASIAN = ("cp874", "cp932", "gb18030", "cp949", "big5")
# Without the Baltic 1257, for which a tenth of small Western tables would be taken.
WINDOWS = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1258", *_ASIAN)
# Windows writes a zip's names in these.
DOS = ("cp437", "cp850", "cp866", *_ASIAN)
_BEYOND_ASCII = re.compile(r".{0,20}[^\x00-\x7f].{0,20}")


def encoding_of(content: bytes, code_pages: Sequence[str]) -> str:
    with uninterrupted():
        import chardet

    found = chardet.detect(
        content,
        max_bytes=MAX_BYTES,
        include_encodings=[*_UNICODE, *code_pages],
        no_match_encoding="utf-8",
        compat_names=False,
    )
    return found["encoding"] or "utf-8"


def encoding_of_file(path: Path, given: str | None) -> str:
    with os_errors(f"read {path}"):
        return given or ("utf-8" if path.stat().st_size > MAX_BYTES else encoding_of(path.read_bytes(), WINDOWS))


def note_if_guessed(path: Path, encoding: str, given: str | None, texts: Iterable[str]) -> None:
    """With a few of the `texts` that would look different in another encoding."""
    if given or encoding.startswith("utf"):
        return
    found = islice(filter(None, map(_BEYOND_ASCII.search, texts)), 3)
    if shown := ", ".join(f"`{match[0].strip()}`" for match in found):
        log.warning("%s is read as %s, as in %s. If that looks wrong, pass --encoding.", path.name, encoding, shown)


def not_text(path: Path, encoding: str) -> Error:
    return Error(f"{path} is not text in the encoding {encoding}.\nSave it as UTF-8, or name its own with --encoding.")


def text_of(path: Path, given: str | None) -> str:
    encoding = encoding_of_file(path, given)
    with os_errors(f"read {path}"):
        try:
            return path.read_text(encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            raise not_text(path, encoding) from error
