"""Creates, replaces and removes files where users keep theirs. Every command's `--out` goes through here.

A command replaces only what it recognises as its own output. Anything else takes `--overwrite`, and even that never
reaches an input, or a name that the command would not write itself.
"""

import errno
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from cnn_mr.errors import Error, os_errors
from cnn_mr.storage.audience import EVERYONE, Audience, narrowest
from cnn_mr.storage.local import Local
from cnn_mr.storage.location import Content, Location, write_content
from cnn_mr.storage.locks import LOCK, Claim, exclusive

_SEAL = "user.cnn-mr.sha256"
_HEAD_BYTES = 2**16


class Taken(Error):
    """Something is in the way that only `--overwrite` may replace."""


class Kind(NamedTuple):
    """A kind of file that a command writes. People edit those that are `sealed`, which makes them theirs."""

    noun: str
    recognises: Callable[[Path], bool]
    sealed: bool = False


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


@dataclass(frozen=True)
class Output:
    """A command's `--out`, with what the command reads, and whether it was given `--overwrite`."""

    place: Location
    inputs: Sequence[Location] = ()
    overwrite: bool = False

    def __truediv__(self, name: str) -> Self:
        return replace(self, place=self.place / name)

    def for_audience(self, audience: Audience) -> Self:
        return replace(self, place=self.place.for_audience(audience))

    @property
    def is_link(self) -> bool:
        return isinstance(self.place, Local) and self.place.path.is_symlink()

    def restrict(self, names: Iterable[str]) -> None:
        """Bring files that an earlier command left in the folder down to this one's audience."""
        for name in names:
            (self.place / name).restrict()

    # What may be replaced.

    @cached_property
    def _inputs(self) -> dict[str, Location]:
        """Those in the same storage, by their addresses. Each ends in a slash, so that a prefix is a folder above."""
        return {f"{given.resolved().rstrip('/')}/": given for given in self.inputs if type(given) is type(self.place)}

    @cached_property
    def _addresses(self) -> set[str]:
        """If it is a link, both that and what it leads to."""
        link = [f"{self.place.parent.resolved().rstrip('/')}/{self.place.name}"] if self.is_link else []
        return {f"{address.rstrip('/')}/" for address in (self.place.resolved(), *link)}

    def input_around(self) -> Location | None:
        """The one that it is, or lies in."""
        for address, given in self._inputs.items():
            if any(place.startswith(address) for place in self._addresses):
                return given
        return None

    def input_among(self, name: str) -> Location | None:
        """The one that would be lost with this entry of the folder. The whole folder may lie in a source, unread."""
        for folder in self._addresses:
            entry = f"{folder}{name}/"
            for address, given in self._inputs.items():
                if address.startswith(entry) or (address.startswith(folder) and entry.startswith(address)):
                    return given
        return None

    def require_consent(self, obstacle: str, advice: str = "Choose another --out, or pass --overwrite.") -> None:
        """To replace something that is not the same work's earlier output. The `obstacle` follows this place's name."""
        if given := self.input_around():
            raise _would_be_lost(self.place, given)
        if not self.overwrite:
            raise Taken(f"{self.place} {obstacle}.\n{advice}")

    # A file.

    def require_room_for(self, kind: Kind) -> bool:
        """Says whether a file would be replaced."""
        if (found := self.place.kind()) == "missing":
            return False
        if found == "folder" or (isinstance(self.place, Local) and not self.place.path.is_file()):
            raise Error(
                f"{self.place} exists, and is not a file that {kind.noun} could replace.\nChoose another --out."
            )
        if self.overwrite or self.input_around() or not self._holds(kind):
            edited = ", or has been changed since" if kind.sealed else ""
            self.require_consent(f"exists, and is not {kind.noun} that cnn-mr wrote{edited}")
        return True

    def write(self, kind: Kind, content: bytes | Callable[[Path], object], audience: Audience = EVERYONE) -> None:
        """It appears whole or not at all, and is no more readable than the file that it replaces."""

        def written(path: Path) -> None:
            write_content(path, content)
            if kind.sealed:
                with suppress(AttributeError, OSError):
                    os.setxattr(path, _SEAL, _digest(path))
            self.require_room_for(kind)  # That may have taken hours.

        if self.require_room_for(kind):
            audience = narrowest([audience, self.place.readers(self.place)])
        self.place.parent.for_audience(audience).put({self.place.name: written})

    def _holds(self, kind: Kind) -> bool:
        """An empty file, as mktemp makes, has nothing to lose."""
        with self.place.on_this_machine() as path, os_errors(f"read {self.place}"):
            is_checked = kind.sealed and isinstance(self.place, Local)
            return not path.stat().st_size or (kind.recognises(path) and not (is_checked and _has_changed(path)))

    # A folder.

    def require_folder(self, ours: Callable[[Location], bool], wanted: str = "an empty folder") -> None:
        """For one that is not yet the command's. `ours` knows what a killed command leaves."""
        found = self.place.look()
        if found.kind == "file":
            raise Error(f"{self.place} exists, and is not a folder.\nChoose another --out.")
        if not all(name.startswith(".") or ours(self.place / name) for name in sorted(found.names)):
            self.require_consent(f"exists and is not {wanted}")

    @contextmanager
    def claimed(self, writer: str, keeps_lock: bool = False) -> Iterator[Claim]:
        """Keeps other writers out. A folder that was made for this goes again if it stays empty."""
        with self.removed_if_unused(), exclusive(self.place, writer) as claim:
            try:
                yield _Guarded(claim, self)
            finally:
                with suppress(Error):
                    if isinstance(self.place, Local) and not keeps_lock and not (self.place / LOCK).read():
                        claim.remove([LOCK])

    @contextmanager
    def removed_if_unused(self) -> Iterator[None]:
        is_new = self.place.kind() == "missing"
        try:
            yield
        finally:
            if is_new and isinstance(self.place, Local):
                with suppress(OSError):
                    self.place.path.rmdir()

    def require_no_input(self, names: Iterable[str]) -> None:
        """Among these entries of the folder, as far as they exist."""
        for name in names:
            if (given := self.input_among(name)) and (self.place / name).kind() != "missing":
                raise _would_be_lost(self.place / name, given)


class _Guarded(Claim):
    """It changes nothing if an input would be lost."""

    def __init__(self, claim: Claim, output: Output) -> None:
        self._claim, self._output = claim, output

    def check(self) -> None:
        self._claim.check()

    def put(self, files: Mapping[str, Content]) -> None:
        self._output.require_no_input(files)
        self._claim.put(files)

    def remove(self, names: Iterable[str]) -> None:
        self._output.require_no_input(names := list(names))
        self._claim.remove(names)


def _would_be_lost(place: Location, given: Location) -> Error:
    what = "is one of the inputs" if place.resolved() == given.resolved() else f"belongs to the input {given}"
    return Error(f"{place} {what}, and is never replaced.\nChoose another --out.")


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _has_changed(path: Path) -> bool:
    """An editor that saves a new file drops the seal. Where files have no extended attributes, nobody can tell."""
    try:
        return os.getxattr(path, _SEAL) != _digest(path)
    except (AttributeError, OSError) as error:
        return getattr(error, "errno", None) == errno.ENODATA
