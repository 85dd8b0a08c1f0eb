"""Recognises boxes and masks, which say where things are in a picture. They must not be taken for its class."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from cnn_mr.datasets.addresses import contents_at
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.pixels import Target, decode
from cnn_mr.datasets.readers.workspace import extent_of
from cnn_mr.datasets.source import split_named, words
from cnn_mr.errors import Error
from cnn_mr.storage.extents import Extent

# Folders whose pictures go with others of the same names.
_SURELY_DERIVED = {"mask", "masks", "segmentation", "segmentations", "seg", "trimaps", "thumbs", "thumbnails", "gt"}
_SURELY_DERIVED |= {"groundtruth", "annotation", "annotations", "annot", "labels"}
_DERIVED = _SURELY_DERIVED | {"label", "target", "targets", "truth"}
_MASK_MARK = r"[-_. ](mask|seg|segmentation|gt)([-_][0-9]{1,2})?"
# CamVid's masks end in `_L`, which outside a folder of masks means left.
_MASK_ENDING, _MASK_FILE = re.compile(f"({_MASK_MARK}|_L)$"), re.compile(rf"{_MASK_MARK}\.\w+$")
_CONTAINERS = {"image", "images", "img", "imgs", "jpegimages"}

_FILES = (".txt", ".xml", ".json", ".jsonl")
_PICTURES_LOOKED_AT, _MOST_MASK_VALUES = 4, 40
_LOOKED_AT, _BYTES_AT_AN_END = 12, 2**15
# YOLO, and then Pascal VOC, CVAT, COCO, LabelMe, Create ML and Label Studio.
_SHAPES = re.compile(rb'\A[0-9]+( +[01]\.[0-9e-]+){4}|<bndbox|<box |"(bbox|shape_type|coordinates|rectanglelabels)"')
_BOX_COLUMNS = [{"xmin", "ymin", "xmax", "ymax"}, {"x1", "y1", "x2", "y2"}, {"bbox"}, {"boxes"}, {"bboxx", "bboxy"}]
_MASK_COLUMNS = {"encodedpixels", "rle", "rlemask", "segmentation"}

ONLY_WHOLE_PICTURES = "cnn-mr learns a class, tags or numbers for a whole picture, and not boxes or masks."


def is_derived(folder: str) -> bool:
    return not _DERIVED.isdisjoint(words(folder)) or folder.endswith("annot")


def is_container(folder: str) -> bool:
    """Whether its name says only that it holds pictures, as `images` and `train_imgs` do."""
    said = {word for word in words(folder) if not split_named(word)}
    return bool(said & _CONTAINERS) and said <= {*_CONTAINERS, "jpeg", "jpg", "png", "all", "raw"}


def _stem(path: str) -> str:
    return os.path.splitext(path.rpartition("/")[2])[0]


def go_with(masks: Sequence[str], pictures: Iterable[str]) -> bool:
    """Whether nearly all of the former have the name of one of the latter."""
    stems = set(map(_stem, pictures)) if masks else set()
    paired = sum(stem in stems or _MASK_ENDING.sub("", stem) in stems for stem in map(_stem, masks))
    return 10 * paired > 9 * len(masks)


def are_masks(listing: Listing, folder: str, candidates: Sequence[str], pictures: Sequence[str]) -> bool:
    """`thumbs up` and `target` are classes too, whose files may be numbered as the others' are. Their pixels tell."""
    if set(words(folder)) <= _SURELY_DERIVED | {"train", "val", "test"} and go_with(candidates, pictures):
        return True
    return _have_few_colours(listing, candidates) and not _have_few_colours(listing, pictures)


def _have_few_colours(listing: Listing, paths: Sequence[str]) -> bool:
    files = contents_at(map(listing.address, paths[:: 1 + len(paths) // _PICTURES_LOOKED_AT]))
    return all(
        not isinstance(planes := decode(file, Target()), str) and len(np.unique(planes[0])) <= _MOST_MASK_VALUES
        for file in files
    )


def masks_beside(paths: Sequence[str]) -> list[str]:
    """As `7_mask.png` is beside `7.png`."""
    if not (named := [(path, path[: end.start()]) for path in paths if (end := _MASK_FILE.search(path))]):
        return []
    stems = {os.path.splitext(path)[0] for path in paths}
    return [path for path, stem in named if stem in stems]


def masks_among(paths: Sequence[str]) -> list[str]:
    """Those, and the pictures in folders such as `masks` if they have the names of others."""
    folders = set(filter(is_derived, {path.rpartition("/")[0] for path in paths}))
    derived = [path for path in paths if path.rpartition("/")[0] in folders]
    others = [path for path in paths if path.rpartition("/")[0] not in folders]
    return sorted([*(derived if go_with(derived, others) else ()), *masks_beside(others)])


def boxes_among(listing: Listing, paths: Iterable[str]) -> str | None:
    """One of those files that has boxes or polygons. A few are looked into, at both ends."""
    files = [path for path in paths if path.lower().endswith(_FILES)]
    for path in files[:: 1 + len(files) // _LOOKED_AT]:
        with suppress(Error):
            file, start, size = extent_of(listing, path)
            length = min(size, _BYTES_AT_AN_END)
            if any(_SHAPES.search(Extent(file, start + at, length).read()) for at in {0, size - length} if length):
                return path
    return None


def refuse_if_any(listing: Listing) -> None:
    """In a source that has no labels, they are likely what the user wants learnt."""
    if masks := masks_among(listing.pictures()):
        raise Error(f"{listing} holds pictures with masks, such as {masks[0]}.\n{ONLY_WHOLE_PICTURES}")
    if path := boxes_among(listing, listing.walk()):
        raise Error(f"{listing} holds pictures with boxes or polygons, as in {path}.\n{ONLY_WHOLE_PICTURES}")


def in_table(header: Sequence[str], first: Sequence[str]) -> str | None:
    """`boxes` or `masks`, by a table's header and its first row."""
    titles = {re.sub(r"[\W_]", "", title.lower()) for title in header}
    if any(titles >= wanted for wanted in _BOX_COLUMNS) or any(
        _SHAPES.search(cell.encode(errors="replace")) for cell in first if cell[:1] in "[{"
    ):
        return "boxes"
    if re.match(r"[0-9]+(,[0-9]+){4}( |$)", first[-1]):  # As YOLO for Keras has them.
        return "boxes"
    return None if titles.isdisjoint(_MASK_COLUMNS) else "masks"
