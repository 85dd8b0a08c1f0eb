"""Opens the JSON and text files that hold regions."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cnn_mr.datasets.addresses import contents_at
from cnn_mr.datasets.pixels import content_of
from cnn_mr.datasets.readers.encodings import not_text
from cnn_mr.datasets.readers.tables.records import parsed
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.errors import Error


def texts_of(source: Source, paths: Sequence[str]) -> Iterator[tuple[str, str]]:
    """What each is called, and its text. There may be one for each picture, so they are not copied to this machine."""
    for path, file in zip(paths, contents_at(map(source.listing.address, paths)), strict=True):
        shown, content = source.listing.shown(path), content_of(file) if isinstance(file, Path) else file
        if isinstance(content, str):
            raise Error(f"{shown} {content}.")
        encoding = source.reading.encoding or json.detect_encoding(content)
        try:
            yield shown, content.decode(encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            raise not_text(Path(shown), encoding) from error


def json_of(source: Source, paths: Sequence[str]) -> Iterator[tuple[str, Any]]:
    return ((shown, parsed(shown, text, 1)) for shown, text in texts_of(source, paths))


@contextmanager
def as_format(name: str, shown: str) -> Iterator[None]:
    """Within it, a missing key or a value of another type is the file's fault."""
    try:
        yield
    except KeyError as error:
        raise Error(f"{shown} is not as {name} writes it: {error} is missing.") from error
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise Error(f"{shown} is not as {name} writes it ({error}).") from error


def size_of(height: Any, width: Any) -> tuple[int, int] | None:
    return (int(height), int(width)) if height and width else None
