"""Finds where a WebDataset shard's pictures lie, and what its other members say of them. Nothing is unpickled."""

import io
import json
import re
import shutil
import tarfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, islice
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.listing import is_litter
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.archive_checks import DAMAGE, MAX_MEMBERS, damaged, require_end, unpacked_limit
from cnn_mr.errors import Error
from cnn_mr.storage import Location
from cnn_mr.storage.extents import Extent, ExtentFile, ExtentWriter

MAX_FIELD_BYTES = 2**20
# A read of the first size passes over most of a picture. One of the second spares a node many requests.
SKIPPING_BYTES, STREAMING_BYTES = 2**12, 2**22
# A tar is recognised by its first members. In a compressed one, they must be near the start.
PROBED_MEMBERS, PROBED_BYTES = 16, 2**24
_TEXTS = (".cls", ".cls2", ".class", ".label", ".labels", ".index", ".inx", ".id", ".txt", ".text", ".json")


class Request(NamedTuple):
    """The `fields` to keep, in lower case, and the ending of the `picture` to take if a sample has several."""

    fields: Sequence[str]
    picture: str | None = None


class Member(NamedTuple):
    """`says` is a text, or what a JSON file has: its only value, or the values that are asked for by their keys."""

    name: str
    start: int
    size: int
    says: Any = None


class Index(NamedTuple):
    """A sample is named after its picture, which is a span of `file`. One without a picture has the size −1.

    `cells` has each field that some sample has, with None for the others. `offered` are all the first sample's fields,
    and `others` the members that are of no use.
    """

    file: Any
    names: list[str]
    spans: NDArray[np.int64]
    cells: dict[str, list[Any]]
    offered: list[str]
    others: list[str]


def first_members(shard: Extent, request: Request) -> list[Member]:
    """As far as they can be read."""
    members = list[Member]()
    with suppress(*DAMAGE, OSError, RecursionError), _opened(shard, SKIPPING_BYTES) as archive:
        for entry, name in islice(_files_in(archive), PROBED_MEMBERS):
            members.append(Member(name, 0, entry.size, _said_by(archive, entry, request.fields)))
            if _is_compressed(archive) and entry.offset_data + entry.size > PROBED_BYTES:
                break
    return members


def indexed(shard: Extent, shown: str, request: Request, folder: Location, buffer: int) -> Index:
    """A compressed shard cannot be read in places, so its pictures are written end to end into `folder`."""
    members, file, limit = list[Member](), shard.file, unpacked_limit(shard.size)
    try:
        with _opened(shard, buffer) as archive, ExitStack() as held:
            copies = held.enter_context(ExtentWriter(folder, "members")) if _is_compressed(archive) else None
            for entry, name in _files_in(archive):
                if len(members) == MAX_MEMBERS or (copies and entry.offset_data + entry.size > limit):
                    raise Error(f"{shown} is past its limit of {MAX_MEMBERS:,} files or {limit:,} bytes.")
                start = shard.start + entry.offset_data
                if copies and is_picture(name):
                    file, start = copies.place, copies.file.tell()
                    shutil.copyfileobj(_content(archive, entry), copies.file)
                try:
                    says = _said_by(archive, entry, () if len(members) < PROBED_MEMBERS else request.fields)
                except (ValueError, RecursionError) as error:
                    raise Error(f"{shown}/{name} cannot be read ({error}).\nFix or remove that sample.") from error
                members.append(Member(name, start, entry.size, says))
            require_end(archive)
    except (*DAMAGE, OSError) as error:
        raise damaged(shown, error) from error
    return index_of(members, file, shown, request)


def index_of(members: Sequence[Member], file: Any, shown: str, request: Request) -> Index:
    names, spans, rows, others = list[str](), list[tuple[int, int]](), list[dict[str, Any]](), list[str]()
    for key, sample in samples_in(members):
        fields, picture = fields_of(sample), _picture_in(sample, f"{shown}/{key}", request.picture)
        if picture or not fields.keys().isdisjoint(request.fields):
            names.append(picture.name if picture else key)
            spans.append((picture.start, picture.size) if picture else (0, -1))
            rows.append(fields)
        others += (one.name for one in sample.values() if one is not picture and (is_picture(one.name) or not picture))
    cells = {field: [row.get(field) for row in rows] for field in request.fields if any(field in row for row in rows)}
    return Index(file, names, np.array(spans, np.int64).reshape(-1, 2), cells, list(rows[0] if rows else ()), others)


def samples_in(members: Sequence[Member]) -> list[tuple[str, dict[str, Member]]]:
    """Each key, with its members by their endings. An ending that comes again begins another sample of that key.

    A key ends at the first dot of a file's name, unless pictures share names such as `a.1` with other members.
    """
    stems = [re.sub(r"(\.cls\.txt|\.[^./]*)$", "", member.name, flags=re.IGNORECASE) for member in members]
    of_pictures = {stem for stem, member in zip(stems, members, strict=True) if is_picture(member.name)}
    of_others = {stem for stem, member in zip(stems, members, strict=True) if not is_picture(member.name)}
    has_dots = not of_others or any("." in stem.rpartition("/")[2] for stem in of_pictures & of_others)
    samples, latest = list[tuple[str, dict[str, Member]]](), dict[str, dict[str, Member]]()
    for stem, member in zip(stems, members, strict=True):
        key = stem if has_dots else re.sub(r"\.[^/]*$", "", stem)
        ending = member.name[len(key) + 1 :].lower()
        if key not in latest or ending in latest[key]:
            latest[key] = {}
            samples.append((key, latest[key]))
        latest[key][ending] = member
    return samples


def fields_of(sample: dict[str, Member]) -> dict[str, Any]:
    """They are called by a member's ending or by a JSON file's keys. Any member that ends in `.cls` is `cls`."""
    fields, of_json = dict[str, Any](), dict[str, Any]()
    for ending, member in sample.items():
        if isinstance(member.says, dict):
            of_json |= member.says
        elif not is_picture(member.name):
            fields[ending] = member.says
            if re.search(r"(^|\.)cls(\.txt)?$", ending):
                fields.setdefault("cls", member.says)
    return fields | {f"json.{key}" if key in fields else key: value for key, value in of_json.items()}


def _picture_in(sample: dict[str, Member], shown: str, wanted: str | None) -> Member | None:
    """Beside `jpg`, one such as `mask.png` only goes with it."""
    endings = [ending for ending, member in sample.items() if is_picture(member.name)]
    if wanted is not None:
        return sample[wanted] if wanted in endings else None
    plain = [ending for ending in endings if "." not in ending] or endings
    if len(plain) > 1:
        raise Error(f"{shown} has several pictures: {', '.join(plain)}.\nName one ending with --file-column.")
    return sample[plain[0]] if plain else None


def _opened(shard: Extent, buffer: int) -> tarfile.TarFile:
    return tarfile.open(fileobj=io.BufferedReader(ExtentFile(shard), buffer), encoding="utf-8")


def _is_compressed(archive: tarfile.TarFile) -> bool:
    return not isinstance(archive.fileobj, io.BufferedReader)


def _files_in(archive: tarfile.TarFile) -> Iterator[tuple[tarfile.TarInfo, str]]:
    """webdataset passes over names such as `__index__`."""
    for entry in archive:
        parts = [part for part in entry.name.split("/") if part not in ("", ".")]
        is_skipped = not parts or any(map(is_litter, parts)) or re.fullmatch("__.*__", parts[0])
        if entry.isreg() and not (entry.issparse() or is_skipped):
            yield entry, "/".join(parts)


def _content(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes]:
    content = archive.extractfile(entry)
    assert content
    return content


def _said_by(archive: tarfile.TarFile, entry: tarfile.TarInfo, keys: Collection[str]) -> Any:
    """Without `keys`, all of a JSON file's are kept."""
    if not entry.name.lower().endswith(_TEXTS) or entry.size > MAX_FIELD_BYTES:
        return None
    content = _content(archive, entry).read()
    if not entry.name.lower().endswith(".json"):
        is_asked = not keys or entry.name.lower().endswith(tuple(f".{key}" for key in keys))
        return content.decode("utf-8-sig", "replace").strip() if is_asked else None
    if not isinstance(value := json.loads(content), dict):
        return _spelt(value)
    return {key: _spelt(item) for key, item in _flattened(value) if not keys or key in keys or f"json.{key}" in keys}


def _flattened(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    return chain.from_iterable(
        _flattened(value, f"{prefix}{key.lower()}.") if isinstance(value, dict) else [(prefix + key.lower(), value)]
        for key, value in fields.items()
    )


def _spelt(value: Any) -> Any:
    if isinstance(value, list):
        return ["" if item is None else str(item).strip() for item in value]
    return None if value is None or value != value else str(value).strip()
