"""A list may lie beside folders that could be classes. Takes the reading that accounts for both, or names the two."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.readers import folders
from cnn_mr.datasets.readers.classes import loosely, some
from cnn_mr.datasets.readers.labels.numbers import is_number
from cnn_mr.datasets.readers.labels.sheet import LABEL_NAMES, Column, tick_in
from cnn_mr.datasets.readers.tables import several
from cnn_mr.datasets.readers.tables.found import Found
from cnn_mr.datasets.readers.tables.rivals import label_candidates, rivals
from cnn_mr.datasets.readers.tables.split_lists import Labelled
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import Rows, words
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

# It follows a word, unlike the numbers of `c0` and `n01440764`.
_SERIAL = re.compile(r"^\d+$|(?<=\D{3})\d{1,3}$|(?<=[a-z])[A-Z]$|(?<=[-_ ])[A-Za-z]$")


def read(source: Source, inner: Source, tables: Sequence[Found]) -> Samples:
    """`inner` has the folders, and is the source or lies in it."""
    reading, lists = source.reading, [found.file_list for found in tables if found.file_list]
    if reading.kind in (TAGS, VALUES) and any(label_candidates(one, reading) for one in lists):
        return several.joined(source, tables)
    has_rivals = any(rivals(one, reading) for one in lists)
    try:
        by_folders = replace(folders.read(inner, folders.find(inner)), notes=())
    except Error as refusal:  # Folders that are no classes do not matter to a list of their pictures.
        if isinstance(refusal, folders.Unlabelled):
            return several.joined(source, tables)
        if not (has_rivals or reading.group_column):
            raise
        try:
            return several.joined(source, tables)
        except Error as error:
            raise Error(f"{error}\nNor can the folders be the classes as they are: {refusal}") from error
    if len(by_folders.targets.distinct) == 1 and has_rivals:
        return several.joined(source, tables)
    try:
        return _Pair(source, by_folders).read(tables)
    except _Disagreement:
        raise
    except Error as error:
        raise Error(f"{error}\nTo read the class folders instead, {folders.TO_USE_THE_FOLDERS}.") from error


class _Disagreement(Error):
    pass


class _Pair:
    def __init__(self, source: Source, by_folders: Samples) -> None:
        self._source, self._by_folders = source, by_folders
        self._classes = list(map(str, by_folders.targets.distinct))
        self._labelled = Labelled(by_folders, source)

    def read(self, tables: Sequence[Found]) -> Samples:
        reading, of_other_pictures, agreeing = self._source.reading, [], []
        for found in tables:
            if not found.file_list or found.file_list.are_predictions:
                continue
            places = self._labelled.places(listed := self._labelled.rows_of(found))
            if (places < 0).all():
                of_other_pictures += [found] if label_candidates(found.file_list, reading) else []
            elif all(self._agrees(column, places) for column in rivals(found.file_list, reading)):
                agreeing.append((found, listed))
            else:
                return self._listed_instead(tables, found)
        for found, listed in agreeing:
            self._labelled.add(found, listed)
        return self._with_other_splits(self._labelled.divided(), of_other_pictures)

    def _agrees(self, column: Column, places: Rows) -> bool:
        """If it says the same of all pictures, or has the folders' names, or numbers for them where those are words."""
        rows = np.flatnonzero(places >= 0).tolist()
        pairs = {(str(self._by_folders.targets.at(places[row])), column.cells[row]) for row in rows}
        names, cells = ({loosely(pair[side]) for pair in pairs} for side in (0, 1))
        if len(cells) == 1 or all(loosely(name) == loosely(cell) for name, cell in pairs):
            return True
        if all(tick_in(cell) == (loosely(name) == loosely(column.name)) for name, cell in pairs):  # It is one-hot.
            return True
        is_renamed = len(pairs) == len(names) == len(cells) and names.isdisjoint(cells)
        has_other_names = column.is_named(LABEL_NAMES) and not all(map(is_number, cells))
        return is_renamed and not has_other_names and _are_words(self._classes)

    def _listed_instead(self, tables: Sequence[Found], rival: Found) -> Samples:
        """If it says that it has labels, has one for every picture, and does not merely correct some."""
        assert rival.file_list
        listed, reading = several.joined(self._source, tables), self._source.reading
        places = self._labelled.places(listed)
        shared, labels = self._by_folders[places[places >= 0]], list(map(str, listed.targets.distinct))
        is_meant = any(column.is_named(LABEL_NAMES) for column in rivals(rival.file_list, reading))
        is_meant = is_meant or not {"labels", "train"}.isdisjoint(words(rival.path))
        is_complete = len(set(places[places >= 0])) == len(self._by_folders)
        pairs = set(zip(shared.targets, listed.targets[places >= 0], strict=True))
        is_renamed = len(pairs) == len(labels) == len(self._classes)
        has_other_names = set(map(loosely, labels)).isdisjoint(map(loosely, self._classes))
        keeps_splits = len(listed.split_names) >= len(self._by_folders.split_names)
        if is_meant and is_complete and has_other_names and keeps_splits and not is_renamed:
            log.info("The labels come from %s, and not from the folders (%s).", rival, some(self._classes))
            return listed
        raise self._disagreement(rival, f"({some(labels)})")

    def _with_other_splits(self, samples: Samples, tables: Sequence[Found]) -> Samples:
        """A list may label a split whose pictures lie in no class folders."""
        parts = [samples]
        for found in tables:
            assert found.file_list
            if found.split in (None, *samples.split_names):
                if rivals(found.file_list, self._source.reading):
                    raise self._disagreement(found, "with other pictures")
                continue
            reading = self._source.reading.beside(samples.targets, str(found.split))
            part = found.samples(self._source._replace(reading=reading))
            if part.targets.has_labels:
                log.info("The labels of the %s split come from %s.", found.split, found)
                parts.append(part.as_split(str(found.split)))
        return Samples.joined(parts) if parts[1:] else samples

    def _disagreement(self, found: Found, how: str) -> Error:
        return _Disagreement(
            f"{self._source.listing} can be read as class folders ({some(self._classes)}) or as {found} {how}.\n"
            f"For the folders, {folders.TO_USE_THE_FOLDERS}. For the table, give that file as the source."
        )


def _are_words(names: Collection[str]) -> bool:
    """`part1` and `part2`, or `2023` and `2024`, might be classes, but their names do not say so."""
    return len({name if "class" in words(name) else _SERIAL.sub("", name) for name in names}) > 1
