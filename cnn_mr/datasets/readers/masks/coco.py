"""Reads COCO's JSON, whose regions are polygons or run lengths. There may be a file for each split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cnn_mr.datasets.masks.regions import Mask, Polygon, RunLengths
from cnn_mr.datasets.readers import annotations
from cnn_mr.datasets.readers.labels.sheet import left_out
from cnn_mr.datasets.readers.masks.documents import as_format, json_of, size_of
from cnn_mr.datasets.readers.masks.table import (
    Entry,
    folder_of,
    larger_first,
    legend_of,
    note_on_boxes,
    polygon_of,
    rectangle_of,
    region_name,
    samples_of,
    splits_of,
    with_masks,
)
from cnn_mr.datasets.readers.tables.file_list import paths_of
from cnn_mr.datasets.readers.tables.found import finder_for
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import split_named
from cnn_mr.errors import Error

# More are those of each picture.
_MOST_FILES = 100
_KEYS = rb'"(segmentation|iscrowd|supercategory|coco_url)"'


class Document(NamedTuple):
    path: str
    content: dict[str, Any]


def find(source: Source) -> list[Document]:
    """Those in which most objects have more than a box. COCO's own `instances` come with others."""
    paths = [path for path in source.listing.walk() if path.lower().endswith(".json")]
    paths = [path for path in paths if path.rpartition("/")[2].startswith("instances")] or paths
    if len(paths) > _MOST_FILES:
        return []
    paths = [path for path in paths if annotations.has_at_an_end(source.listing, path, _KEYS)]
    found = (Document(path, content) for path, (_, content) in zip(paths, json_of(source, paths), strict=True))
    documents = [document for document in found if _has_regions(document.content)]
    return [document for document in documents if split_named(document.path)] or documents


def _has_regions(content: Any) -> bool:
    if not (isinstance(content, dict) and "images" in content and isinstance(content.get("annotations"), list)):
        return False
    objects = content["annotations"]
    return 2 * sum(isinstance(one, dict) and bool(one.get("segmentation")) for one in objects) > len(objects)


def read(source: Source, documents: Sequence[Document]) -> Samples:
    parts, absent, listed_by = list[Samples](), list[str](), dict[str, str]()
    for document in documents:
        with as_format("COCO", shown := source.listing.shown(document.path)):
            part = _samples(source, document, split_named(document.path) if documents[1:] else None)
        if part is None:
            absent.append(shown)
            continue
        for path in paths_of(part):
            if listed_by.setdefault(path, document.path) != document.path:
                source.the_one_of([listed_by[path], document.path])
        parts.append(part)
    if not parts:
        raise Error(f"{absent[0]} lists pictures that are not there.\nPut them into its folder, or one beside it.")
    samples = Samples.joined(parts)
    notes = [*samples.notes, *left_out(absent, "file", "whose pictures are not there")]
    if (others := len(source.listing.pictures()) - len(samples)) > 0:
        notes.append(f"Leaving out {others:,} of the pictures, which no JSON lists.")
    return with_masks(replace(samples, notes=notes), source.reading)


def _samples(source: Source, document: Document, split: str | None) -> Samples | None:
    """A picture with no objects is all background."""
    shown, content = source.listing.shown(document.path), document.content
    finder, images = finder_for(source.listing, document.path), {str(one["id"]): one for one in content["images"]}
    files = [image["file_name"].replace("\\", "/") for image in images.values()]
    if len(images) < len(content["images"]) or len(set(files)) < len(files):
        raise Error(f"{shown} has two images with the same id or file_name.")
    if not any(map(finder.knows, files)):
        return None
    names, regions, boxes = _class_names(content, shown), defaultdict[str, list[Polygon | RunLengths]](list), []
    for one in content["annotations"]:
        origin = f"{shown} (annotation {one.get('id', '')})"
        for key, known in (("image_id", images), ("category_id", names)):
            if str(one[key]) not in known:
                raise Error(f"{origin} has the {key} {one[key]}, which the file does not list.")
        regions[str(one["image_id"])] += _regions(one, names[str(one["category_id"])], origin)
        boxes += [] if one.get("segmentation") else [origin]
    paths = finder.paths(files, [split or "train"] * len(files))
    by_folder, entries = splits_of(paths), []
    for (key, image), file, path in zip(images.items(), files, paths, strict=True):
        mask = Mask(f"{shown} ({file})", larger_first(regions[key]), size_of(image.get("height"), image.get("width")))
        entries.append(Entry(path, mask, split or by_folder[folder_of(path)]))
    return samples_of(finder.root, entries, legend_of(names.values(), shown), note_on_boxes(boxes))


def _class_names(content: dict[str, Any], shown: str) -> dict[str, str]:
    """By id. Roboflow lists the others' supercategory too, which no object has."""
    used, categories = {str(one["category_id"]) for one in content["annotations"]}, content["categories"]
    parents = {one.get("supercategory") for one in categories if one.get("supercategory") != one["name"]}
    return {
        str(one["id"]): region_name(one["name"], shown)
        for one in categories
        if str(one["id"]) in used or one["name"] not in parents
    }


def _regions(one: dict[str, Any], name: str, origin: str) -> list[Polygon | RunLengths]:
    """A crowd belongs to its class as any object does."""
    if not (given := one.get("segmentation")):
        x, y, width, height = one["bbox"]
        return [rectangle_of(name, [x, y, x + width, y + height], origin)]
    if not isinstance(given, dict):
        return [polygon_of(name, part, origin) for part in (given if isinstance(given[0], list) else [given])]
    counts = np.array(_unpacked(text) if isinstance(text := given["counts"], str) else text, np.int64).ravel()
    height, width = given["size"]
    if counts.sum() != height * width or (counts < 0).any():
        raise Error(f"{origin} has run lengths that do not add up to its size, {width}×{height}.")
    runs = np.stack([np.cumsum(counts) - counts, counts], axis=1)[1::2]
    return [RunLengths(name, runs[runs[:, 1] > 0])]


def _unpacked(text: str) -> list[int]:
    """A character has five bits of a signed number, and a sixth if more follow. Most count from the last but one."""
    counts, value, shift = list[int](), 0, 0
    for code in text.encode("ascii"):
        bits = code - 48
        value, shift = value | (bits & 0x1F) << shift, shift + 5
        if not bits & 0x20 or shift > 60:
            value -= (1 << shift) if bits & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
