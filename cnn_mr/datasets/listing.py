"""A source's folders and files by their names, wherever they lie. Nothing is fetched until a reader opens it."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Self

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.errors import Error, os_errors
from cnn_mr.storage import Local, Location
from cnn_mr.storage.extents import Extent
from cnn_mr.storage.outputs import Kind, head_of

# What file managers leave behind, besides names that start with a dot.
_LITTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
# `explain` may have written its maps among the pictures. They are known by their names and by a note in the file.
HEAT_ENDING = "-heat.png"
HEAT_MAP = Kind("a heat map", lambda path: b"tEXtSoftware\0cnn-mr" in head_of(path))


class Listing(ABC):
    """A folder. Its `files` and `folders` are sorted, and without litter. A path is relative to it, and has slashes."""

    parent: "Listing | None" = None
    # Set if the source is one file of the folder. It lists the others, which may take a job.
    with_neighbours: "Callable[[], Listing] | None" = None

    def __init__(self, name: str, shown: str) -> None:
        self.name, self._prefix = name, "" if shown == "." else f"{shown.removesuffix('/')}/"

    def __str__(self) -> str:
        return self.shown(self.files[0]) if self.is_one_file else self._prefix.removesuffix("/") or "."

    def shown(self, path: str) -> str:
        """What the user calls it."""
        return path if path.startswith("/") else self._prefix + path

    @cached_property
    @abstractmethod
    def _entries(self) -> tuple[list[str], list["Listing"]]: ...

    @property
    def files(self) -> list[str]:
        return self._entries[0]

    @property
    def folders(self) -> list["Listing"]:
        return self._entries[1]

    def only(self, name: str, with_neighbours: "Callable[[], Listing] | None" = None) -> Self:
        narrowed = copy(self)
        narrowed._entries, narrowed.with_neighbours = ([name], []), with_neighbours or (lambda: self)
        return narrowed

    def narrowed(self, names: Collection[str]) -> Self:
        """As if it had only these files and folders."""
        narrowed, folders = copy(self), [folder for folder in self.folders if folder.name in names]
        narrowed._entries = [name for name in self.files if name in names], folders
        return narrowed

    @property
    def is_one_file(self) -> bool:
        return self.with_neighbours is not None

    def files_ending(self, *suffixes: str) -> list[str]:
        return [name for name in self.files if name.lower().endswith(suffixes)]

    def walk(self, prefix: str = "") -> Iterator[str]:
        """The paths of its files, and then of those in each folder."""
        yield from (prefix + name for name in self.files)
        for folder in self.folders:
            yield from folder.walk(f"{prefix}{folder.name}/")

    def pictures(self, prefix: str = "") -> list[str]:
        return list(filter(is_picture, self.walk(prefix)))

    @property
    def has_loose_pictures(self) -> bool:
        return any(map(is_picture, self.files))

    @property
    def picture_folders(self) -> list["Listing"]:
        return [folder for folder in self.folders if any(map(is_picture, folder.walk()))]

    @abstractmethod
    def address(self, path: str) -> Local | Extent | str: ...

    def has(self, path: str) -> bool:
        """Whether that file is there, even if it is hidden."""
        return os.path.isfile(local) if (local := self.local_path(path)) else isinstance(self.address(path), Extent)

    def stamp(self, path: str) -> str:
        """A file's size, and its time if it is the user's own local file. Empty if it is missing."""
        if not (local := self.local_path(path)):
            return f"{address.size} 0 " if isinstance(address := self.address(path), Extent) else ""
        with suppress(OSError):
            status = os.stat(local)
            return f"{status.st_size} {status.st_mtime_ns if local == self.shown(path) else 0} "
        return ""

    def local_path(self, path: str) -> str | None:
        """Unless the file is remote. Even a remote list may name one of this machine."""
        return path if path.startswith("/") else None

    def leads_nowhere(self, path: str) -> bool:
        return (local := self.local_path(path)) is not None and os.path.islink(local) and not os.path.exists(local)


class LocalListing(Listing):
    """A temporary folder is `shown` as what it was made from."""

    def __init__(self, path: Path, shown: str | None = None, above: tuple[str, ...] = ()) -> None:
        super().__init__(path.absolute().name, shown or str(path))
        self._path, self._is_temporary, self._above = path, shown is not None, above
        self._local_prefix = "" if path == Path() else os.path.join(path, "")

    @cached_property
    def parent(self) -> Listing:  # type: ignore[override]
        shown = os.path.dirname(self._prefix[:-1]) if self._is_temporary else None
        return LocalListing(Path(os.path.normpath(self._path / "..")), shown)

    @cached_property
    def _entries(self) -> tuple[list[str], list[Listing]]:
        files, folders = list[str](), list[str]()
        if (real := os.path.realpath(self._path)) not in self._above:  # A link may lead back up.
            with os_errors(f"read {self}"), os.scandir(self._path) as entries:
                for entry in entries:
                    if not (is_litter(entry.name) or _is_heat_map(entry)):
                        # `is_dir` raises for a loop of links.
                        is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                        (folders if is_folder else files).append(entry.name)
        return sorted(files), [
            LocalListing(self._path / name, self.shown(name) if self._is_temporary else None, (*self._above, real))
            for name in sorted(folders)
        ]

    def local_path(self, path: str) -> str:
        return path if path.startswith("/") else self._local_prefix + path

    def address(self, path: str) -> Local:
        return Local(self._path / path)


class RemoteListing(Listing):
    """A folder in HDFS or S3, or an archive whose members a node has written end to end into one file."""

    def __init__(self, name: str, shown: str, place: Location, is_packed: bool) -> None:
        super().__init__(name, shown)
        self._place, self._is_packed = place, is_packed
        self._spans: dict[str, tuple[int, int]] = {}
        self._folders: dict[str, RemoteListing] = {}

    @classmethod
    def of(cls, files: Iterable[tuple[str, int]], shown: str, place: Location, is_packed: bool = False) -> Listing:
        """`files` are paths and sizes."""
        root, start = cls(shown.rpartition("/")[2], shown, place, is_packed), 0
        for path, size in files:
            *folders, name = parts = path.split("/")
            if not {"", ".", ".."}.isdisjoint(parts):
                raise Error(f"{shown}/{path} has a name that would land outside its folder.")
            listing = root
            for folder in folders:
                listing = listing._folders.get(folder) or listing._add(folder)
            listing._spans[name] = start if is_packed else 0, size
            start += size
        return root

    def _add(self, name: str) -> "RemoteListing":
        place = self._place if self._is_packed else self._place / name
        self._folders[name] = folder = RemoteListing(name, self.shown(name), place, self._is_packed)
        folder.parent = self
        return folder

    @cached_property
    def _entries(self) -> tuple[list[str], list[Listing]]:
        folders: list[Listing] = [self._folders[name] for name in sorted(self._folders) if not is_litter(name)]
        return sorted(name for name in self._spans if not is_litter(name)), folders

    def address(self, path: str) -> Local | Extent | str:
        if path.startswith("/"):
            return Local(Path(path))
        first, _, rest = posixpath.normpath(path).partition("/")
        if rest and (folder := self.parent if first == ".." else self._folders.get(first)):
            return folder.address(rest)
        if rest or first not in self._spans:
            return "does not exist"
        return Extent(self._place if self._is_packed else self._place / first, *self._spans[first])


def is_litter(name: str) -> bool:
    return name[0] == "." or name.lower() in _LITTER


def _is_heat_map(entry: os.DirEntry[str]) -> bool:
    if entry.name.endswith(HEAT_ENDING):
        with suppress(OSError):
            return entry.is_file() and HEAT_MAP.recognises(Path(entry))
    return False
