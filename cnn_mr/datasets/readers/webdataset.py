"""Reads WebDataset shards: tars in which `7.jpg` goes with `7.cls` or `7.json`. The pictures stay in place."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cnn_mr.datasets.labels import TAGS, VALUES, Targets
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import archives
from cnn_mr.datasets.readers.labels import every_row, labelled_rows, split_by_folders
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet, left_out, listed
from cnn_mr.datasets.readers.labels.units import USUAL_TITLES
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tar_index import Index, Request, fields_of, first_members, samples_in
from cnn_mr.datasets.readers.workspace import Source, extent_of
from cnn_mr.datasets.samples import Files, Pictures, Samples, split_numbers
from cnn_mr.datasets.source import split_named
from cnn_mr.errors import Error
from cnn_mr.storage.extents import Extent

log = logging.getLogger(__name__)

# Members' endings and JSON's keys, in the order in which they are preferred.
_LABELS = ("cls", "cls.txt", "json.cls", "label", "label.txt", "json.label", "labels", "class", "tags")
_PROBED_SHARDS = 8
_NUMBERED = re.compile(r"(?<!\d)0\d*\.t[\w.]+$")


class _Shard(Listing):
    """Its samples, as if they were a folder's files."""

    def __init__(self, around: Listing, path: str, index: Index) -> None:
        super().__init__(path, around.shown(path))
        self.index, self._around, self._rows = index, around, dict[str, int]()
        for row, name in enumerate(index.names):  # A key may come twice.
            self._rows[f"{name}[{row}]" if name in self._rows else name] = row

    @cached_property
    def _entries(self) -> tuple[list[str], list[Listing]]:
        return sorted(self._rows), []

    def cells(self, field: str) -> list[Any]:
        cells = self.index.cells.get(field)
        return [cells[self._rows[name]] if cells else None for name in self.files]

    def address(self, path: str) -> Extent | str:
        start, size = self.index.spans[self._rows[path]].tolist()
        return Extent(self.index.file, start, size) if size >= 0 else "has no picture"

    def stamp(self, path: str) -> str:
        return self._around.stamp(self.name)


def find(source: Source) -> list[str]:
    """By the beginning of one tar. Any that holds a folder of pictures is an ordinary archive, unless it has labels."""
    listing, reading = source.listing, source.reading
    walked = () if listing.has_loose_pictures or listing.picture_folders else listing.walk()
    if not (paths := list(filter(archives.is_tar, walked))):
        return []
    request = _request(reading)
    # img2dataset leaves a shard empty if all its downloads fail.
    for first in sorted(paths, key=lambda path: split_named(path) != "train")[:_PROBED_SHARDS]:
        if samples := samples_in(first_members(extent_of(listing, first), request)):
            break
    pictured = {key: sample for key, sample in samples if any(is_picture(one.name) for one in sample.values())}
    names = set(request.fields) - {"split", *USUAL_TITLES, *map(str.lower, reading.known)}
    labelled = {key for key, sample in samples if not names.isdisjoint(fields_of(sample))}
    if labelled & pictured.keys() or len(labelled) > max(1, len(samples) // 4):
        return paths
    are_paired, is_numbered = 2 * sum(len(one) > 1 for one in pictured.values()) > len(samples), _NUMBERED.search(first)
    if len(paths) == 1 and not (is_numbered and all("/" not in key for key in pictured)):
        return []
    needs_members = reading.needs_labels and not (reading.label_pattern and len(paths) > 1)
    return paths if are_paired or (is_numbered and pictured and not needs_members) else []


def read(source: Source, paths: Sequence[str]) -> Samples:
    """The shards' names and folders give their splits."""
    listing, reading = source.listing, source.reading
    splits = {path: None if listing.is_one_file else split_named(path) for path in paths}
    if (named := next(filter(splits.get, paths), None)) and not all(splits.values()):
        unnamed = listing.shown(next(path for path in paths if not splits[path]))
        raise Error(f"{unnamed} is not named as a split, but {named} is.\nRename it, or move it away.")
    indexes = source.workspace.indexed(listing, paths, _request(reading))
    shards = [_Shard(listing, path, index) for path, index in zip(paths, indexes, strict=True)]
    others = [shard.shown(name) for shard in shards for name in shard.index.others]
    notes = list(left_out(others, "member", "of shards that is neither a sample's picture nor its label"))
    _require_pictures(listing, shards := [shard for shard in shards if shard.files], reading)
    sheet, samples = _table(source, shards, _label_fields(listing, shards, reading))
    if not sheet.split_column(reading):
        numbers = np.repeat(split_numbers(splits[shard.name] for shard in shards), [len(one.files) for one in shards])
        members = (name for shard in shards for name in shard.files)
        samples = replace(samples, splits=numbers) if named else split_by_folders(samples, members)
    samples = labelled_rows(samples, sheet, reading)
    return replace(samples, notes=[*notes, *samples.notes])


def have_lists(source: Source, paths: Sequence[str]) -> bool:
    """img2dataset writes a Parquet file beside each shard, which says where its pictures came from."""
    return source.listing.has(re.sub(r"\.tar$", ".parquet", paths[0])) and paths[0].endswith(".tar")


def _request(reading: Reading) -> Request:
    """A model's tags or targets may each have a field."""
    labels = reading.label_column or (*_LABELS, *(reading.known if reading.kind in (TAGS, VALUES) else ()))
    fields = [name.lower() for name in (*labels, "split", reading.group_column, *USUAL_TITLES) if name]
    return Request(list(dict.fromkeys(fields)), reading.file_column and reading.file_column.lower().lstrip("."))


def _require_pictures(root: Listing, shards: Sequence[_Shard], reading: Reading) -> None:
    if not any((shard.index.spans[:, 1] >= 0).any() for shard in shards):
        wanted = f" that end in `{reading.file_column}`" if reading.file_column else ""
        advice = "Name another with --file-column." if wanted else "Pictures must be files such as `jpg` or `png`."
        raise Error(f"{root} has no pictures{wanted}.\n{_offer(shards)} {advice}")


def _offer(shards: Sequence[_Shard]) -> str:
    fields = shards[0].index.offered if shards else []
    has_pickles = any(field.endswith(("pyd", "pth", "pickle", "pkl")) for field in fields)
    found = listed([f"`{field}`" for field in fields], 12) or "no other member"
    pickles = " cnn-mr does not open pickles." if has_pickles else ""
    return f"The first sample has {found}.{pickles}"


def _label_fields(root: Listing, shards: Sequence[_Shard], reading: Reading) -> list[str]:
    """Captions are no labels. Of several usual fields the first is taken, if they sort the samples alike."""
    found = {field for shard in shards for field in shard.index.cells}
    named = [*reading.label_column, *filter(None, [reading.group_column])]
    if missing := [name for name in named if name.lower() not in found]:
        raise Error(f"{root} has no member or JSON key called `{missing[0]}`.\n{_offer(shards)}")
    if reading.label_column or reading.label_pattern:
        return list(dict.fromkeys(reading.label_column))
    if reading.kind in (TAGS, VALUES) and reading.known and found >= set(map(str.lower, reading.known)):
        return list(reading.known)
    usual = {field: _cells(shards, field) for field in _LABELS if field in found}
    lists = {field: cells for field, cells in usual.items() if any(isinstance(cell, list) for cell in cells)}
    singles = {field: cells for field, cells in usual.items() if field not in lists}
    fitting = (lists if reading.kind == TAGS else singles) or usual
    if not fitting and reading.needs_labels:
        raise Error(f"{root} has pictures, but no labels.\n{_offer(shards)} Name the label with --label-column.")
    first = next(iter(fitting), "")
    for other, cells in fitting.items():
        pairs = {
            (str(ours), str(theirs)) for ours, theirs in zip(fitting[first], cells, strict=True) if ours and theirs
        }
        if reading.needs_labels and any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
            raise Error(f"{root} has different labels in `{first}` and `{other}`.\nName one with --label-column.")
    if len(usual) > 1 and reading.needs_labels:
        log.info("The labels are in `%s`.", first)
    return [first] if first else []


def _cells(shards: Sequence[_Shard], field: str) -> list[Any]:
    return [cell for shard in shards for cell in shard.cells(field.lower())]


def _table(source: Source, shards: Sequence[_Shard], fields: Sequence[str]) -> tuple[Sheet, Samples]:
    """A sample that has none of the `fields` has no label, which is not the same as no tags."""
    listing, reading = source.listing, source.reading
    pictures = Pictures.joined([Pictures.of(Files(shard, shard.files), len(shard.files)) for shard in shards])
    names = [name if listing.is_one_file else f"{shard.name}/{name}" for shard in shards for name in shard.files]
    cells = {field: _cells(shards, field) for field in fields}
    if reading.kind not in (TAGS, VALUES) and len(fields) == 1 and "0" in cells[fields[0]]:
        # timm and Hugging Face withhold a class as −1.
        cells[fields[0]] = [None if cell == "-1" else cell for cell in cells[fields[0]]]
    are_missing = [all(cell is None for cell in row) for row in zip(*cells.values(), strict=True)]
    others = [reading.group_column, "split" if all(_cells(shards, "split")) else None]
    others += [title for title in USUAL_TITLES if any(title in shard.index.cells for shard in shards)]
    cells |= {field: _cells(shards, field) for field in others if field}
    sheet = Sheet(listing, [_column(number, *pair) for number, pair in enumerate(cells.items(), 1)], pictures.shown)
    if not (fields or reading.label_pattern):
        return sheet, Samples.of(pictures, Targets.none(len(names)), names)
    samples = every_row(sheet, pictures, names, reading.changed(label_column=tuple(fields)))
    if not any(are_missing):
        return sheet, samples
    labels = (None if is_missing else label for is_missing, label in zip(are_missing, samples.targets, strict=True))
    targets = replace(Targets.of(samples.targets.kind, labels), tag_columns=samples.targets.tag_columns)
    return sheet, replace(samples, targets=targets)


def _column(number: int, field: str, cells: Sequence[Any]) -> Column:
    filled = ["" if cell is None else cell for cell in cells]
    return Column(field, number, lambda: filled, has_lists=any(isinstance(cell, list) for cell in cells))
