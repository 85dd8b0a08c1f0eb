"""Temporary folders for what must be unpacked or listed before it can be read.

A remote file gets a stand-in: a local file of its size with nothing in it. So the readers find their way by names as
they do in any folder, and only the tasks fetch the pictures.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from cnn_mr.datasets.cells import Cell
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.whereabouts import Whereabouts
from cnn_mr.errors import Error, os_errors
from cnn_mr.storage import Local, Location, UserStorage
from cnn_mr.storage.audience import Audience, narrowest
from cnn_mr.storage.extents import Extent
from cnn_mr.storage.local import readers_of
from cnn_mr.storage.temporary import remove_abandoned_folders, temporary_folder

# Relative names, and sizes.
Files = Iterable[tuple[str, int]]

_PIECE_BYTES = 2**24


def is_archive(path: Path) -> bool:
    return bool(re.search(r"\.(zip|tar|tgz|tbz2?|txz|tar( ?\(\d+\))?\.(gz|bz2|xz))$", path.name, re.IGNORECASE))


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


class Nodes(Protocol):
    """They spare this machine's link. None means that they cannot."""

    def files_in(self, folder: UserStorage) -> Files | None: ...

    def unpacked(self, archive: Location) -> tuple[Location, Files] | None:
        """A file that has its members end to end."""


class Workspace(ExitStack):
    """An error that leaves it names the user's files, not our copies."""

    def __init__(self, nodes: Nodes | None = None) -> None:
        super().__init__()
        remove_abandoned_folders()
        self._nodes = nodes
        # The users' files and folders that have been read.
        self.sources: list[Location] = []
        self._stands_for: dict[str, str] = {}
        self._parents: dict[Path, Location] = {}
        # For each folder of stand-ins, where the file of a relative name starts.
        self._origins: dict[str, Callable[[str], tuple[Location, int]]] = {}
        self._filled: set[Path] = set()
        # For each Parquet file, its extent, its column of pictures, and the first row of each row group.
        self._tables: dict[str, tuple[Extent, str, list[int]]] = {}

    def folder(self, stands_for: object) -> Path:
        folder = self.enter_context(temporary_folder())
        self._stands_for[str(folder)] = self.shown(stands_for)
        return folder

    def shown(self, text: object) -> str:
        shown = str(text)
        for folder, original in self._stands_for.items():
            shown = shown.replace(folder, original)
        return shown

    def fetch(self, place: Location) -> Path:
        kind = place.kind()
        if kind == "missing":
            raise Error(f"{place} does not exist.")
        self.sources.append(place)
        if isinstance(place, Local):
            return place.path
        assert isinstance(place, UserStorage)
        if kind == "folder":
            files = self._nodes.files_in(place) if self._nodes else None
            return self._stand_ins(place, place.files() if files is None else files, lambda name: (place / name, 0))
        folder = self._stand_ins(place.parent, [(place.name, place.size())], lambda _: (place, 0))
        self._parents[folder] = place.parent
        if not (is_picture(place.name) or is_archive(folder / place.name) or is_parquet(folder / place.name)):
            self.fill([folder / place.name])
        return folder / place.name

    def readers(self, pictures: Iterable[str], beside: Location) -> Audience:
        """Who may read all the sources, and these pictures too, which a list may have named anywhere."""
        folders = (*self._stands_for, *(f"{place}/" for place in self.sources))
        elsewhere = (file for file in pictures if "/." in file or not file.startswith(folders))
        users = (file for file in elsewhere if self.shown(file) == file)
        return narrowest([*(place.readers(beside) for place in self.sources), readers_of(users, beside)])

    def folder_around(self, file: Path) -> Path:
        """With the file's neighbours, which `fetch` left behind."""
        return self.fetch(self._parents[file.parent]) if file.parent in self._parents else file.parent

    def unpacked_by_nodes(self, archive: Path) -> Path | None:
        """Stand-ins for its members, if it is one itself and the nodes can reach it."""
        origin = self.whereabouts(archive)
        if not (self._nodes and isinstance(origin, Extent) and isinstance(origin.file, UserStorage)):
            return None
        if origin.file.name != archive.name or not (unpacked := self._nodes.unpacked(origin.file)):
            return None
        place, members = unpacked[0], list(unpacked[1])
        # As arrays, they take a quarter of a dict's memory.
        names = np.array([os.fsencode(name) for name, _ in members], bytes)
        starts, order = np.cumsum([0, *(size for _, size in members)]), np.argsort(names)

        def origin_of(name: str) -> tuple[Location, int]:
            return place, int(starts[order[names.searchsorted(os.fsencode(name), sorter=order)]])

        return self._stand_ins(archive, members, origin_of)

    def extent_of(self, path: Path) -> Extent:
        with os_errors(f"read {path}"):
            return (
                own
                if isinstance(own := self.whereabouts(path), Extent)
                else Extent(Local(path), 0, path.stat().st_size)
            )

    def cells_in(self, path: Path, column: str, row_groups: Sequence[int]) -> list[str]:
        """What stands for a file's name, for the picture in each row of a Parquet file."""
        self._tables[str(path)] = self.extent_of(path), column, [0, *accumulate(row_groups)]
        return [f"{path}[{row}]" for row in range(sum(row_groups))]

    def file_with(self, path: str) -> str:
        """Itself, unless it stands for a cell."""
        return table if self._tables and (table := path.rpartition("[")[0]) in self._tables else path

    def whereabouts(self, path: Path | str) -> Whereabouts:
        if isinstance(path, str) and (table := self.file_with(path)) != path:
            (extent, column, starts), row = self._tables[table], int(path[len(table) + 1 : -1])
            group = bisect_right(starts, row) - 1
            return Cell(*extent, column, group, row - starts[group])
        text = os.path.normpath(path) if self._origins else ""
        for folder, origin in self._origins.items():
            if text.startswith(folder) and os.path.isfile(path) and not (self._filled and Path(path) in self._filled):
                return Extent(*origin(text.removeprefix(folder)), os.path.getsize(path))
        return Local(Path(path))

    def fill(self, paths: Iterable[Path]) -> None:
        """Give those that are stand-ins their content."""
        for path in paths:
            if isinstance(origin := self.whereabouts(path), Extent):
                file, start, size = origin
                with os_errors(f"fetch {path}"), path.open("wb") as copy:
                    for done in range(0, size, _PIECE_BYTES):
                        copy.write(Extent(file, start + done, min(_PIECE_BYTES, size - done)).read())
                self._filled.add(path)

    def _stand_ins(self, stands_for: object, files: Files, origin: Callable[[str], tuple[Location, int]]) -> Path:
        folder, made = self.folder(stands_for), {""}
        for name, size in files:
            if not {"", ".", ".."}.isdisjoint(name.split("/")):
                raise Error(f"{stands_for}/{name} has a name that would land outside its folder.")
            with os_errors(f"list {stands_for}/{name}"):
                if (inner := name.rpartition("/")[0]) not in made:
                    os.makedirs(f"{folder}/{inner}", exist_ok=True)
                    made.add(inner)
                with open(f"{folder}/{name}", "wb", buffering=0) as file:
                    file.truncate(size)
        self._origins[f"{folder}/"] = origin
        return folder

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        if isinstance(error, Error):
            error.args = (self.shown(error),)
        super().__exit__(kind, error, trace)
