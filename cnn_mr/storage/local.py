"""The local file system."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cnn_mr.errors import os_errors
from cnn_mr.storage.location import Content, Listing, Location, Span

PARTIAL = ".partial"


def write_to_disk(path: Path, content: Content) -> None:
    if isinstance(content, Local):
        shutil.move(content.path, path)
    elif isinstance(content, Location):
        content.save_as(path)
        content.parent.remove([content.name])
    elif isinstance(content, Path):
        shutil.copyfile(content, path)
    else:
        path.write_bytes(content) if isinstance(content, bytes) else content(path)
    with path.open("rb") as file:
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

    def read_spans(self, spans: Iterable[Span]) -> Iterator[bytes]:
        with os_errors(f"read {self}"), self.path.open("rb", buffering=0) as file:
            yield from (os.pread(file.fileno(), size, start) for start, size in spans)

    def save_as(self, path: Path) -> None:
        with os_errors(f"copy {self}"):
            shutil.copyfile(self.path, path)

    @contextmanager
    def on_this_machine(self) -> Iterator[Path]:
        yield self.path

    def put(self, files: Mapping[str, Content]) -> None:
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
