"""The local file system."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from cnn_mr.errors import os_errors
from cnn_mr.storage.audience import EVERYONE, LISTING, PASSING, READING, Audience, admitted, narrowest, restricted
from cnn_mr.storage.location import Content, Listing, Location, Span, write_content

# How the name of something that is still being written begins and ends.
HIDDEN, PARTIAL = ".cnn-mr-", ".partial"


def partial_folder(parent: Path) -> AbstractContextManager[str]:
    """New and private, so that no link in it can be written through, and nobody reads what is not yet restricted."""
    return tempfile.TemporaryDirectory(PARTIAL, HIDDEN, parent)


def write_to_disk(path: Path, content: Content, audience: Audience) -> None:
    if isinstance(content, Local):
        shutil.move(content.path, path)
    elif isinstance(content, Location):
        content.save_as(path)
        content.parent.remove([content.name])
    elif isinstance(content, Path):
        shutil.copyfile(content, path)
    else:
        write_content(path, content)
    _restrict(path, audience)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _restrict(path: Path, audience: Audience) -> None:
    status = path.stat()
    if (mode := restricted(status.st_mode, _group(status), audience)) != stat.S_IMODE(status.st_mode):
        with suppress(PermissionError):  # FAT and some network file systems have one mode for all their files.
            path.chmod(mode)


def _group(status: os.stat_result) -> str:
    return f"local {status.st_gid}"


def readers_of(paths: Iterable[str], beside: Location) -> Audience:
    """As `Location.readers`, for many files and folders, but not for what those hold. Missing ones do not count."""
    shared = Path(beside.resolved(), "_").parents if isinstance(beside, Local) else ()

    @cache
    def through(folder: str) -> Audience:
        way = (path for path in Path(os.path.realpath(folder), "_").parents if path not in shared)
        return narrowest(admitted(status.st_mode, _group(status), PASSING) for status in map(os.stat, way))

    def gates() -> Iterator[Audience]:
        for path in paths:
            with suppress(OSError):
                status = os.stat(path)
                yield admitted(status.st_mode, _group(status), LISTING if stat.S_ISDIR(status.st_mode) else READING)
                yield through(os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path))

    return narrowest(gates())


def _all_in(top: str) -> Iterator[str]:
    """Itself, and what it holds that is not hidden. A link may lead back up."""
    yield top
    seen = set[str]()
    for folder, subfolders, files in os.walk(top, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in seen
        seen.add(real)
        subfolders[:] = [name for name in subfolders if is_new and name[0] != "."]
        yield from (os.path.join(folder, name) for name in (*subfolders, *files) if name[0] != ".")


@dataclass(frozen=True)
class Local(Location):
    path: Path
    audience: Audience = field(default=EVERYONE, compare=False)

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "Local":
        return Local(self.path / name, self.audience)

    @property
    def parent(self) -> "Local":
        return Local(self.path.parent, self.audience)

    def absolute(self) -> "Local":
        return Local(self.path.absolute(), self.audience)

    def resolved(self) -> str:
        return os.path.realpath(self.path)

    def readers(self, beside: Location) -> Audience:
        return readers_of(_all_in(self.resolved()), beside)

    def for_audience(self, audience: Audience) -> "Local":
        return replace(self, audience=audience)

    def restrict(self) -> None:
        with os_errors(f"restrict {self}"):
            _restrict(self.path, self.audience)

    def make_folder(self) -> None:
        with os_errors(f"write {self}"):
            if not self.path.is_dir():
                self.path.mkdir(parents=True, exist_ok=True)
                _restrict(self.path, self.audience)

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
            (target := self / name).parent.make_folder()
            with os_errors(f"write {target}"), partial_folder(target.path.parent) as folder:
                write_to_disk(partial := Path(folder, target.path.name), content, self.audience)
                partial.replace(target.path)

    def remove(self, names: Iterable[str]) -> None:
        for path in (self.path / name for name in names):
            with os_errors(f"remove {path}"):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                path.unlink(missing_ok=True)
