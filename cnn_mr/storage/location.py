"""The few things that cnn-mr asks of storage. They take many files at once, because each call to HDFS starts a JVM."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Self


class Listing(NamedTuple):
    kind: Literal["missing", "file", "folder"]
    names: frozenset[str] = frozenset()


class Location(ABC):
    """A file or a folder. Every failure is an `Error` that names it."""

    @abstractmethod
    def __str__(self) -> str: ...

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    def absolute(self) -> Self:
        return self

    def is_same_as(self, other: "Location") -> bool:
        return str(self) == str(other)

    @abstractmethod
    def look(self) -> Listing: ...

    @abstractmethod
    def read(self) -> bytes: ...

    @abstractmethod
    def put(self, files: Mapping[str, bytes | Path]) -> None:
        """Write files into this folder, in order, making folders as needed. Each appears whole or not at all."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """Remove these files or folders from this folder, if they are there."""


class Remote(Location):
    @abstractmethod
    def download_all(self, folder: Path) -> None:
        """Everything in this folder and those below it."""

    @abstractmethod
    def create(self, name: str, content: bytes) -> bool:
        """Write a file into this folder unless it exists, and say whether it was written."""

    @abstractmethod
    def download(self, names: Iterable[str], folder: Path) -> None: ...

    @abstractmethod
    def read_all(self, prefix: str) -> bytes:
        """The files in this folder whose names start with `prefix`, end to end."""
