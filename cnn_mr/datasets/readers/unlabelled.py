"""Finds what to predict. Labels are not needed, but those that are there come along."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cnn_mr.datasets import readers
from cnn_mr.datasets.dataset import MANIFEST, DataSet, is_dataset
from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.readers import archives, folders
from cnn_mr.datasets.readers.labels import annotations_in
from cnn_mr.datasets.readers.labels.sheet import Sheet
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.workspace import Workspace, is_archive, is_parquet
from cnn_mr.datasets.source import Picture, Samples, choose_split, class_name
from cnn_mr.errors import Error
from cnn_mr.storage import Location

# A picture, whose `name` is what to call it, arrays, or a split of a data set.
Input = Picture | Samples | tuple[DataSet, str]


def inputs_in(place: Location, split: str | None, workspace: Workspace, reading: Reading) -> list[Input]:
    """Without `split`, a folder gives all its pictures, and any other source its default split."""
    if (place / MANIFEST).kind() == "file" and is_dataset(found := place.look()):
        dataset = DataSet.open(place, found)
        workspace.sources.append(place)
        return [(dataset, choose_split(dataset.manifest.class_counts, split, place))]
    path = workspace.fetch(place)
    if path.is_file() and is_archive(path):
        path = archives.unpack(path, workspace, reading.encoding)
    if path.is_dir() and not split:
        files = list(folders.files_under(path))
        if pictures := folders.pictures_in(files):
            folders.note_other_files(path, files)
            return list(_pictures(pictures, path, reading))
        if not any(map(is_parquet, files)):
            raise Error(f"{path} holds no pictures, and is not a data set.")
    if path.is_dir():
        source = readers.read_folder(path, workspace, reading)
    elif readers.is_collection(path) or path.suffix.lower() in (".bin", ".txt"):
        source = readers.read_file(path, workspace, reading)
    else:
        return list(_pictures([path], path.parent, reading))
    samples = source[choose_split(source, split, path)]
    if isinstance(samples, Samples):
        return [samples]
    return [own._replace(name=own.file) if workspace.file_with(own.file) == own.file else own for own in samples]


def labelled_as(given: Input, kind: str) -> Input:
    """Without its labels, if they are of another kind."""
    if isinstance(given, Picture):
        return given if given.kind == kind else given._replace(label="")
    if isinstance(given, Samples) and given.kind != kind:
        return replace(given, classes=(), labels=np.zeros_like(given.labels))
    return given


def is_labelled(given: Input) -> bool:
    return bool(given.label if isinstance(given, Picture) else given.classes if isinstance(given, Samples) else True)


def _pictures(paths: list[Path], root: Path, reading: Reading) -> list[Picture]:
    """A folder within `root` that is named after one of the model's classes labels all that it holds."""
    files, names = list(map(str, paths)), [path.relative_to(root).as_posix() for path in paths]
    if reading.label_pattern:
        found = annotations_in(Sheet(root, [], lambda _, problem: Error(f"{root}: {problem}")), None, names, reading)
        return [Picture(label, file, file, found.kind) for label, file in zip(found.labels, files, strict=True)]
    known = set() if reading.kind in (TAGS, VALUES) else set(reading.known)
    labels = (next(filter(known.__contains__, class_name(name).split("/")[:-1]), "") for name in names)
    return [Picture(label, file, file) for label, file in zip(labels, files, strict=True)]
