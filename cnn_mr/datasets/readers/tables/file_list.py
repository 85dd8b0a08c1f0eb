"""A table with a column of picture files or their ids, and perhaps columns of labels, groups and splits."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from cnn_mr.datasets.labels import MASKS, TAGS, Tags, Targets
from cnn_mr.datasets.manifest import SPLITS
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import annotations
from cnn_mr.datasets.readers.labels import every_row, labelled_rows, split_by_folders
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables.finder import Finder
from cnn_mr.datasets.readers.tables.layout import Layout
from cnn_mr.datasets.readers.tables.mask_columns import picture_and_class
from cnn_mr.datasets.readers.tables.table import Row, Table
from cnn_mr.datasets.samples import Files, Pictures, Samples
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.errors import Error


@dataclass(frozen=True)
class FileList:
    table: Table
    finder: Finder
    layout: Layout

    @cached_property
    def _body(self) -> list[Row]:
        return list(self.table.body(self.layout.header, self.layout.start))

    @property
    def shown(self) -> str:
        """The table's own path may be that of a temporary copy."""
        return self.finder.around.shown(self.table.path.name)

    @property
    def has_boxes(self) -> bool:
        return annotations.has_boxes(self.layout.header, self._body[0].cells)

    @property
    def are_predictions(self) -> bool:
        header = self.layout.header
        return header[:1] == ["input"] and any(title.startswith(("probability", "value_")) for title in header)

    @cached_property
    def sheet(self) -> Sheet:
        table, (files, header, _), body = self.table, self.layout, self._body
        columns = [self._column(number) for number in range(len(header) or max(len(row.cells) for row in body))]
        return Sheet(
            table.path, columns, lambda row: table.place(body[row].line), columns[files], table.delimiter == ";"
        )

    def _column(self, number: int) -> Column:
        title = self.layout.header[number] if self.layout.header else None
        if lists := self.table.lists(number):
            return Column(title, number + 1, partial(_lists, self._body, lists), has_lists=True)
        return Column(title, number + 1, partial(_cells, self._body, number))

    def rows(self, reading: Reading) -> Samples:
        """All of them, with their pictures."""
        names = [row.at(self.layout.files).replace("\\", "/") for row in self._body]
        return self._rows(self.sheet, names, reading)

    def unlabelled_rows(self, reading: Reading, without: Collection[Column | None] = ()) -> Samples:
        """Likewise, for a list of masks. Those columns have them and their classes."""
        names = [picture_and_class(row.at(self.layout.files))[0].replace("\\", "/") for row in self._body]
        sheet = replace(self.sheet, columns=[column for column in self.sheet.columns if column not in without])
        return self._rows(sheet, names, reading.changed(task=None, label_column=(), known=(), needs_labels=False))

    def _rows(self, sheet: Sheet, names: Sequence[str], reading: Reading) -> Samples:
        finder = self.finder
        self._check(names, reading)
        samples = every_row(sheet, Files(finder.root, names), names, reading)
        for row, name, label in zip(self._body, names, samples.targets, strict=True):
            if "\n" in f"{name}{label}" or any(map(self._swallows_rows, row.cells)):
                raise self.table.error(row.line, "a cell runs over several lines. Is a quote left open?")
        paths = finder.paths(names, self.splits_of(samples, reading), list(samples.targets))
        samples = replace(samples, pictures=Pictures.of(Files(finder.root, paths), len(paths)))
        is_one_split = finder.split not in (None, "train") or not reading.splits_by_folders
        return samples if sheet.split_column(reading) or is_one_split else split_by_folders(samples, paths)

    def splits_of(self, rows: Samples, reading: Reading) -> list[str]:
        """Those whose folders are looked in for each row's files."""
        if self.sheet.split_column(reading):
            return [SPLITS[split] for split in rows.splits.tolist()]
        return [self.finder.split or reading.split] * len(rows)

    def samples(self, reading: Reading) -> Samples:
        is_told = reading.task or reading.label_column or reading.known
        if not is_told and self.has_boxes:
            raise Error(
                f"{self.table.path} lists boxes. {annotations.NO_BOXES}\n"
                "To learn one of its columns, name it with --label-column."
            )
        if reading.kind == MASKS and reading.needs_labels:
            raise Error(f"{self.table.path} has no column of masks or run lengths.\nName it with --label-column.")
        if reading.kind == MASKS:
            return self.unlabelled_rows(reading).without_labels()
        samples = labelled_rows(self.rows(reading), self.sheet, reading)
        if samples.targets.kind == TAGS:
            return _merged(samples)
        if samples.targets.kind == DEFAULT_KIND and not (reading.task or reading.known):
            self._require_one_class_each(samples)
        return samples

    def _swallows_rows(self, cell: str) -> bool:
        """A note may have several lines, but they name no pictures."""
        if "\n" not in cell or not self.table.delimiter:
            return False
        lines = (Row(0, line.split(self.table.delimiter)) for line in cell.splitlines()[1:])
        names = (line.at(self.layout.files).strip('" ') for line in lines if line.cells[1:])
        return any(is_picture(name) or self.finder.knows(name) for name in names)

    def _check(self, names: Sequence[str], reading: Reading) -> None:
        """Cells past the header are most often tags or decimals, whose commas should have had quotes."""
        width = len(self.sheet.columns)
        if not (self.layout.header or reading.kind == TAGS):
            [(width, _)] = Counter(len(row.cells) for row in self._body).most_common(1)
        for row, name in zip(self._body, names, strict=True):
            if len(row.cells) > width:
                advice = "Does one need quotes, or does a column lack its name?"
                raise self.table.error(row.line, f"there are {len(row.cells)} cells, not {width}. {advice}")
            if not name:
                raise self.table.error(row.line, "the file's name is missing.")

    def _require_one_class_each(self, samples: Samples) -> None:
        """A few pictures with two are slips, which `prepare` lists."""
        if len(set(samples.names)) == len(samples):
            return
        counts = Counter(path for path, _ in dict.fromkeys(zip(paths_of(samples), samples.targets, strict=True)))
        several = [os.path.basename(path) for path, count in counts.items() if count > 1]
        if 20 * len(several) > len(counts):
            raise Error(
                f"{self.table.path} has several labels for {len(several):,} pictures, such as {several[0]}.\n"
                "Pass --task multi-label if they are tags, or --task classification to learn each row as it is."
            )


def _cells(body: Sequence[Row], column: int) -> list[str]:
    return [row.at(column) for row in body]


def _lists(body: Sequence[Row], by_line: Sequence[Any]) -> list[Any]:
    return [by_line[row.line] for row in body]


def paths_of(samples: Samples) -> list[str]:
    """In one spelling, since a list may have whole paths."""
    here, paths = os.path.join(os.getcwd(), ""), map(samples.pictures.shown, range(len(samples)))
    return [os.path.normpath(path if path.startswith("/") else here + path) for path in paths]


def _merged(samples: Samples) -> Samples:
    """A table may have a row for each of a picture's tags."""
    firsts, tags = dict[tuple[int, str], int](), dict[int, Tags]()
    rows = zip(samples.splits.tolist(), paths_of(samples), samples.targets, strict=True)
    for row, (split, path, given) in enumerate(rows):
        if (before := tags.get(first := firsts.setdefault((split, path), row))) is None:
            tags[first] = given
        elif given is not None:
            tags[first] = Tags((*before, *given), set(before.unknown) & set(given.unknown))
    targets = replace(Targets.of(TAGS, tags.values()), tag_columns=samples.targets.tag_columns)
    return replace(samples[np.array(list(tags))], targets=targets)
