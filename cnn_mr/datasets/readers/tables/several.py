"""A source may have a table for each split or folder, one cut into numbered parts, or the same in two formats."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from cnn_mr.datasets.labels import MASKS, sort_key
from cnn_mr.datasets.readers.labels.choice import label_columns
from cnn_mr.datasets.readers.labels.sheet import listed
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables.file_list import FileList, paths_of
from cnn_mr.datasets.readers.tables.found import Found
from cnn_mr.datasets.readers.tables.mask_columns import column_of
from cnn_mr.datasets.readers.tables.rivals import is_credit, label_candidates
from cnn_mr.datasets.readers.tables.split_lists import Labelled
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.errors import Error

log = logging.getLogger(__name__)


def joined(source: Source, tables: Sequence[Found]) -> Samples:
    """A table with no labels may divide the others' pictures into splits."""
    bare = [found for found in tables if found.file_list and not label_candidates(found.file_list, source.reading)]
    if len(bare) in (0, len(tables)):
        return _of_all(source, tables)
    labelled = Labelled(_of_all(source, [found for found in tables if found not in bare]), source)
    others = []
    for found in bare:
        if (labelled.places(rows := labelled.rows_of(found)) >= 0).any():
            labelled.add(found, rows)
        elif found.split and rows.targets.has_labels and labelled.samples.targets.kind == rows.targets.kind:
            others.append(rows.as_split(found.split))  # Its paths have the classes.
        else:
            log.warning("Leaving out %s, which has no labels.", found)
    return Samples.joined([labelled.divided(), *others])


def _of_all(source: Source, tables: Sequence[Found]) -> Samples:
    """A competition's test list has no labels, and is left out."""
    if len(tables) == 1:
        return tables[0].samples(source)
    by_split = _by_split(source, tables)
    if len(by_split) == 1:
        [(split, found)] = by_split.items()
        samples = _of_one_split(source, found)
        return samples if split == "train" else samples.as_split(split)
    source = source._replace(reading=source.reading.changed(splits_by_folders=False))
    if not (training := by_split.pop("train", None)):
        return Samples.joined([_of_one_split(source, found).as_split(split) for split, found in by_split.items()])
    parts = [_of_one_split(source, training)]
    for split, found in by_split.items():
        reading = source.reading.beside(parts[0].targets, split)
        ours, theirs = found[0].file_list, training[0].file_list
        is_withheld = reading.needs_labels and ours and theirs and _lacks_labels(ours, theirs, reading)
        part = None if is_withheld else _of_one_split(source._replace(reading=reading), found)
        if part and (part.targets.has_labels or not reading.needs_labels):
            parts.append(part.as_split(split))
        else:
            log.warning("Leaving out %s, which has no labels.", found[0])
    return Samples.joined(parts)


def _lacks_labels(found: FileList, training: FileList, reading: Reading) -> bool:
    """If its columns are only the training list's other ones, or credits and sizes."""
    candidates = label_candidates(training, reading)
    if reading.kind == MASKS:
        return not column_of(found.sheet, reading)
    if not (found.layout.header and training.layout.header and candidates) or reading.label_pattern:
        return False
    labels = [training.sheet.called(given, "--label-column") for given in reading.label_column]
    labels = labels or label_columns(training.sheet, candidates, reading.changed(needs_labels=False))
    titles, of_labels = ({column.name.casefold() for column in columns} for columns in (candidates, labels))
    return not any(
        (title := column.name.casefold()) in of_labels or not (title in titles or is_credit(column))
        for column in label_candidates(found, reading)
    )


def _by_split(source: Source, tables: Sequence[Found]) -> dict[str, list[Found]]:
    by_split = defaultdict(list)
    for found in tables:
        by_split[found.split].append(found)
    if None in by_split and len(by_split) > 1:
        _require_one(source, [str(found[0]) for found in by_split.values()])
    return {split or "train": found for split, found in by_split.items()}


def _of_one_split(source: Source, tables: Sequence[Found]) -> Samples:
    _require_one_series(source, tables)
    parts = {str(tables[0]): (first := tables[0].samples(source))}
    others = source._replace(reading=source.reading.beside(first.targets, source.reading.split))
    parts |= {str(found): found.samples(others) for found in tables[1:]}
    if all(part is first or _rows(part) == _rows(first) for part in parts.values()):
        return first
    listed_by: dict[str, str] = {}
    for name, part in parts.items():
        for path in paths_of(part):
            if listed_by.setdefault(path, name) != name:
                _require_one(source, [listed_by[path], name])
    log.info("Joining %s.", listed(list(parts), 3))
    return Samples.joined(list(parts.values()))


def _require_one_series(source: Source, tables: Sequence[Found]) -> None:
    """Within a folder, names that differ in more than numbers might mean other splits or other labels."""
    paths = [PurePosixPath(found.path) for found in tables]
    names = [path.stem for path in paths] if len(set(paths)) == len(paths) else list(map(str, tables))
    if len({path.parent for path in paths}) < len(paths):
        series = {re.sub("[0-9]+", "", name): str(found) for name, found in zip(names, tables, strict=True)}
        _require_one(source, list(series.values()))


def _rows(samples: Samples) -> list[object]:
    return list(zip(paths_of(samples), map(sort_key, samples.targets), samples.splits.tolist(), strict=True))


def _require_one(source: Source, names: Sequence[str]) -> None:
    if names[1:] and "(sheet" in names[0]:
        raise Error(f"{source.listing} holds both {names[0]} and {names[1]}.\nName the sheets as splits, or hide one.")
    source.the_one_of(names)
