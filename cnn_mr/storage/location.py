"""The few things that cnn-mr asks of storage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeAlias

from cnn_mr.errors import os_errors
from cnn_mr.storage.audience import OWNER, Audience
from cnn_mr.storage.temporary import temporary_folder

# A file's bytes, a function that writes it to a path, a local file to copy, or a stored file to move.
Content: TypeAlias = "bytes | Callable[[Path], object] | Path | Location"
# Where a stretch of a file starts, and its size.
Span = tuple[int, int]
Kind = Literal["missing", "file", "folder"]


def write_content(path: Path, content: bytes | Callable[[Path], object]) -> None:
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        content(path)


class Listing(NamedTuple):
    kind: Kind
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

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def absolute(self) -> Self:
        return self

    def resolved(self) -> str:
        """Its one address, however it was spelt."""
        return str(self)

    def readers(self, beside: "Location") -> Audience:
        """Who may read all of it. A folder that it shares with `beside` protects both alike, and does not count."""
        return OWNER

    def for_audience(self, audience: Audience) -> Self:
        """What is made at or below the result is closed to all others, in storage that has permissions."""
        return self

    def restrict(self) -> None:  # noqa: B027
        """Close what is there already to all outside its audience."""

    def make_folder(self) -> None:  # noqa: B027
        """Unless it exists, or the storage has no empty folders."""

    @abstractmethod
    def look(self) -> Listing: ...

    def kind(self) -> Kind:
        """Remote storage tells this without listing what a folder holds."""
        return self.look().kind

    @abstractmethod
    def read(self) -> bytes: ...

    @abstractmethod
    def read_spans(self, spans: Iterable[Span]) -> Iterator[bytes]: ...

    @abstractmethod
    def save_as(self, path: Path) -> None:
        """Copy this file to this machine, without holding it in memory."""

    @abstractmethod
    def put(self, files: Mapping[str, Content]) -> None:
        """Write files into this folder, in order, making folders as needed. Each appears whole or not at all."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """Remove these files or folders from this folder, if they are there."""

    @contextmanager
    def on_this_machine(self) -> Iterator[Path]:
        """This file, or a temporary copy of it."""
        with temporary_folder() as folder:
            self.save_as(folder / self.name)
            yield folder / self.name


class Remote(Location):
    def put(self, files: Mapping[str, Content]) -> None:
        for name, content in files.items():
            target = self / name
            if isinstance(content, Path):
                target.upload(content)
            elif isinstance(content, Location):
                if not target.take_over(content):
                    with content.on_this_machine() as path:
                        target.upload(path)
                content.parent.remove([content.name])
            else:
                with os_errors(f"write {target}"), temporary_folder() as folder:
                    write_content(path := folder / "content", content)
                    target.upload(path)

    @abstractmethod
    def upload(self, path: Path) -> None:
        """Make this file a copy of a local one."""

    def take_over(self, other: Location) -> bool:
        """Give this file the other's content if the storage can do that by itself, and say whether it could."""
        return False


class UserStorage(Remote):
    """A service in which users keep their pictures and runs."""

    @abstractmethod
    def files(self) -> Iterator[tuple[str, int]]:
        """The relative name and the size of each file in this folder and those below it."""

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def create(self, name: str, content: bytes) -> bool:
        """Write a file into this folder unless it exists, and say whether it was written."""
