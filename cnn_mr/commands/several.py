"""Reads several sources as one. The order in which they are given changes nothing."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from cnn_mr.commands import sources
from cnn_mr.commands.joining import Part, joined, places_of, real_address, require_alike
from cnn_mr.commands.sources import Given, called
from cnn_mr.datasets.labels import TAGS, sort_key
from cnn_mr.datasets.readers import folders, neighbours, prepared
from cnn_mr.datasets.readers.options import NoColumns, Reading
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

_NO_COLUMNS: dict[str, Any] = {"file_column": None, "label_column": (), "group_column": None, "label_pattern": None}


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
            parts.append(Part(called(given), _hash_of(samples), samples))
    parts = sorted({part.address: part for part in parts}.values(), key=lambda part: part.address)
    if len(parts) == 1:
        return parts[0].samples
    require_alike(parts, reading)
    lists = [part.samples.targets for part in parts if part.samples.targets.kind == TAGS]
    if not reading.tags_have_spaces and any(" " in tag for targets in lists for tag in targets.tags):
        return read(named, opened, reading.changed(tags_have_spaces=True))
    return joined(parts)


def _plain(reading: Reading) -> Reading:
    return reading.changed(**_NO_COLUMNS)


def _stored(given: Sequence[Source], reading: Reading, has_columns: bool) -> Iterator[Part]:
    """Options for columns apply to the sources that have any. One that lies inside another may be read with that."""
    real_of, unused = cache(real_address), list[NoColumns]()
    places: dict[str, set[str]] = {}
    for source in neighbours.gathered(_each_once(given)):
        shown, real = str(source.listing), real_address(str(source.listing))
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
            places[real] = set(places_of(samples, real_of))
        yield Part(shown, shown if "://" in shown else os.path.abspath(shown), samples)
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
        if once.setdefault(real_address(str(source.listing)), source) is not source:
            log.info("%s is given twice, and counts once.", source.listing)
    return [once[real] for real in sorted(once)]


def _is_in(place: str, address: str) -> bool:
    return place.startswith(address) and place[len(address) : len(address) + 1] in "/:["


def _hash_of(samples: Samples) -> str:
    digest = hashlib.sha256(repr([samples.names.tolist(), list(map(sort_key, samples.targets))]).encode())
    for array, _ in samples.pictures.arrays():
        for block in array.blocks():
            digest.update(block.tobytes())
    return digest.hexdigest()
