"""Lists a command's sources, and keeps the temporary folders for what must be fetched or unpacked to be read."""

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from cnn_mr.datasets.listing import Listing, LocalListing, RemoteListing
from cnn_mr.datasets.pixels import MAX_THREADS, in_threads
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tar_index import SKIPPING_BYTES, Index, Request, indexed
from cnn_mr.datasets.samples import Samples
from cnn_mr.errors import Error, os_errors
from cnn_mr.storage import Local, Location, UserStorage
from cnn_mr.storage.audience import Audience, narrowest
from cnn_mr.storage.extents import Extent
from cnn_mr.storage.local import readers_of
from cnn_mr.storage.temporary import remove_abandoned_folders, temporary_folder

# Paths within a folder, and sizes.
Files = Iterable[tuple[str, int]]

_PIECE_BYTES = 2**24


class Nodes(Protocol):
    """They spare this machine's link. None means that they cannot."""

    def files_in(self, folder: UserStorage) -> Files | None: ...

    def unpacked(self, archive: Location) -> tuple[Location, Files] | None:
        """A file that has its members end to end."""

    def indexed(self, shards: Sequence[tuple[Extent, str]], request: Request) -> list[Index] | None:
        """Each shard comes with what it is called."""


class Workspace(ExitStack):
    """An error that leaves it names the user's files, not our copies."""

    def __init__(self, nodes: Nodes | None = None) -> None:
        super().__init__()
        remove_abandoned_folders()
        self._nodes = nodes
        # The users' files and folders that have been read.
        self.sources: list[Location] = []
        self._originals: dict[str, str] = {}
        self._copies: dict[str, Path] = {}

    def folder(self, original: object) -> Path:
        folder = self.enter_context(temporary_folder())
        self._originals[str(folder)] = str(original)
        return folder

    def shown(self, text: object) -> str:
        shown = str(text)
        for folder, original in reversed(self._originals.items()):
            shown = shown.replace(folder, original)
        return shown

    def first_line(self, error: Error) -> str:
        return self.shown(error).splitlines()[0]

    def listing(self, place: Location) -> Listing:
        kind = place.kind()
        if kind == "missing":
            is_pattern = re.search(r"\{\d+\.\.\d+\}|\*", str(place))
            advice = "\nPatterns are not expanded. Give the folder that the files are in." if is_pattern else ""
            raise Error(f"{place} does not exist.{advice}")
        self.sources.append(place)
        if isinstance(place, Local):
            if kind == "folder":
                return LocalListing(place.path, self._originals.get(str(place)))
            return LocalListing(place.path.parent).only(place.name)
        assert isinstance(place, UserStorage)
        if kind == "folder":
            files = self._nodes.files_in(place) if self._nodes else None
            return RemoteListing.of(place.files() if files is None else files, str(place), place)
        around = RemoteListing.of([(place.name, place.size())], str(place.parent), place.parent)
        return around.only(place.name, lambda: self.listing(place.parent))

    def unpacked_by_nodes(self, listing: Listing, name: str) -> Listing | None:
        """If it is a whole remote file, and they can reach it."""
        if not (self._nodes and isinstance(place := getattr(listing.address(name), "file", None), UserStorage)):
            return None
        unpacked = self._nodes.unpacked(place) if place.name == name else None
        return unpacked and RemoteListing.of(unpacked[1], str(listing), unpacked[0], is_packed=True)

    def indexed(self, listing: Listing, paths: Sequence[str], request: Request) -> list[Index]:
        """WebDataset shards. This machine passes over their pictures, and has threads wait for remote storage."""
        shards = [(extent_of(listing, path), listing.shown(path)) for path in paths]
        if self._nodes and (indexes := self._nodes.indexed(shards, request)):
            return indexes
        folder, threads = Local(self.folder(listing)), 1 if listing.local_path(paths[0]) else MAX_THREADS
        return list(in_threads(lambda shard: indexed(*shard, request, folder, SKIPPING_BYTES), shards, threads))

    def fetch(self, place: Location) -> Path:
        """That file, or a copy of it on this machine."""
        return self.path(self.listing(place), place.name)

    def path(self, listing: Listing, name: str) -> Path:
        """Likewise. The copies of one folder's files lie together."""
        if local := listing.local_path(name):
            return Path(local)
        folder, _, last = listing.shown(name).rpartition("/")
        if folder not in self._copies:
            self._copies[folder] = self.folder(folder)
        if not (path := self._copies[folder] / last).exists():
            file, start, size = extent_of(listing, name)
            with os_errors(f"fetch {path}"), path.open("wb") as copy:
                for done in range(0, size, _PIECE_BYTES):
                    copy.write(Extent(file, start + done, min(_PIECE_BYTES, size - done)).read())
        return path

    def readers(self, tables: Iterable[Samples], beside: Location) -> Audience:
        """Who may read all the sources, and these samples' files too, which a list may have named anywhere."""
        temporary, sources = tuple(self._originals), tuple(f"{place}/" for place in self.sources)
        files = (file for table in tables for file in table.local_files())
        users = (file for file in files if not file.startswith(temporary))
        elsewhere = (file for file in users if "/." in file or not f"{file}/".startswith(sources))
        return narrowest([*(place.readers(beside) for place in self.sources), readers_of(elsewhere, beside)])

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        if isinstance(error, Error):
            error.args = (self.shown(error),)
        super().__exit__(kind, error, trace)


class Source(NamedTuple):
    """What a reader is given: a listing, how the user wants it read, and room for copies."""

    listing: Listing
    reading: Reading
    workspace: Workspace

    def path(self, name: str) -> Path:
        return self.workspace.path(self.listing, name)

    def within(self, listing: Listing) -> "Source":
        return self._replace(listing=listing)

    def the_one_of(self, names: Sequence[str]) -> str:
        if len(names) > 1:
            raise Error(
                f"{self.listing} holds both {names[0]} and {names[1]}.\n"
                "Name one file as the source, and another with --test if it is the test split."
            )
        return names[0]


def extent_of(listing: Listing, path: str) -> Extent:
    address = listing.address(path)
    if isinstance(address, str):
        raise Error(f"{listing.shown(path)} {address}.")
    with os_errors(f"read {listing.shown(path)}"):
        return Extent(address, 0, address.path.stat().st_size) if isinstance(address, Local) else address
