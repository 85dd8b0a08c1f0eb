"""The local file system."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cnn_mr.errors import os_errors
from cnn_mr.storage.location import Listing, Location

PARTIAL = ".partial"


def write_to_disk(path: Path, content: bytes | Path) -> None:
    """A file given by its path is moved."""
    if isinstance(content, Path):
        content.replace(path)
        return
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@dataclass(frozen=True)
class Local(Location):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "Local":
        return Local(self.path / name)

    @property
    def parent(self) -> "Local":
        return Local(self.path.parent)

    def absolute(self) -> "Local":
        return Local(self.path.absolute())

    def is_same_as(self, other: Location) -> bool:
        return isinstance(other, Local) and os.path.realpath(self.path) == os.path.realpath(other.path)

    def look(self) -> Listing:
        with os_errors(f"read {self}"):
            if self.path.is_dir():
                return Listing("folder", frozenset(os.listdir(self.path)))
            return Listing("file" if self.path.exists() else "missing")

    def read(self) -> bytes:
        with os_errors(f"read {self}"):
            return self.path.read_bytes()

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        for name, content in files.items():
            path = self.path / name
            partial = path.with_name(f".{path.name}{PARTIAL}")
            with os_errors(f"write {path}"):
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    write_to_disk(partial, content)
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)

    def remove(self, names: Iterable[str]) -> None:
        for path in (self.path / name for name in names):
            with os_errors(f"remove {path}"):
                if path.is_dir():
                    shutil.rmtree(path)
                path.unlink(missing_ok=True)
