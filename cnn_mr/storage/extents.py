"""Stretches of stored files. The driver passes these addresses around, and tasks read and write the bytes."""

import io
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol, Self

from cnn_mr.errors import Error, os_errors
from cnn_mr.storage.local import Local
from cnn_mr.storage.location import Location, Span
from cnn_mr.storage.temporary import temporary_folder

PIECE_BYTES = 2**24


class Readable(Protocol):
    def read_spans(self, spans: Iterable[Span]) -> Iterable[bytes]: ...


class InMemory:
    """A file that has been fetched."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def read_spans(self, spans: Iterable[Span]) -> Iterable[bytes]:
        return (self._content[start : start + size] for start, size in spans)

    def close(self) -> None:
        self._content = b""


class Extent(NamedTuple):
    file: Readable
    start: int
    size: int

    def read(self) -> bytes:
        return read_extents([self])[0]


def read_extents(extents: Sequence[Extent]) -> list[bytes]:
    """Each file is opened once."""
    contents, by_file = [b""] * len(extents), defaultdict(list)
    for number, extent in enumerate(extents):
        if extent.size:
            by_file[extent.file].append(number)
    for file, numbers in by_file.items():
        for number, content in zip(numbers, file.read_spans(extents[number][1:] for number in numbers), strict=True):
            if len(content) != extents[number].size:
                raise Error(f"{file} was cut short while it was in use.")
            contents[number] = content
    return contents


class ExtentFile(io.RawIOBase):
    """An extent for a library that reads files. Only what is read is fetched."""

    def __init__(self, extent: Extent) -> None:
        self._extent, self._at = extent, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._extent.size)[whence]
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        file, start, whole = self._extent
        left = max(0, whole - self._at)
        content = Extent(file, start + self._at, left if size is None or size < 0 else min(size, left)).read()
        self._at += len(content)
        return content

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


def unique(stem: str) -> str:
    """A name that no other attempt at the same task will take."""
    return f"{stem}-{uuid.uuid4().hex[:16]}"


class ExtentWriter(ExitStack):
    """A new file in `folder`, written end to end. Its extents can be read once the `with` block is over."""

    def __init__(self, folder: Location, stem: str) -> None:
        super().__init__()
        self.place = folder / unique(stem)
        self.file: IO[bytes]

    def __enter__(self) -> Self:
        path = self.place.path if isinstance(self.place, Local) else self.enter_context(temporary_folder()) / "extents"
        self.enter_context(os_errors(f"write {path}"))
        with suppress(OSError):  # Opening the file will say why.
            path.parent.mkdir()
        if not isinstance(self.place, Local):
            self.push(lambda failed, *_: None if failed else self.place.parent.put({self.place.name: path}))
        with os_errors(f"write {path}"):
            self.file = self.enter_context(path.open("w+b"))
        return self

    def add(self, content: Any) -> Extent:
        """`content` is bytes or a contiguous array."""
        return Extent(self.place, self.file.tell(), self.file.write(content))

    def add_extent(self, extent: Extent) -> Extent:
        """It is not held whole."""
        start = self.file.tell()
        shutil.copyfileobj(ExtentFile(extent), self.file, PIECE_BYTES)
        return Extent(self.place, start, extent.size)

    def add_file(self, path: Path) -> Extent:
        start = self.file.tell()
        with path.open("rb") as source:
            shutil.copyfileobj(source, self.file)
        return Extent(self.place, start, self.file.tell() - start)
