"""Reads YOLO's polygons: a text for each picture, whose lines have a class's number and then shares of the sides."""

import os
import re
from contextlib import suppress
from typing import Any

import yaml

from cnn_mr.datasets.masks.regions import Mask, Polygon
from cnn_mr.datasets.readers.encodings import text_of
from cnn_mr.datasets.readers.masks import legends
from cnn_mr.datasets.readers.masks.documents import as_format, texts_of
from cnn_mr.datasets.readers.masks.table import (
    Entry,
    folder_of,
    larger_first,
    legend_of,
    names_among,
    note_on_boxes,
    polygon_of,
    rectangle_of,
    region_name,
    samples_of,
    skipped,
    splits_of,
    with_masks,
)
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.errors import Error

SETTINGS = (".yaml", ".yml")
_LINE = re.compile(r"\s*[0-9]+(\.0*)?(\s+-?[01](\.[0-9e-]*)?){4,}\s*")
_LOOKED_AT = 50
# Programs write corners that lie a little outside the picture.
_MOST_SHARE = 1.5


def find(source: Source) -> dict[str, str]:
    """Each picture's text, if most lines in a few of them are polygons. Those of poses look the same."""
    if not (texts := {path for path in source.listing.walk() if path.endswith(".txt")}):
        return {}
    places = ((path, text) for path in source.listing.pictures() for text in _texts_for(path))
    found = {path: text for path, text in places if text in texts}
    filled = [text for text in found.values() if not source.listing.stamp(text).startswith("0 ")]
    looked_at, counts = filled[:: 1 + len(filled) // _LOOKED_AT], list[int]()
    with suppress(Error):  # Captions may be in any encoding.
        for _, text in texts_of(source, looked_at):
            counts += (len(line.split()) - 1 for line in text.splitlines() if _LINE.fullmatch(line))
    are_polygons = 2 * sum(count > 4 and count % 2 == 0 for count in counts) > len(counts)
    return found if are_polygons and "kpt_shape" not in _settings(source)[1] else {}


def _texts_for(picture: str) -> tuple[str, str]:
    beside = f"{os.path.splitext(picture)[0]}.txt"
    return beside, re.sub(r"^(.*/|)(?:images|Images|JPEGImages)/", r"\1labels/", beside)


def _settings(source: Source) -> tuple[str, dict[str, Any]]:
    """What the file with the classes' names is called, and what it says."""
    for listing, path in legends.files_in(source.listing, [""], lambda name: name.lower().endswith(SETTINGS)):
        text = text_of(source.within(listing).path(path), source.reading.encoding)
        try:
            settings = yaml.load(text, yaml.BaseLoader)  # A class may be called `no`.
        except (yaml.YAMLError, RecursionError) as error:
            raise Error(f"{listing.shown(path)} is not valid YAML ({getattr(error, 'problem', error)}).") from error
        if isinstance(settings, dict) and "names" in settings:
            return listing.shown(path), settings
    return "", {}


def _class_names(source: Source, texts: dict[str, str]) -> tuple[str, dict[int, str]]:
    shown, settings = _settings(source)
    if not settings:
        legend = legends.around(source, map(folder_of, texts.values()))
        return (legend.origin, dict(zip(legend.values, legend.names, strict=True))) if legend else ("", {})
    with as_format("Ultralytics", shown):
        given = settings["names"]
        names = enumerate(given) if isinstance(given, list) else given.items()
        return shown, dict(sorted((int(key), region_name(name, shown)) for key, name in names))


def read(source: Source, texts: dict[str, str]) -> Samples:
    """A picture with no text, or an empty one, is all background, unless its whole split has none."""
    listing, (named_by, names) = source.listing, _class_names(source, texts)
    masks, boxes = dict[str, Mask](), list[str]()
    for path, (shown, text) in zip(texts, texts_of(source, list(texts.values())), strict=True):
        lines = [(f"{shown}, line {number}", line.split()) for number, line in enumerate(text.splitlines(), 1)]
        masks[path] = Mask(shown, larger_first(_region(*line, names, named_by) for line in lines if line[1]))
        boxes += (origin for origin, cells in lines if len(cells) == 5)
    pictures, folders = listing.pictures(), {*map(folder_of, texts), *map(folder_of, texts.values())}
    by_folder = splits_of(pictures)
    labelled, entries = {by_folder[folder_of(path)] for path in texts}, []
    for path in pictures:
        if (split := by_folder[folder_of(path)]) not in labelled and split not in (None, "train"):
            entries.append(Entry(path, None, split))
        elif folder_of(path) in folders:
            entries.append(Entry(path, masks.get(path) or Mask(listing.shown(path), ()), split))
    of_texts, used = folders.difference(map(folder_of, pictures)), set(texts.values())
    strays = [path for path in listing.walk() if folder_of(path) in of_texts and path not in used]
    strays = [listing.shown(path) for path in strays if path.endswith(".txt") and not legends.is_legend(path)]
    notes = [*skipped(strays, "file", "picture", source.reading), *note_on_boxes(boxes)]
    if empty := sum(entry.path not in texts for entry in entries if entry.mask):
        notes.append(f"Taking {empty:,} of the pictures, which have no file of labels, as all background.")
    if others := len(pictures) - len(entries):
        notes.append(f"Leaving out {others:,} of the pictures, whose folders have no labels.")
    legend = legend_of(names.values() or names_among(masks.values()), named_by or listing)
    return with_masks(samples_of(listing, entries, legend, notes), source.reading)


def _region(origin: str, cells: list[str], names: dict[int, str], named_by: str) -> Polygon:
    if not (number := re.fullmatch(r"([0-9]{1,9})(\.0*)?", cells[0])) or len(cells) < 5:
        raise Error(f"{origin} is not a class's number and a polygon's corners.")
    if names and int(number[1]) not in names:
        raise Error(f"{origin} has the class {number[1]}, which {named_by} does not name.")
    polygon = polygon_of(name := names.get(int(number[1]), number[1]), cells[1:], origin, shares=True)
    if abs(polygon.points).max() > _MOST_SHARE:
        raise Error(f"{origin} has corners outside the picture.\nGive them as shares of its sides, from 0 to 1.")
    if len(polygon.points) > 2:
        return polygon
    centre, sides = polygon.points
    return rectangle_of(name, [centre - sides / 2, centre + sides / 2], origin)._replace(shares=True)
