"""Reads a folder of pictures whose labels are in their names, by the user's pattern."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse

from cnn_mr.datasets.readers import annotations, folders
from cnn_mr.datasets.readers.labels import table_of
from cnn_mr.datasets.readers.labels.pattern import groups_in
from cnn_mr.datasets.readers.labels.sheet import Sheet, left_out
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Files, Samples
from cnn_mr.datasets.source import split_named


def find(source: Source) -> list[str]:
    return source.listing.pictures() if source.reading.label_pattern else []


def read(source: Source, paths: Sequence[str]) -> Samples:
    """A test folder in which no name matches has no labels, as in competitions, and is left out."""
    root, pattern = source.listing, source.reading.label_pattern or ""
    masks = [] if "/" in pattern else annotations.masks_among(paths)
    notes = [
        *left_out(masks, "picture", "that only go with others"),
        *folders.other_files(root, [*root.walk()]),
    ]
    paths = list(filterfalse(set(masks).__contains__, paths))
    tests = [path for path in paths if split_named(path.rpartition("/")[0]) == "test"]
    if tests and not any(groups_in(tests, pattern, root)) and any(groups_in(paths, pattern, root)):
        notes.append("Leaving out the test pictures, none of whose names --label-pattern matches.")
        paths = list(filterfalse(set(tests).__contains__, paths))
    samples = matched(source, paths)
    return replace(samples, notes=[*notes, *samples.notes])


def matched(source: Source, paths: Sequence[str]) -> Samples:
    sheet = Sheet(source.listing, [], lambda _: source.listing)
    return table_of(sheet, Files(source.listing, paths), paths, source.reading)
