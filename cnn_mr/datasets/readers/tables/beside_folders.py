"""A list may lie beside folders that could be classes. Decides which of them has the labels."""

import re
from collections.abc import Sequence

import numpy as np

from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.readers import folders
from cnn_mr.datasets.readers.labels.sheet import LABEL_NAMES, columns_named
from cnn_mr.datasets.readers.tables.file_list import Found
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import split_named, words

# It follows a word, unlike the numbers of `c0` and `n01440764`.
_SERIAL = re.compile(r"(?<=\D{3})\d{1,3}$|(?<=[a-z])[A-Z]$|(?<=[-_ ])[A-Za-z]$")


def has_named_classes(root: Listing) -> bool:
    """`part1` and `part2`, or `images` and `masks`, might be classes, but their names do not say so."""
    names = [folder.name for folder in folders.class_folders(root) if not split_named(folder.name)]
    stems = {name if "class" in words(name) else _SERIAL.sub("", name) for name in names}
    return len({stem for stem in stems if stem.lower() not in folders.DERIVED}) > 1


def has_other_labels(found: Found) -> bool:
    """And not credits, captions, predictions, or only the names of its pictures' folders."""
    if not (found.layout and (labels := _label_columns(found))):
        return False
    files, header, start = found.layout
    return not all(f"/{row.at(labels[0])}/" in f"/{row.at(files)}" for row in found.table.body(header, start))


def preferred(source: Source, by_folders: Samples, listed: Samples, tables: Sequence[Found]) -> Samples | None:
    """None if it could be either."""
    if source.reading.kind in (TAGS, VALUES) or len(by_folders.targets.distinct) == 1:
        return listed
    rows = {by_folders.pictures.shown(row): row for row in range(len(by_folders))}
    places = np.array([rows.get(listed.pictures.shown(row), -1) for row in range(len(listed))])
    shared, given = by_folders[places[places >= 0]], listed.targets[places >= 0]
    if not len(shared):
        return None
    pairs, are_named = set(zip(shared.targets, given, strict=True)), has_named_classes(source.listing)
    are_renamed = len(pairs) == len(shared.targets.distinct) == len(given.distinct)
    adds_nothing = are_named and (are_renamed or len(listed.targets.distinct) == 1)
    if adds_nothing or all(folder == label for folder, label in pairs):
        return by_folders
    # A list may leave out a folder such as `masks`, but no class.
    wanted = len(by_folders) if are_named else sum(map(set(shared.targets.distinct).__contains__, by_folders.targets))
    has_other_names = not are_renamed and set(listed.targets.distinct).isdisjoint(by_folders.targets.distinct)
    keeps_splits = len(listed.split_names) >= len(shared.split_names)
    is_meant = source.reading.task or any(map(_names_its_labels, tables)) or len(shared.targets.distinct) == 1
    return listed if 2 * len(shared) > wanted and has_other_names and keeps_splits and is_meant else None


def _names_its_labels(found: Found) -> bool:
    return bool(_label_columns(found) or {"labels", "train"}.intersection(words(found.path)))


def _label_columns(found: Found) -> list[int]:
    """Labels with probabilities are predictions."""
    header = found.layout.header if found.layout else []
    return [] if "probability" in header else columns_named(header, LABEL_NAMES)
