"""Turns a table of pictures with masks, once tasks have cut them, into a table of tiles with their labels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.identities import Identities, identity_of_text
from cnn_mr.datasets.labels import MASKS, Targets
from cnn_mr.datasets.manifest import NO_LABEL
from cnn_mr.datasets.masks import classes, stored, values
from cnn_mr.datasets.masks.classes import Classes, Told
from cnn_mr.datasets.masks.cutting import Cut, CutTile
from cnn_mr.datasets.masks.tiles import tiles_of
from cnn_mr.datasets.samples import Pictures, Samples, Windows
from cnn_mr.datasets.source import Labels, Rows
from cnn_mr.datasets.thumbnails import BLANK, Thumbnails, thumbnail_of_parts
from cnn_mr.errors import Error
from cnn_mr.storage.extents import Extent

# By a mask's row, the values of each of its tiles.
_Read = dict[int, list[NDArray[np.int64]]]


@dataclass(frozen=True)
class Tiling:
    """Everything by the row of `samples`, which are tiles. Those of one picture follow each other.

    `numbers` are their places among its tiles. The identities and thumbnails of the `wholes` are 0 where a tile is its
    whole picture, which only decoding will tell. Pairs that were `skipped` are there with the cause.
    """

    samples: Samples
    masks: Sequence[Extent]
    labels: Labels
    classes: Classes
    pictures: Rows
    numbers: Rows
    wholes: Identities
    thumbnails: Thumbnails
    skipped: list[tuple[str, str]]


def refusal(shown: str, cause: str, remedy: str) -> Error:
    return Error(f"{shown} {cause}.\n{remedy}, or pass --skip-bad to leave such pairs out.")


def tiling_of(samples: Samples, cuts: Sequence[Cut], told: Told, skip_bad: bool) -> Tiling:
    """Tiles that have no pixel of any class are left out."""
    skipped, is_training = [cut.fault[:2] for cut in cuts if cut.fault], samples.are_in("train")
    sound = {row: _named(cut, told) for row, cut in enumerate(cuts) if not cut.fault}
    read, counts = _values_in(sound, told)
    while smeared := list(values.smeared(counts, [*told.known, *told.ignored_values])):
        rows = list(read)
        for number, odd in smeared:
            some = ", ".join(map(values.named, odd[:: math.ceil(len(odd) / 3)]))
            shown = samples.targets.at(rows[number]).regions[0].shown
            skipped.append((shown, f"has stray values along its edges, such as {some}, {values.SMEARED[0]}"))
            if not skip_bad:
                raise refusal(*skipped[-1], values.SMEARED[1])
            del sound[rows[number]]
        read, counts = _values_in(sound, told)
    if not is_training[list(sound)].any():
        raise Error("every training pair is broken, starting with {}, which {}.".format(*skipped[0]))
    settled = classes.settled(counts, {name for cut in sound.values() for name in cut.names} - {""}, told)
    found = list(_labelled(sound, read, settled))
    if not is_training[[row for row, *_ in found]].any():
        raise Error(f"every pixel of the masks of {told.origin} is ignored.\nCheck --ignore-label and the classes.")
    pictures, places, tiles, labels = zip(*found, strict=True)
    wholes = {row: _whole(samples, row, cuts[row]) for row in dict.fromkeys(pictures)}
    return Tiling(
        _table(samples, cuts, np.array(pictures), places, tiles),
        [tile.mask for tile in tiles],
        _labels(tiles, labels),
        settled,
        np.array(pictures),
        np.array(places),
        np.array([wholes[row][0] for row in pictures], np.uint64),
        np.concatenate([wholes[row][1] for row in pictures]),
        skipped,
    )


def _named(cut: Cut, told: Told) -> Cut:
    """A model's predictions have its classes' numbers, whatever values it learnt them from."""
    if not (cut.is_predicted and told.model and told.legend.names in ((), told.model.classes)):
        return cut
    return cut._replace(names=[*told.model.classes, *[""] * (values.MOST_VALUES - len(told.model.classes))])


def _values_in(cuts: Mapping[int, Cut], told: Told) -> tuple[_Read, list[values.Counted]]:
    """Of the masks that are files of values."""
    files = {row: cut for row, cut in cuts.items() if not cut.names}
    tallies = [[tile.tally for tile in cut.tiles] for cut in files.values()]
    read = values.in_one_encoding(tallies, told.known)
    counts = map(values.counted, tallies, read, (cut.is_jpeg for cut in files.values()))
    return dict(zip(files, read, strict=True)), list(counts)


def _labelled(cuts: Mapping[int, Cut], read: _Read, settled: Classes) -> Iterator[tuple[int, int, CutTile, list[int]]]:
    """Each tile that has a class: its picture's row, its place in that, itself, and its values' classes."""
    numbers = {name: number for number, name in enumerate(settled.names) if name not in settled.ignored_names}
    by_value = {value: numbers[name] for value, name in settled.meanings.items()}
    for row, cut in cuts.items():
        for place, tile in enumerate(cut.tiles):
            if cut.names:
                label = [numbers.get(cut.names[value], NO_LABEL) for value in tile.tally[:, values.VALUE].tolist()]
            else:
                label = [by_value.get(value, NO_LABEL) for value in read[row][place].tolist()]
            if max(label) != NO_LABEL:
                yield row, place, tile, label


def _whole(samples: Samples, row: int, cut: Cut) -> tuple[int, Thumbnails]:
    """A picture's identity and its thumbnail."""
    if parts := [tile.cut_out for tile in cut.tiles if tile.cut_out]:
        identity = identity_of_text("".join(part.digest for part in parts))
        return identity, thumbnail_of_parts([part.thumbnail for part in parts])
    kept = samples.targets.at(row).stored
    return cut.tiles[0].whole, kept.thumbnail if kept else BLANK


def _labels(tiles: Sequence[CutTile], classes_of_values: Sequence[list[int]]) -> Labels:
    labels = np.zeros((len(tiles), max(map(len, classes_of_values)), 2), np.int32)
    labels[..., stored.CLASS] = NO_LABEL
    for label, tile, own in zip(labels, tiles, classes_of_values, strict=True):
        label[: len(own), stored.CLASS], label[: len(own), stored.PIXELS] = own, tile.tally[:, values.PIXELS]
    return labels


def _table(
    samples: Samples, cuts: Sequence[Cut], rows: Rows, places: Sequence[int], tiles: Sequence[CutTile]
) -> Samples:
    """All have the same label, so that any near copy counts as one, whatever its mask is."""
    table = replace(samples, targets=Targets.of(MASKS, ["mask"]).repeated(len(samples)))[rows]
    names: NDArray[Any] = table.names.copy()
    order, shown, windows = np.arange(len(rows)), list[str](), list[Extent]()
    boxes = {row: tiles_of(*cuts[row].sides) for row in set(rows.tolist()) if len(cuts[row].tiles) > 1}
    for index, (row, place, tile) in enumerate(zip(rows.tolist(), places, tiles, strict=True)):
        if tile.cut_out:
            core = boxes[row][place].core
            names[index], order[index] = f"{samples.name(row)}@{core.top},{core.left}", len(rows) + len(windows)
            shown.append(samples.pictures.shown(row))
            windows.append(tile.cut_out.window)
    pictures = Pictures.joined([table.pictures, Pictures.of(Windows(shown, windows), len(windows))])
    return replace(table, names=names, pictures=pictures[order])
