"""Tables that say which split or group pictures are in, whose labels come from elsewhere."""

import logging
from dataclasses import replace

import numpy as np

from cnn_mr.datasets.manifest import SPLITS
from cnn_mr.datasets.readers.classes import some
from cnn_mr.datasets.readers.tables.file_list import paths_of
from cnn_mr.datasets.readers.tables.found import Found
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples, Splits
from cnn_mr.datasets.source import Rows
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

_UNLISTED, _TRAIN = -1, SPLITS.index("train")


class Labelled:
    """Samples that have their labels, and may be divided by lists."""

    def __init__(self, samples: Samples, source: Source) -> None:
        self.samples, self._source = samples, source
        self._rows: dict[str, int] = {}
        # A table may have several rows for one picture.
        self._firsts = np.array([self._rows.setdefault(path, row) for row, path in enumerate(paths_of(samples))])
        self._splits: Splits = np.full(len(samples), _UNLISTED, np.int8)
        self._lists: list[Found] = []

    def places(self, listed: Samples) -> Rows:
        """Each row's among these samples, or −1."""
        return np.array([self._rows.get(path, -1) for path in paths_of(listed)], np.intp)

    def rows_of(self, found: Found) -> Samples:
        """Whatever its labels are like."""
        assert found.file_list
        reading = self._source.reading.beside(self.samples.targets, "train")
        no_labels = {"task": None, "label_column": (), "group_column": None, "needs_labels": False}
        return found.file_list.rows(reading.changed(**no_labels, splits_by_folders=False))

    def add(self, found: Found, listed: Samples) -> None:
        """Its groups, and any splits that a column or its name speaks of. One such as `trainval` leaves those open."""
        assert found.file_list
        places = self.places(listed)
        if listed.grouped_by:
            groups = np.zeros_like(self.samples.groups)
            groups[places[places >= 0]] = listed.groups[places >= 0]
            groups = np.where(self.samples.groups != 0, self.samples.groups, groups[self._firsts])
            self.samples = replace(self.samples, groups=groups, grouped_by=self.samples.grouped_by or listed.grouped_by)
        has_column = found.file_list.sheet.split_column(self._source.reading)
        if not (has_column or found.split):
            return
        splits = (listed if has_column else listed.as_split(str(found.split))).splits[places >= 0]
        places, earlier = places[places >= 0], self._splits[places[places >= 0]]
        is_other = (earlier != _UNLISTED) & (earlier != splits)
        if any("val" in one.path.lower() and one.split == "train" for one in (*self._lists, found)):
            is_other &= np.maximum(earlier, splits) == SPLITS.index("test")
        if is_other.any():
            picture = self.samples.pictures.shown(int(places[is_other.argmax()]))
            lists = some(map(str, [*self._lists, found]))
            raise Error(
                f"{self._source.listing} has lists that put {picture} in two splits ({lists}).\n"
                "Keep one list for each split, and move the others away."
            )
        self._splits[places] = np.maximum(earlier, splits)
        self._lists.append(found)

    def divided(self) -> Samples:
        """A list never takes a picture from another split for training, and one for training must leave none over."""
        samples, splits = self.samples, self._splits[self._firsts]
        is_listed, lists = splits != _UNLISTED, some(map(str, self._lists))
        if np.array_equal(splits[is_listed], samples.splits[is_listed]):
            return samples
        is_for_training = samples.splits == _TRAIN
        if (is_taken := (splits == _TRAIN) & ~is_for_training).any():
            problem = f"{samples.pictures.shown(int(is_taken.argmax()))} is in another split than theirs"
        elif (splits == _TRAIN).any() and (is_left := is_for_training & ~is_listed).any():
            problem = f"those lack {is_left.sum():,} pictures, such as {samples.pictures.shown(int(is_left.argmax()))}"
        else:
            log.info("The splits come from %s.", lists)
            return replace(samples, splits=np.where(is_listed, splits, samples.splits))
        raise Error(
            f"{self._source.listing} has lists of splits ({lists}), but {problem}.\nMend them, or move them away."
        )
