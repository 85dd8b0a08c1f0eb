"""Reads a folder of pictures whose labels are in their names, by the user's pattern."""

import logging
from functools import partial
from pathlib import Path

from cnn_mr.datasets.readers import folders
from cnn_mr.datasets.readers.labels import annotations_in
from cnn_mr.datasets.readers.labels.pattern import groups_in
from cnn_mr.datasets.readers.labels.sheet import Sheet
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.source import Source, split_named
from cnn_mr.errors import Error

log = logging.getLogger(__name__)


def read_names(root: Path, reading: Reading) -> Source:
    """A test folder in which no name matches has no labels, as in competitions, and is left out."""
    assert reading.label_pattern
    search = partial(groups_in, pattern=reading.label_pattern, origin=root)
    files = list(folders.files_under(root))
    pictures = folders.pictures_in(files)
    pictures = pictures if "/" in reading.label_pattern else _without_masks(pictures, root)
    names = [path.relative_to(root).as_posix() for path in pictures]
    splits = {name: split_named(name.rpartition("/")[0]) or "train" for name in names}
    tests = [name for name in names if splits[name] == "test"]
    if tests and not any(search(tests)) and any(search(names)):
        log.warning("Leaving out the test pictures, none of whose names --label-pattern matches.")
        names = [name for name in names if splits[name] != "test"]
    folders.note_other_files(root, files)
    sheet = Sheet(root, [], lambda _, problem: Error(f"{root}: {problem}"))
    found = annotations_in(sheet, None, names, reading).split_by_folders(names)
    return found.source(names, (str(root / name) for name in names))


def _without_masks(pictures: list[Path], root: Path) -> list[Path]:
    """Each has the name of another picture."""
    derived = {path for path in pictures if folders.is_derived(str(path.parent.relative_to(root)))}
    stems = {path.stem for path in pictures if path not in derived}
    if not all(path.stem in stems for path in derived):
        return pictures
    folders.note_left_out(root, sorted(derived), "picture", "that only go with others")
    return [path for path in pictures if path not in derived]
