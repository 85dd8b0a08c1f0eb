"""Readers of users' files. `read` finds out which one applies."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.readers import archives, arrays, cifar, folders, idx, names, parquet, tables
from cnn_mr.datasets.readers.labels import relabelled
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.workspace import Workspace, is_archive, is_parquet
from cnn_mr.datasets.source import Samples, Source, has_labels, kind_of, split_named, words
from cnn_mr.errors import Error
from cnn_mr.storage import Local

log = logging.getLogger(__name__)

_KINDS = (
    "class folders of pictures, a zip or tar, a CSV or TSV, Parquet, .npz, HDF5, IDX or CIFAR files, a .txt text, "
    "or a data set"
)
# Folders with these words in their names only share out the pictures.
_NO_CLASSES = {"image", "images", "img", "imgs", "photos", "pictures", "part", "batch", "fold", "chunk", "masks"}
_NO_CLASSES |= {"data", "set", "folder", "disk", "site", "cam", "camera", "session"}


def read(path: Path, workspace: Workspace, reading: Reading) -> Source:
    return read_folder(path, workspace, reading) if path.is_dir() else read_file(path, workspace, reading)


def is_collection(path: Path) -> bool:
    """Whether its name is that of a table or of arrays."""
    return is_parquet(path) or path.suffix.lower() in (*tables.SUFFIXES, *arrays.NUMPY_SUFFIXES, *arrays.HDF5_SUFFIXES)


def read_file(path: Path, workspace: Workspace, reading: Reading) -> Source:
    if is_archive(path):
        return read_folder(archives.unpack(path, workspace, reading.encoding), workspace, reading)
    if is_parquet(path):
        return parquet.read_parquet(path, [path], workspace, reading)
    workspace.fill([path])
    suffix = path.suffix.lower()
    if suffix in (*tables.SUFFIXES, ".txt"):
        return tables.read_table(path, workspace, reading)
    if suffix in (*arrays.NUMPY_SUFFIXES, *arrays.HDF5_SUFFIXES):
        refuse_columns(path, reading)
        return (arrays.read_numpy if suffix in arrays.NUMPY_SUFFIXES else arrays.read_hdf5)(path, workspace, reading)
    if suffix == ".bin":
        return _for_the_task({"train": cifar.read_files([path])}, path, reading)
    advice = "Give the folder that holds the IDX files." if "idx" in path.name else f"It reads {_KINDS}."
    raise Error(f"{path} is not a kind of file that cnn-mr reads.\n{advice}")


def read_folder(folder: Path, workspace: Workspace, reading: Reading) -> Source:
    files, subfolders = folders.entries(folder)
    if folder / MANIFEST in files and any(file.name.startswith("shard-") for file in files):
        workspace.fill(files)
        dataset = DataSet.open(Local(folder))
        reading.require_fitting(dataset.manifest.inputs, folder)
        return dataset.as_source(lambda: workspace.folder(folder))
    workspace.fill(file for file in files if idx.is_named_so(file) or cifar.is_named_so(file))
    if source := idx.read_idx_folder(folder) or cifar.read_folder(files):
        return _for_the_task(source, folder, reading)
    pictured = [subfolder for subfolder in subfolders if folders.holds_pictures(subfolder)]
    loose = folders.pictures_in(files)
    if reading.label_pattern and (pictured or loose):
        return names.read_names(folder, reading)
    wants_table = reading.column_flags or reading.kind in (TAGS, VALUES) or _are_no_classes(pictured)
    if pictured and wants_table and (lists := _lists_among(files, workspace, reading) or _lists_of_splits(pictured)):
        return _read_collections(folder, lists, workspace, reading)
    if source := folders.read_class_folders(folder):
        return _for_the_task(source, folder, reading)
    may_be_parquet = not (pictured or (loose and _lists_among(files, workspace, reading)))
    if may_be_parquet and (tabled := list(filter(is_parquet, folders.files_under(folder)))):
        return parquet.read_parquet(folder, tabled, workspace, reading)
    collections = [file for file in files if is_collection(file) or is_archive(file)]
    if collections := collections or _lists_among(files if pictured or loose else (), workspace, reading):
        return _read_collections(folder, collections, workspace, reading)
    if len(pictured) == 1 and not loose and _is_a_wrapper(pictured[0]):
        return read_folder(pictured[0], workspace, reading)  # Archives wrap everything in a folder.
    for link in folders.lost_folders(files) if pictured or not subfolders else ():
        raise Error(f"{link} is a link to {link.readlink()}, which cannot be found.\nMend the link, or remove it.")
    if loose:
        raise Error(
            f"{folder} holds pictures, but no labels.\n"
            "Put them in one subfolder for each class, list them in a CSV, or label them by --label-pattern."
        )
    if len(subfolders) == 1:
        return read_folder(subfolders[0], workspace, reading)
    if pictured:
        raise Error(
            f"{pictured[0]} holds pictures, but no labels.\n"
            "There should be two or more class folders. Or give a list of the pictures, or --label-pattern."
        )
    raise Error(f"{folder} holds nothing that cnn-mr reads.\nIt reads {_KINDS}.")


def refuse_columns(origin: object, reading: Reading) -> None:
    for flag in reading.column_flags + reading.flags("label_pattern"):
        raise Error(f"{origin} has no {'names' if 'pattern' in flag else 'table'} for {flag} to apply to.")


def _are_no_classes(pictured: Sequence[Path]) -> bool:
    """Such as `images` and `masks`, or `scans_part_1` and `scans_part_b`, but not `old photos` and `new photos`."""
    if any(split_named(folder.name) and folders.holds_classes(folder) for folder in pictured):
        return False
    names = [{word for word in words(own.name) if word[1:]} for own in pictured if not split_named(own.name)]
    return all(own & _NO_CLASSES for own in names) and len({frozenset(own - _NO_CLASSES) for own in names}) < 2


def _lists_of_splits(pictured: Sequence[Path]) -> list[Path]:
    """As in `train/metadata.csv`."""
    lists = (folder / "metadata.csv" for folder in pictured if split_named(folder.name))
    return [path for path in lists if path.is_file()]


def _is_a_wrapper(folder: Path) -> bool:
    return not folders.pictures_in(folders.entries(folder)[0])


def _lists_among(files: Sequence[Path], workspace: Workspace, reading: Reading) -> list[Path]:
    found = [file for file in files if file.suffix.lower() in tables.SUFFIXES]
    texts = (file for file in files if file.suffix.lower() == ".txt" and "license" not in file.name.lower())
    return found or [file for file in texts if not tables.is_prose(file, workspace, reading)]


def _read_collections(folder: Path, files: Sequence[Path], workspace: Workspace, reading: Reading) -> Source:
    """One file, or a list for each split. A competition's test list has no labels, and its sample answers are none."""
    files = [file for file in files if "submission" not in file.name.lower()] or files
    lists = (file for file in files if file.suffix.lower() in (*tables.SUFFIXES, ".txt"))
    by_split = {split_named(str(file.relative_to(folder))): file for file in lists}
    if len(files) == 1:
        return read_file(files[0], workspace, reading)
    if len(by_split) < len(files) or None in by_split or "train" not in by_split:
        raise Error(
            f"{folder} holds both {files[0].name} and {files[1].name}.\n"
            "Name one file as the source, and another with --test if it is the test split."
        )
    source = read_file(by_split.pop("train"), workspace, reading)
    for split, file in by_split.items():
        try:
            [samples] = read_file(file, workspace, reading.beside(next(iter(source.values())), str(split))).values()
        except (Error, ValueError) as error:
            log.warning("Leaving out the %s split: %s", split, workspace.shown(error).splitlines()[0])
            continue
        if has_labels(samples):
            source[str(split)] = samples
        else:
            log.warning("Leaving out %s, which has no labels.", file.name)
    kind_of(source)
    return source


def _for_the_task(source: Source, origin: Path, reading: Reading) -> Source:
    """Its classes' names may be tags or numbers, if the user says so."""
    refuse_columns(origin, reading)
    if reading.kind not in (TAGS, VALUES):
        return source
    changed: Source = {}
    for split, samples in source.items():
        if isinstance(samples, Samples):
            kind, labels = relabelled(samples.classes, [samples.origin] * len(samples.classes), origin, reading)
            changed[split] = replace(samples, classes=tuple(labels), kind=kind, label_type="str")
        else:
            kind, labels = relabelled([own.label for own in samples], [own.file for own in samples], origin, reading)
            changed[split] = [own._replace(label=label, kind=kind) for own, label in zip(samples, labels, strict=True)]
    return changed
