"""Unpacks a zip or tar into a temporary folder. Only plain files are made, and only inside it."""

import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from cnn_mr.datasets.listing import LocalListing
from cnn_mr.datasets.readers.archive_checks import DAMAGE, MAX_MEMBERS, damaged, require_end, unpacked_limit
from cnn_mr.datasets.readers.encodings import DOS, encoding_of, note_if_guessed
from cnn_mr.datasets.readers.labels.limits import SMALL_BYTES, check_width
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.errors import Error, os_errors

_SAYS_UTF_8 = 0x800


def is_archive(name: str) -> bool:
    return bool(re.search(r"\.(zip|tar|tgz|tbz2?|txz|tar( ?\(\d+\))?\.(gz|bz2|xz))$", name, re.IGNORECASE))


def is_tar(name: str) -> bool:
    return is_archive(name) and not name.lower().endswith(".zip")


def opened(source: Source) -> Source:
    """Itself, unless it is an archive. The nodes unpack a remote one, if they can."""
    listing, reading, workspace = source
    if not (listing.is_one_file and is_archive(name := listing.files[0])):
        return source
    if not reading.encoding and (unpacked := workspace.unpacked_by_nodes(listing, name)):
        return source.within(unpacked)
    folder = unpack(source.path(name), workspace.folder(listing), reading.encoding)
    return source.within(LocalListing(folder, str(listing)))


def unpack(path: Path, folder: Path, encoding: str | None = None) -> Path:
    """`encoding` is that of a zip's names, if they are not UTF-8."""
    with os_errors(f"unpack {path} into {folder.parent}"):
        try:
            guard, is_zip = _Guard(path, folder), path.suffix.lower() in (".zip", ".npz")
            for place, content in _zip(path, guard, encoding) if is_zip else _tar(path, guard):
                place.parent.mkdir(parents=True, exist_ok=True)
                with content, place.open("wb") as file:
                    shutil.copyfileobj(content, file)
        except UnicodeDecodeError as error:
            raise Error(
                f"{path} has file names that cannot be decoded.\nUnpack it yourself, and give the folder."
            ) from error
        except (RuntimeError, NotImplementedError) as error:
            cause = "it needs a password" if "password" in str(error) else error
            raise Error(f"{path} cannot be unpacked ({cause}).\nUnpack it yourself, and give the folder.") from error
        except (zipfile.BadZipFile, *DAMAGE) as error:
            raise damaged(path, error) from error
    return folder


class _Guard:
    """Sees each member before anything of it is written."""

    def __init__(self, archive: Path, folder: Path) -> None:
        self._archive, self._folder, self._members, self._bytes = archive, folder, 0, 0
        self._allowed = unpacked_limit(archive.stat().st_size)
        self._free = shutil.disk_usage(folder).free

    def place(self, name: str) -> Path:
        parts = name.replace("\\", "/").split("/")  # Some Windows programs write backslashes.
        if ".." in parts or (name and not parts[0]):
            raise Error(f"{self._archive} has a member that would land outside its folder: {name}")
        return self._folder.joinpath(*parts)

    def admit(self, name: str, size: int) -> Path:
        self._members, self._bytes = self._members + 1, self._bytes + size
        if self._members > MAX_MEMBERS or self._bytes > self._allowed:
            limit = f"{MAX_MEMBERS:,} files" if self._members > MAX_MEMBERS else f"{self._allowed:,} bytes"
            raise Error(
                f"{self._archive} unpacks to more than its limit of {limit}.\n"
                "If you trust it, unpack it yourself and give what it holds."
            )
        if self._bytes > self._free:
            raise Error(f"{self._folder.parent} has no room to unpack {self._archive}.\nSet TMPDIR to a larger disk.")
        return self.place(name)


def _zip(path: Path, guard: _Guard, given: str | None) -> Iterator[tuple[Path, IO[bytes]]]:
    # Neither says so, but a Mac writes UTF-8 names, and Windows those of its country's code page.
    with zipfile.ZipFile(path) as archive:
        names = [member.orig_filename for member in archive.infolist() if not member.flag_bits & _SAYS_UTF_8]
    encoding = given or encoding_of("\n".join(names).encode("cp437"), DOS)
    with zipfile.ZipFile(path, metadata_encoding=encoding) as archive:
        note_if_guessed(path, encoding, given, archive.namelist() if not all(map(str.isascii, names)) else ())
        admitted = [(member, guard.admit(member.filename, member.file_size)) for member in archive.infolist()]
        for member, place in admitted:
            if member.filename.endswith(("/", "\\")):
                place.mkdir(parents=True, exist_ok=True)
            else:
                if path.suffix.lower() == ".npz" and member.file_size > SMALL_BYTES:
                    _check_text(archive.open(member), f"{path}:{place.stem}")
                yield place, archive.open(member)


def _check_text(array: IO[bytes], origin: str) -> None:
    """One huge label makes every other as wide, and a gigabyte of them takes seconds to unpack."""
    with array, suppress(ValueError):  # Its reader explains any other fault.
        if np.lib.format.read_magic(array) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(array)
            if dtype.kind in "SU":
                check_width(shape, dtype, origin)


def _tar(path: Path, guard: _Guard) -> Iterator[tuple[Path, IO[bytes]]]:
    with tarfile.open(path, encoding="utf-8") as archive:
        links = []
        for member in archive:
            place = guard.admit(member.name, member.size)
            if member.isdir():
                place.mkdir(parents=True, exist_ok=True)
            elif member.issym() or member.islnk():
                links.append((member, place))
            elif content := archive.extractfile(member):
                yield place, content
        require_end(archive)
        for member, place in links:
            target = (place.parent / member.linkname if member.issym() else guard.place(member.linkname)).resolve()
            if not target.is_relative_to(guard.place("").resolve()) or not target.is_file():
                raise Error(f"{path} has a link to something other than one of its files: {member.name}")
            if target != place.resolve():
                yield guard.admit(member.name, target.stat().st_size), target.open("rb")
