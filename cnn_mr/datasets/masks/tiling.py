"""Turns a table of pictures with masks, once tasks have cut them, into a table of tiles with their labels."""

from collections.abc import Sequence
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
from cnn_mr.datasets.masks.regions import MaskFile
from cnn_mr.datasets.masks.tiles import tiles_of
from cnn_mr.datasets.samples import Pictures, Samples, Windows
from cnn_mr.datasets.source import Labels, Rows
from cnn_mr.datasets.thumbnails import BLANK, Thumbnails, thumbnail_of_parts
from cnn_mr.errors import Error
from cnn_mr.storage.extents import Extent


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
    skipped = [cut.fault[:2] for cut in cuts if cut.fault]
    whole = {row: cut for row, cut in enumerate(cuts) if not cut.fault}
    while True:
        files = {row: cut for row, cut in whole.items() if not cut.names}
        tallies = [[tile.tally for tile in cut.tiles] for cut in files.values()]
        read = values.in_one_encoding(tallies, told.known)
        counts = list(map(values.counted, tallies, read, (cut.is_jpeg for cut in files.values())))
        rows = list(files)
        if not (smeared := list(values.smeared(counts, [*told.known, *told.ignored_values]))):
            break
        for number, odd in smeared:
            [file] = samples.targets.at(rows[number]).regions
            assert isinstance(file, MaskFile)
            some = ", ".join(map(values.named, odd[:: -(-len(odd) // 3)]))
            cause = f"has stray values along its edges, such as {some}, {values.SMEARED[0]}"
            if not skip_bad:
                raise refusal(file.shown, cause, values.SMEARED[1])
            skipped.append((file.shown, cause))
            del whole[rows[number]]
    if not any(samples.are_in("train")[list(whole)]):
        raise Error("every training pair is broken, starting with {}, which {}.".format(*skipped[0]))
    settled = classes.settled(counts, {name for cut in whole.values() for name in cut.names} - {""}, told)
    numbers = {name: number for number, name in enumerate(settled.names) if name not in settled.ignored_names}
    by_value = {value: numbers[name] for value, name in settled.meanings.items()}
    read_by_row, found = dict(zip(files, read, strict=True)), list[tuple[int, int, CutTile, list[int]]]()
    for row, cut in whole.items():
        for number, tile in enumerate(cut.tiles):
            if cut.names:
                own = [numbers.get(cut.names[value], NO_LABEL) for value in tile.tally[:, values.VALUE].tolist()]
            else:
                own = [by_value.get(value, NO_LABEL) for value in read_by_row[row][number].tolist()]
            found += [(row, number, tile, own)] * (max(own) != NO_LABEL)
    if not any(samples.are_in("train")[[row for row, *_ in found]]):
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
