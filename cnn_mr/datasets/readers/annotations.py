"""Recognises boxes and masks, which say where things are in a picture. They must not be taken for its class."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from cnn_mr.datasets.addresses import contents_at
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.pixels import Decoded, Target, decode
from cnn_mr.datasets.readers.workspace import extent_of
from cnn_mr.datasets.source import split_named, words
from cnn_mr.errors import Error
from cnn_mr.storage.extents import Extent

# Folders whose pictures go with others of the same names.
_SURELY_DERIVED = {"mask", "masks", "segmentation", "segmentations", "seg", "trimaps", "thumbs", "thumbnails", "gt"}
_SURELY_DERIVED |= {"groundtruth", "annotation", "annotations", "annot", "labels", "segs"}
_DERIVED = _SURELY_DERIVED | {"label", "target", "targets", "truth", "ann", "manual"}
_MASK_MARK = r"[-_. ](mask|seg|segmentation|gt)([-_][0-9]{1,2})?"
# CamVid's masks end in `_L`, which outside a folder of masks means left.
_MASK_ENDING, _MASK_FILE = re.compile(f"({_MASK_MARK}|_L)$"), re.compile(rf"{_MASK_MARK}\.\w+$")
_CONTAINERS = {"image", "images", "img", "imgs", "jpegimages"}

_FILES = (".txt", ".xml", ".json", ".jsonl")
_PICTURES_LOOKED_AT, _MOST_MASK_VALUES, _FLAT_SHARE = 4, 40, 0.7
_LOOKED_AT, _BYTES_AT_AN_END = 12, 2**15
# YOLO, and then Pascal VOC, CVAT, COCO, LabelMe, Create ML and Label Studio.
_BOXES = rb'\A[0-9]+( +[01]\.[0-9e-]+){4}|<bndbox|<box |"(bbox|shape_type|coordinates|rectanglelabels)"'
_BOX_COLUMNS = [{"xmin", "ymin", "xmax", "ymax"}, {"x1", "y1", "x2", "y2"}, {"bbox"}, {"boxes"}, {"bboxx", "bboxy"}]

NO_BOXES = "cnn-mr learns masks and polygons, or a class, tags or numbers for a whole picture, but not boxes."
HOW_MASKS_PAIR = "Give each mask its picture's name, in masks/ beside images/, or list the pairs in a CSV."


def is_derived(folder: str) -> bool:
    return not _DERIVED.isdisjoint(words(folder)) or folder.endswith("annot")


def is_container(folder: str) -> bool:
    """Whether its name says only that it holds pictures, as `images` and `train_imgs` do."""
    said = {word for word in words(folder) if not split_named(word)}
    return bool(said & _CONTAINERS) and said <= {*_CONTAINERS, "jpeg", "jpg", "png", "all", "raw", "dir"}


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
        return words(folder) not in (["mask"], ["masks"]) or not are_photographs(listing, candidates)
    return have_few_colours(listing, candidates) and not have_few_colours(listing, pictures)


def have_few_colours(listing: Listing, paths: Sequence[str]) -> bool:
    return all(map(_has_few_colours, _some(listing, paths)))


def are_photographs(listing: Listing, paths: Sequence[str]) -> bool:
    """A mask that was saved as a JPEG has many values too, but is mostly flat."""
    return not any(
        isinstance(planes, str) or _has_few_colours(planes) or np.mean(np.diff(planes[0]) == 0) > _FLAT_SHARE
        for planes in _some(listing, paths)
    )


def _some(listing: Listing, paths: Sequence[str]) -> Iterator[Decoded]:
    files = contents_at(map(listing.address, paths[:: 1 + len(paths) // _PICTURES_LOOKED_AT]))
    return (decode(file, Target()) for file in files)


def _has_few_colours(planes: Decoded) -> bool:
    return not isinstance(planes, str) and len(np.unique(planes[0])) <= _MOST_MASK_VALUES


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


def has_at_an_end(listing: Listing, path: str, pattern: bytes) -> bool:
    with suppress(Error):
        file, start, size = extent_of(listing, path)
        length = min(size, _BYTES_AT_AN_END)
        # Without its zeros, UTF-16 reads as ASCII.
        ends = (Extent(file, start + at, length).read().replace(b"\0", b"") for at in {0, size - length} if length)
        return any(re.search(pattern, end) for end in ends)
    return False


def boxes_among(listing: Listing, paths: Iterable[str]) -> str | None:
    """One of those files that has boxes. A few are looked into."""
    files = [path for path in paths if path.lower().endswith(_FILES)]
    return next((path for path in files[:: 1 + len(files) // _LOOKED_AT] if has_at_an_end(listing, path, _BOXES)), None)


def refuse_if_any(listing: Listing) -> None:
    """In a source that has no labels, they are likely what the user wants learnt."""
    if masks := masks_among(listing.pictures()):
        raise Error(
            f"{listing} holds pictures with masks, such as {masks[0]}, and no other labels.\n"
            "Masks are for --task segmentation, and its models."
        )
    if path := boxes_among(listing, listing.walk()):
        raise Error(f"{listing} holds pictures with boxes, as in {path}.\n{NO_BOXES}")


def has_boxes(header: Sequence[str], first: Sequence[str]) -> bool:
    """By a table's header and its first row."""
    titles = {re.sub(r"[\W_]", "", title.lower()) for title in header}
    return (
        any(titles >= wanted for wanted in _BOX_COLUMNS)
        or any(re.search(_BOXES, cell.encode(errors="replace")) for cell in first if cell[:1] in "[{")
        or bool(re.match(r"[0-9]+(,[0-9]+){4}( |$)", first[-1]))  # As YOLO for Keras has them.
    )
