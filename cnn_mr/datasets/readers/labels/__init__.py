"""Finds each picture's label, group and split in a `Sheet`: `choice` picks the columns, and `meaning` reads them."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple, Self

from cnn_mr.datasets.identities import identity_of_text
from cnn_mr.datasets.labels import TAGS, as_tags, tags_in
from cnn_mr.datasets.readers.labels import choice
from cnn_mr.datasets.readers.labels.meaning import labels_in
from cnn_mr.datasets.readers.labels.pattern import groups_in
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.source import DEFAULT_KIND, Picture, Source, class_name, split_named
from cnn_mr.errors import Error

log = logging.getLogger(__name__)


class Annotations(NamedTuple):
    """For each row. All labels are empty if there are none, and so is a split that the sheet does not give."""

    kind: str
    labels: Sequence[str]
    groups: Sequence[int]
    splits: Sequence[str]

    def source(self, names: Sequence[str], files: Iterable[str]) -> Source:
        found: dict[str, list[Picture]] = {}
        for name, file, label, group, split in zip(names, files, *self[1:], strict=True):
            found.setdefault(split or "train", []).append(Picture(label, name, file, self.kind, group=group))
        return {split: _merged(own) if self.kind == TAGS else own for split, own in found.items()}

    def split_by_folders(self, names: Sequence[str]) -> Self:
        """Where rows have no split, and their pictures lie in a training folder and another. A class is no split."""
        folders = [tuple(name.split("/")[:-1]) for name in names]
        levels = zip(*set(folders), strict=False)
        shared, named = len(list(takewhile(lambda level: len(set(level)) == 1, levels))), cache(split_named)
        found = [
            next(filter(None, (named(part) for part in parts[shared:] if class_name(part) != label)), "")
            for parts, label in zip(folders, self.labels, strict=True)
        ]
        return self._replace(splits=found) if "train" in found and not any(self.splits) else self


def _merged(pictures: Sequence[Picture]) -> list[Picture]:
    """A table may have a row for each of a picture's tags."""
    by_file: dict[str, Picture] = {}
    for own in pictures:
        if (first := by_file.setdefault(own.file, own)) is not own:
            by_file[own.file] = first._replace(label=as_tags(tags_in(first.label + own.label)))
    return list(by_file.values())


def annotations_in(sheet: Sheet, files: Column | None, names: Sequence[str], reading: Reading) -> Annotations:
    """`names` are the pictures', from the column `files`."""
    matched = _matched(sheet, names, reading.label_pattern) if reading.label_pattern else []
    sheet = replace(sheet, columns=[*sheet.columns, *matched])
    named = list(dict.fromkeys(sheet.called(given, "--label-column") for given in reading.label_column))
    group = sheet.called(reading.group_column, "--group-column") if reading.group_column else None
    others = [column for column in sheet.columns if column not in (files, group, *named)]
    split = choice.split_column(others)
    splits = choice.splits_in(sheet, split) if split else [""] * len(names)
    others = [column for column in others if column is not split and (column in matched or not matched)]

    def labels() -> tuple[str, Sequence[str]]:
        columns = named or choice.label_columns(sheet, others, reading) or _folders(names, reading)
        kind, found = labels_in(sheet, columns, reading) if columns else (DEFAULT_KIND, [""] * len(names))
        if columns and reading.needs_labels and "" in found:
            row = found.index("")
            raise sheet.error(row, f"`{names[row]}` has no {'label' if kind == DEFAULT_KIND else 'text'}.")
        return kind, found

    groups = _groups(group) if group else [0] * len(names)
    with suppress(*[] if reading.needs_labels or named else [Error]):
        return Annotations(*labels(), groups, splits)
    return Annotations(DEFAULT_KIND, [""] * len(names), groups, splits)


def relabelled(labels: Sequence[str], names: Sequence[str], origin: object, reading: Reading) -> tuple[str, list[str]]:
    """The kind and the labels that the task makes of classes' names. `names` say where each is from."""
    sheet = Sheet(origin, [Column(None, 1, lambda: labels)], lambda row, problem: Error(f"{names[row]}: {problem}"))
    return labels_in(sheet, sheet.columns, reading)


def _matched(sheet: Sheet, names: Sequence[str], pattern: str) -> list[Column]:
    """A column for each of the pattern's brackets."""
    rows = groups_in(names, pattern, sheet.origin)
    if None in rows:
        raise sheet.error(row := rows.index(None), f"--label-pattern does not match `{names[row]}`.")
    titles = {number: title for title, number in re.compile(pattern).groupindex.items()}
    columns, before = enumerate(zip(*rows, strict=True), 1), max((own.number for own in sheet.columns), default=0)
    return [Column(titles.get(number), before + number, partial(list, cells)) for number, cells in columns]


def _folders(names: Sequence[str], reading: Reading) -> list[Column]:
    """A list with no other column may still say which class folder each picture is in."""
    folders = [PurePosixPath(name).parent.name for name in names]
    found = set(folders)
    if len(found) < 2 or "" in found or all(map(split_named, found)):
        return []
    if not reading.needs_labels:
        return [] if found.isdisjoint(reading.known) else [Column(None, 1, lambda: folders)]
    log.warning("No column has labels, so the classes are the pictures' folders, such as `%s`.", folders[0])
    return [Column(None, 1, lambda: folders)]


def _groups(column: Column) -> list[int]:
    """A spreadsheet or pandas may write the patient 7 as 7.0."""
    names = {cell: re.sub(r"^(\d+)\.0+$", r"\1", class_name(cell)) for cell in set(column.cells)}
    identities = {cell: identity_of_text(name) for cell, name in names.items()} | {"": 0}
    if empty := column.cells.count(""):
        log.warning("%s is empty for %s pictures, so each of those counts as a group.", column, f"{empty:,}")
    return [identities[cell] for cell in column.cells]
