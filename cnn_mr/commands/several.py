"""Reads several sources as one. The order in which they are given changes nothing."""

import hashlib
import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.commands import sources
from cnn_mr.commands.sources import Given, called
from cnn_mr.datasets import readers
from cnn_mr.datasets.identities import Identities
from cnn_mr.datasets.labels import TAGS, VALUES, Numbers, Targets, sort_key
from cnn_mr.datasets.levels import AS_STORED
from cnn_mr.datasets.manifest import SPLITS
from cnn_mr.datasets.readers import folders, neighbours, prepared
from cnn_mr.datasets.readers.classes import names_in, some, with_one_spelling
from cnn_mr.datasets.readers.labels.sheet import listed
from cnn_mr.datasets.readers.options import NoColumns, Reading
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import is_only_a_split, split_named
from cnn_mr.errors import Error
from cnn_mr.tasks import task_class

log = logging.getLogger(__name__)

_NO_COLUMNS: dict[str, Any] = {"file_column": None, "label_column": (), "group_column": None, "label_pattern": None}
# In shorter names, case tells classes apart: one source may have `a`, and another `A`.
_LEAST_LETTERS = 3


class _Part(NamedTuple):
    """One source. Its `address` is absolute, or for one in memory a hash of what it holds."""

    shown: str
    address: str
    samples: Samples


def read(named: Sequence[Given], opened: Sequence[Any], reading: Reading) -> Samples:
    """`opened` is what `sources.listed` has made of the `named`."""
    if len(named) == 1:
        return sources.read(opened[0], "source", reading)
    pairs = list(zip(named, opened, strict=True))
    has_frames = any(not isinstance(given, str | tuple) for given in named)
    parts = list(_stored([source for given, source in pairs if isinstance(given, str)], reading, has_frames))
    for given, source in pairs:
        if not isinstance(given, str):
            samples = sources.read(source, "source", _plain(reading) if isinstance(source, tuple) else reading)
            parts.append(_Part(called(given), _hash_of(samples), samples))
    parts = sorted({part.address: part for part in parts}.values(), key=lambda part: part.address)
    if len(parts) == 1:
        return parts[0].samples
    _require_alike(parts)
    lists = [part.samples.targets for part in parts if part.samples.targets.kind == TAGS]
    if not reading.tags_have_spaces and any(" " in tag for targets in lists for tag in targets.tags):
        return read(named, opened, reading.changed(tags_have_spaces=True))
    parts = _without_repeats(_split_by_names(_with_one_vocabulary(parts)))
    for shown, _, samples in parts:
        sizes = ", ".join(f"{samples.are_in(split).sum():,} {split}" for split in samples.split_names)
        names = some(names_in(samples.targets))
        log.info("Taking from %s: %s%s.", shown, sizes, f", with the labels {names}" if names else "")
    joined = Samples.joined([_named(part, title) for part, title in zip(parts, _titles(parts), strict=True)])
    has_splits = np.repeat(
        [part.samples.splits.any() or bool(part.samples.prepared) for part in parts],
        [len(part.samples) for part in parts],
    )
    if all(part.samples.prepared for part in parts):
        return joined
    return _with_their_groups(replace(joined, groups=_groups_of(joined), prepared=None), ~has_splits)


def _plain(reading: Reading) -> Reading:
    return reading.changed(**_NO_COLUMNS)


def _stored(given: Sequence[Source], reading: Reading, has_columns: bool) -> Iterator[_Part]:
    """Options for columns apply to the sources that have any. One that lies inside another may be read with that."""
    real_of, unused = cache(_real), list[NoColumns]()
    places: dict[str, set[str]] = {}
    for source in neighbours.gathered(_each_once(given)):
        shown, real = str(source.listing), _real(str(source.listing))
        around = (outer for outer in places if real.startswith(f"{outer}/"))
        if any(_is_in(place, real) for outer in around for place in places[outer]):
            log.info("%s is read as a part of another source, and counts once.", shown)
            continue
        if sources.text_in(source):
            raise Error(f"{shown} is a text, which cannot be one of several sources.\nJoin texts into one file.")
        is_prepared = prepared.is_one(source)
        try:
            fitting = _plain(reading).changed(encoding=None, class_level=None) if is_prepared else reading
            samples, has_columns = _samples_of(source, fitting), has_columns or not is_prepared
        except NoColumns as refusal:
            unused.append(refusal)
            samples = _samples_of(source, _plain(reading))
        if any(real_of(str(other.listing)).startswith(f"{real}/") for other in given):
            places[real] = set(_places(samples, real_of))
        yield _Part(shown, shown if "://" in shown else os.path.abspath(shown), samples)
    if unused and not has_columns:
        raise unused[0]
    for note in unused:
        log.info("%s", note)


def _samples_of(source: Source, reading: Reading) -> Samples:
    try:
        return sources.read(source, "source", reading)
    except folders.Unlabelled:
        if not neighbours.has_one_class(source.listing):
            raise
    samples = folders.read(source._replace(reading=reading), source.listing.picture_folders)
    for note in samples.notes:
        log.warning("%s", note)
    return samples


def _each_once(given: Sequence[Source]) -> list[Source]:
    """Each comes after any that it lies in."""
    once: dict[str, Source] = {}
    for source in sorted(given, key=lambda source: os.path.abspath(str(source.listing))):
        if once.setdefault(_real(str(source.listing)), source) is not source:
            log.info("%s is given twice, and counts once.", source.listing)
    return [once[real] for real in sorted(once)]


def _real(address: str) -> str:
    return address.rstrip("/") if "://" in address else os.path.realpath(address)


def _is_in(place: str, address: str) -> bool:
    return place.startswith(address) and place[len(address) : len(address) + 1] in "/:["


def _places(samples: Samples, real: Callable[[str], str]) -> Iterator[str]:
    """Where each picture lies, by whatever way it was reached."""
    for folder, name in map(posixpath.split, map(samples.pictures.shown, range(len(samples)))):
        yield f"{real(folder)}/{name}"


def _hash_of(samples: Samples) -> str:
    digest = hashlib.sha256(repr([samples.names.tolist(), list(map(sort_key, samples.targets))]).encode())
    for array, _ in samples.pictures.arrays():
        for block in array.blocks():
            digest.update(block.tobytes())
    return digest.hexdigest()


def _require_alike(parts: Sequence[_Part]) -> None:
    first, ours = parts[0], parts[0].samples.targets
    for part in parts:
        if (theirs := part.samples.targets).kind != ours.kind:
            subjects = [task_class(targets.kind).subject for targets in (ours, theirs)]
            raise Error(
                f"{first.shown} holds {subjects[0]}, but {part.shown} holds {subjects[1]}.\n"
                "Give sources with one kind of label, or say which with --task."
            )
        if ours.kind == VALUES and set(ours.at(0).names) != set(theirs.at(0).names):
            raise Error(
                f"{first.shown} has the targets {listed(ours.at(0).names)}, but {part.shown} has "
                f"{listed(theirs.at(0).names)}.\nGive the columns the same names, or choose some with --label-column."
            )
    levels = [part.samples.prepared.inputs.levels if part.samples.prepared else AS_STORED for part in parts]
    for part, its in zip(parts, levels, strict=True):
        if its != AS_STORED and not all(
            other.samples.prepared and its.is_like(like) for other, like in zip(parts, levels, strict=True)
        ):
            raise Error(f"{part.shown} has its bands and range already.\nGive its source in its place.")


def _with_one_vocabulary(parts: Sequence[_Part]) -> list[_Part]:
    """Names are spelt as a data set has them, and targets come in the first source's order."""
    known, changed, first = list[str](), dict[str, Samples](), parts[0].samples.targets
    for _, address, samples in sorted(parts, key=lambda part: not part.samples.prepared):
        if first.kind == VALUES:
            names = first.at(0).names
            labels = [Numbers(names, tuple(map(label.by_name().get, names))) for label in samples.targets.distinct]
            samples = replace(samples, targets=Targets(VALUES, labels, samples.targets.numbers))
        changed[address] = with_one_spelling(samples, known)
        known += (name for name in names_in(changed[address].targets) if len(name) >= _LEAST_LETTERS or name.isdigit())
    return [part._replace(samples=changed[part.address]) for part in parts]


def _split_by_names(parts: Sequence[_Part]) -> Iterator[_Part]:
    """A source such as `val` or `test.csv` is that split, unless it has splits of its own."""
    stems = [re.sub(r"(\.tar)?\.\w+$", "", posixpath.basename(part.address)) for part in parts]
    splits = [split_named(stem) if "/" in part.address else None for part, stem in zip(parts, stems, strict=True)]
    for part, stem, split in zip(parts, stems, splits, strict=True):
        if split in (None, "train") or part.samples.splits.any():
            yield part
        elif "train" in splits or is_only_a_split(stem):
            yield part._replace(samples=part.samples.as_split(str(split)))
        else:
            raise Error(
                f"{part.shown} may be the {split} split, by its name, or more training samples.\n"
                f"For the first, {'pass it as --test' if split == 'test' else 'call it `val`'}. "
                "For the second, give it another name, as a link can."
            )


def _without_repeats(parts: Iterator[_Part]) -> list[_Part]:
    """Two lists may give the same file the same label."""
    kept, earlier, real_of = [], set[int](), cache(_real)
    for part in parts:
        samples = part.samples
        rows = zip(_places(samples, real_of), samples.targets, samples.splits.tolist(), strict=True)
        keys = list(map(hash, rows)) if samples.pictures.are_encoded.all() else []
        if repeats := [row for row, key in enumerate(keys) if key in earlier]:
            log.info("%s pictures of %s are in another source too, and count once.", f"{len(repeats):,}", part.shown)
            samples = samples[np.delete(np.arange(len(samples)), repeats)]
        earlier.update(keys)
        kept += [part._replace(samples=samples)] if len(samples) else []
    return kept


def _titles(parts: Sequence[_Part]) -> list[str]:
    """They order the samples, so they do not depend on the working folder, or on where all the sources lie."""
    parents = [part.address.split("/")[:-1] for part in parts if "/" in part.address]
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*parents, strict=False))))
    return [
        "/".join(part.address.split("/")[shared:]) if "/" in part.address else f"source-{part.address[:8]}"
        for part in parts
    ]


def _named(part: _Part, title: str) -> Samples:
    is_one_file = part.address.lower().endswith(readers.COLLECTIONS)
    names = (f"{title}{':' if is_one_file else '/'}{part.samples.name(row)}" for row in range(len(part.samples)))
    return replace(part.samples, names=np.fromiter(names, object, len(part.samples)))


def _groups_of(samples: Samples) -> Identities:
    """A data set has keys in the place of groups, and those lack a group's last bit."""
    one = np.uint64(1)
    of_keys = np.where(samples.groups >> np.uint64(63), np.uint64(0), samples.groups << one)
    return np.where(samples.identities != 0, of_keys, samples.groups & ~one)


def _with_their_groups(samples: Samples, may_move: NDArray[np.bool_]) -> Samples:
    """Pictures of a source with no splits go where another source has put their group, if that is one split."""
    groups, splits = samples.groups, samples.splits.copy()
    may_move = may_move & samples.pictures.are_encoded & (groups != 0)
    for number, split in enumerate(SPLITS[1:], 1):
        held = np.setdiff1d(groups[samples.splits == number], groups[(samples.splits != number) & ~may_move])
        if (moved := may_move & np.isin(groups, held)).any():
            log.info("%s pictures go to the %s split, since their groups are there.", f"{moved.sum():,}", split)
            splits[moved] = number
    return replace(samples, splits=splits)
