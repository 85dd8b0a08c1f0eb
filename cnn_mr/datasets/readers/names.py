"""Reads a folder of pictures whose labels are in their names, by the user's pattern."""

import logging
from pathlib import Path

from cnn_mr.datasets.readers import folders
from cnn_mr.datasets.readers.labels import annotations_in, match_in
from cnn_mr.datasets.readers.labels.sheet import Sheet
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.source import Source, class_name, split_named
from cnn_mr.errors import Error

log = logging.getLogger(__name__)


def read_names(root: Path, reading: Reading) -> Source:
    """A test folder in which no name matches has no labels, as in competitions, and is left out."""
    assert reading.label_pattern
    files = list(folders.files_under(root))
    names = [path.relative_to(root).as_posix() for path in folders.pictures_in(files)]
    splits = {name: split_named(name.rpartition("/")[0]) or "train" for name in names}
    matching = {splits[name] for name in names if match_in(class_name(name), reading.label_pattern)}
    if matching and "test" in splits.values() and "test" not in matching:
        log.warning("Leaving out the test pictures, none of whose names --label-pattern matches.")
        names = [name for name in names if splits[name] != "test"]
    folders.note_other_files(root, files)
    sheet = Sheet(root, [], lambda _, problem: Error(f"{root}: {problem}"))
    found = annotations_in(sheet, None, names, reading)
    found = found._replace(splits=[own or splits[name] for own, name in zip(found.splits, names, strict=True)])
    return found.source(names, (str(root / name) for name in names))
