"""Reads masks that are pictures themselves: `masks/7.png` for `images/7.jpg`, or `7_mask.png` beside `7.png`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.masks.regions import Legend, Mask, MaskFile
from cnn_mr.datasets.readers import annotations
from cnn_mr.datasets.readers.encodings import text_of
from cnn_mr.datasets.readers.labels.sheet import left_out
from cnn_mr.datasets.readers.masks import legends
from cnn_mr.datasets.readers.masks.pairing import File, Pairing, pairing_of, stem_of
from cnn_mr.datasets.readers.masks.table import (
    FOREGROUND,
    Entry,
    folder_of,
    legend_of,
    samples_of,
    skipped,
    splits_of,
    with_masks,
)
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import split_named
from cnn_mr.errors import Error

_MOST_LOOKED_INTO = 6
_OF_VOC = re.compile(r"(^|/)ImageSets/Segmentation/[^/]+\.txt$", re.IGNORECASE)


def find(source: Source) -> Pairing | None:
    """If the user asks for masks and no name shows them, their few colours may, as with `y` beside `x`."""
    listing, by_folder = source.listing, defaultdict(list)
    if (pairing := pairing_of(paths := listing.pictures())) or source.reading.kind != MASKS:
        return pairing
    for path in paths:
        by_folder[folder_of(path)].append(path)
    if not 1 < len(by_folder) <= _MOST_LOOKED_INTO:
        return None
    of_masks = {folder for folder, its in by_folder.items() if annotations.have_few_colours(listing, its)}
    return pairing_of(paths, of_masks) if of_masks else None


def read(source: Source, pairing: Pairing) -> Samples:
    listing, name, masks = source.listing, FOREGROUND if pairing.are_parts else None, dict[str, Mask]()
    for picture, paths in pairing.masks.items():
        files = tuple(MaskFile(listing.address(path), listing.shown(path), name) for path in paths)
        masks[picture] = Mask(files[0].shown, files)
    folders = map(folder_of, pairing.mask_paths)
    return paired_samples(
        source, pairing, masks, legend_of([name], listing) if name else legends.around(source, folders)
    )


def paired_samples(
    source: Source, pairing: Pairing, masks: dict[str, Mask], legend: Legend | None, notes: Iterable[str] = ()
) -> Samples:
    """`masks` are what the files of the `pairing` hold, by picture."""
    _require_one_each(source, pairing)
    listing, listed = source.listing, _listed_splits(source)
    by_folder = splits_of(picture.path for picture in pairing.pictures)
    if not (listed or any(by_folder.values())):
        of_masks = splits_of(pairing.mask_paths)
        splits = {picture: of_masks[folder_of(paths[0])] for picture, paths in pairing.masks.items()}
    else:
        splits = {one.path: listed.get(one.stem) or by_folder[folder_of(one.path)] for one in pairing.pictures}
    entries = [
        Entry(picture.path, masks.get(picture.path), splits.get(picture.path))
        for picture in _meant(pairing, by_folder)
        if not listed or picture.stem in listed
    ]
    if not any(entry.mask for entry in entries):
        raise Error(f"{listing} has no picture with a mask among those that ImageSets/Segmentation lists.")
    others = sorted({picture.path for picture in pairing.pictures} - {entry.path for entry in entries})
    notes = [
        *notes,
        *skipped(list(map(listing.shown, pairing.strays)), "mask", "picture", source.reading),
        *left_out(others, "picture", "in no list of ImageSets/Segmentation" if listed else "in folders with no masks"),
    ]
    return with_masks(samples_of(listing, entries, legend, notes), source.reading)


def _require_one_each(source: Source, pairing: Pairing) -> None:
    owners = dict[str, str]()
    for picture, masks in pairing.masks.items():
        if masks[1:] and not pairing.are_parts:
            raise _two(source, picture, "masks", masks)
        if (other := owners.setdefault(masks[0], picture)) != picture:
            raise _two(source, masks[0], "pictures", [other, picture])


def _two(source: Source, path: str, noun: str, others: Sequence[str]) -> Error:
    advice = "Remove one, or give a CSV that lists each picture with its mask."
    return Error(f"{source.listing.shown(path)} has two {noun}, {others[0]} and {others[1]}.\n{advice}")


def _meant(pairing: Pairing, splits: dict[str, str | None]) -> Iterator[File]:
    """Not those in a folder of another kind, such as `previews`, nor a cover picture at the top."""
    paired = [picture for picture in pairing.pictures if picture.path in pairing.masks]
    trees, folders = {picture.tree for picture in paired}, {folder_of(picture.path) for picture in paired}
    with_masks = {splits[folder] for folder in folders}
    for picture in pairing.pictures:
        folder, tree = folder_of(picture.path), picture.tree
        if splits[folder] not in with_masks:
            is_meant = splits[folder] not in (None, "train")
        else:
            is_meant = bool(folder) and any(tree[:end] in trees for end in range(len(tree) + 1))
        if is_meant or folder in folders:
            yield picture


def _listed_splits(source: Source) -> dict[str, str]:
    """By stem, as Pascal VOC has them. `trainval` and CVAT's `default` yield to any other list."""
    lists = {path: split_named(stem_of(path)) or "train" for path in source.listing.walk() if _OF_VOC.search(path)}
    return {
        stem_of(f"{line.strip()}.jpg"): lists[path]
        for path in sorted(lists, key=lambda path: lists[path] != "train")
        for line in text_of(source.path(path), source.reading.encoding).splitlines()
        if line.strip()
    }
