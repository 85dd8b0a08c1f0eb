"""Makes the table of samples of a source of masks, whatever form they have."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.labels import MASKS, Targets
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.manifest import SPLITS
from cnn_mr.datasets.masks.regions import BACKGROUND, Legend, Mask, Polygon, RunLengths
from cnn_mr.datasets.readers.labels.limits import MAX_LABEL
from cnn_mr.datasets.readers.labels.sheet import left_out, listed
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.samples import Files, Samples, split_numbers
from cnn_mr.datasets.source import MAX_CLASSES, class_name, is_only_a_split, natural_order, shared_levels, split_named
from cnn_mr.errors import Error

# Of regions whose source gives them no class.
FOREGROUND = "foreground"


class Entry(NamedTuple):
    """A picture's path within the source, and its mask if it has one."""

    path: str
    mask: Mask | None
    split: str | None


def samples_of(listing: Listing, entries: Sequence[Entry], legend: Legend | None, notes: Iterable[str]) -> Samples:
    paths = [entry.path for entry in entries]
    targets = replace(Targets.of(MASKS, (entry.mask for entry in entries)), legend=legend)
    samples = Samples.of(Files(listing, paths), targets, paths)
    return replace(samples, splits=split_numbers(entry.split for entry in entries), notes=list(notes))


def with_masks(samples: Samples, reading: Reading) -> Samples:
    """A picture with no mask is an error, unless it is to be skipped, or its whole split has none."""
    if not reading.needs_labels:
        return samples
    is_missing = np.array([mask is None for mask in samples.targets.distinct])[samples.targets.numbers]
    notes, is_lost = list(samples.notes), is_missing.copy()
    for split in SPLITS[1:]:
        if (rows := samples.are_in(split)).any() and is_missing[rows].all():
            notes.append(f"Leaving out the {split} split, which has no masks.")
            is_lost[rows] = False
    lost = [samples.pictures.shown(row) for row in np.flatnonzero(is_lost).tolist()]
    return replace(samples[~is_missing], notes=[*notes, *skipped(lost, "picture", "mask", reading)])


def skipped(files: Sequence[str], noun: str, lack: str, reading: Reading) -> list[str]:
    """A note on the files that lack their other half, if they may be left out."""
    if files and reading.needs_labels and not reading.skip_bad:
        others = f", and neither have {len(files) - 1:,} more" if files[2:] else ""
        raise Error(f"{files[0]} has no {lack}{others}.\nAdd it, or pass --skip-bad to leave such {noun}s out.")
    return list(left_out(files, noun, f"with no {lack}"))


def splits_of(paths: Iterable[str]) -> dict[str, str | None]:
    """For each of their folders. Without one for training, `test tubes` is only a folder."""
    parts = {folder: folder.split("/") for folder in set(map(folder_of, paths))}
    shared = shared_levels(parts.values())
    names = {folder: next(filter(split_named, path[shared:]), "") for folder, path in parts.items()}
    has_training = "train" in map(split_named, names.values())
    return {
        folder: split_named(name) if has_training or is_only_a_split(name) else None for folder, name in names.items()
    }


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def region_name(name: object, origin: object) -> str:
    if not isinstance(name, str | int) or not 0 < len(text := class_name(str(name))) <= MAX_LABEL:
        raise Error(f"{origin} has a class whose name is missing, is no text or is too long.")
    return BACKGROUND if text.strip("_").lower() == BACKGROUND else text


def legend_of(names: Iterable[str], origin: object) -> Legend:
    """Of regions."""
    if len(distinct := tuple(dict.fromkeys([BACKGROUND, *names]))) > MAX_CLASSES:
        raise Error(f"{origin} has {len(distinct):,} classes, past the limit of {MAX_CLASSES:,}.")
    return Legend(distinct, origin=str(origin))


def names_among(masks: Iterable[Mask]) -> list[str]:
    """Those of their polygons."""
    names = {region.name for mask in masks for region in mask.regions if isinstance(region, Polygon)}
    return sorted(names, key=natural_order)


def polygon_of(name: str, numbers: object, origin: object, shares: bool = False) -> Polygon:
    """The `numbers` are x and y in turn, or pairs of them."""
    try:
        points = np.array(numbers, np.float64).reshape(-1, 2)
    except (TypeError, ValueError, OverflowError):
        raise Error(f"{origin} has a polygon whose corners are not pairs of numbers.") from None
    if not (np.abs(points) < 2**31).all():
        raise Error(f"{origin} has a polygon with a corner that is missing, or far outside any picture.")
    return Polygon(name, points, shares)


def rectangle_of(name: str, corners: object, origin: object) -> Polygon:
    """The least around those corners."""
    points = polygon_of(name, corners, origin).points
    (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
    return Polygon(name, np.array([[left, top], [right, top], [right, bottom], [left, bottom]]))


def note_on_boxes(origins: Sequence[str]) -> list[str]:
    note = f"Filling the boxes of objects that have no outline ({len(origins):,}): {listed(origins, 2)}"
    return [note] if origins else []


def larger_first(regions: Iterable[Polygon | RunLengths]) -> tuple[Polygon | RunLengths, ...]:
    """So that small ones stay visible."""
    return tuple(sorted(regions, key=_area, reverse=True))


def _area(region: Polygon | RunLengths) -> float:
    if isinstance(region, RunLengths):
        return float(region.runs[:, 1].sum())
    x, y = region.points.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2
