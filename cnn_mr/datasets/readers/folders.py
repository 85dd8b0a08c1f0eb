"""Finds the classes of a folder of pictures: `cat/1.jpg`, or `train/cat/1.jpg`."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.source import Picture, Source, class_name, split_named, words
from cnn_mr.errors import Error, os_errors
from cnn_mr.storage.outputs import Kind, head_of

log = logging.getLogger(__name__)

# What file managers leave behind, besides names that start with a dot.
_LITTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
_DOCUMENTS = {".txt", ".md", ".pdf", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml"}
# Folders whose pictures go with others of the same names.
_DERIVED = {"mask", "masks", "segmentation", "segmentations", "trimaps", "thumbs", "thumbnails", "annotations", "gt"}
LISTED = 3
# `explain` may have written its maps among the pictures. They are known by their names and by a note in the file.
HEAT_ENDING = "-heat.png"
HEAT_MAP = Kind("a heat map", lambda path: b"tEXtSoftware\0cnn-mr" in head_of(path))


def entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its files and its subfolders."""
    with os_errors(f"read {folder}"), os.scandir(folder) as found:
        visible = (entry for entry in found if entry.name[0] != "." and entry.name.lower() not in _LITTER)
        kept = sorted((entry.name, _is_folder(entry)) for entry in visible if not _is_a_heat_map(entry))
    return [folder / name for name, is_dir in kept if not is_dir], [folder / name for name, is_dir in kept if is_dir]


def _is_a_heat_map(entry: os.DirEntry[str]) -> bool:
    if entry.name.endswith(HEAT_ENDING):
        with suppress(OSError):
            return entry.is_file() and HEAT_MAP.recognises(Path(entry))
    return False


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # The second raises for a loop of links.


def leads_nowhere(path: Path) -> bool:
    return path.is_symlink() and not os.path.exists(path)


def lost_folders(files: Iterable[Path]) -> list[Path]:
    """The links that may have led to a folder, such as a class on a disk that is not mounted."""
    others = (path for path in files if not is_picture(path.name) and path.suffix.lower() not in _DOCUMENTS)
    return list(filter(leads_nowhere, others))


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:  # A link may lead back up.
        files, subfolders = entries(folder)
        yield from files
        for subfolder in subfolders:
            yield from files_under(subfolder, above | {real})


def pictures_in(files: Iterable[Path]) -> list[Path]:
    return [path for path in files if is_picture(path.name)]


def holds_pictures(folder: Path) -> bool:
    return any(is_picture(path.name) for path in files_under(folder))


def is_derived(folder: str) -> bool:
    return not _DERIVED.isdisjoint(words(folder))


def read_class_folders(root: Path) -> Source:
    """Empty unless `root` has split folders, or two class folders with pictures."""
    pictured = [folder for folder in entries(root)[1] if holds_pictures(folder)]
    # `train` may also be a class beside `bus` and `car`, but then it holds pictures and not folders of them.
    splits = {folder: split for folder in pictured if (split := split_named(folder.name)) and holds_classes(folder)}
    if not splits and (len(pictured) < 2 or all(split_named(folder.name) for folder in pictured)):
        return {}
    if len(splits) == len(pictured) == 1 and any(
        split_named(subfolder.name) and holds_classes(subfolder) for subfolder in entries(pictured[0])[1]
    ):
        return {}  # A wrapper with a name such as `train-and-test`.
    for other in (folder for folder in pictured if splits and folder not in splits and not split_named(folder.name)):
        raise Error(
            f"{other} is not named as a split, but {next(iter(splits)).name} beside it is.\n"
            "Move it away, or name the split folders as SOURCE and --test."
        )
    for split in {split for split in splits.values() if list(splits.values()).count(split) > 1}:
        joined = " and ".join(folder.name for folder in splits if splits[folder] == split)
        log.warning("Joining %s as the %s split.", joined, split)
    inner = {tuple(subfolder.name for subfolder in entries(folder)[1]) for folder in pictured}
    if not splits and len(inner) == 1 and len(names := inner.pop()) > 1:
        log.warning(
            "Taking %s and the folders beside it for classes. If %s and %s are the classes, give only one of them.",
            *(pictured[0], *names[:2]),
        )
    found: dict[str, list[Picture]] = {}
    empty = []
    for folder, split in (splits or {root: "train"}).items():
        files, subfolders = entries(folder)
        if [child.name for child in subfolders] == [folder.name]:  # As unzipping train.zip into train/ leaves it.
            files, subfolders = entries(subfolders[0])
        # In place of a class or a split, each fails as a broken picture does, or is skipped like one.
        for link in dict.fromkeys(lost_folders([*files, *(entries(root)[0] if not found else ())])):
            found.setdefault(split, []).append(Picture(link.name, link.relative_to(root).as_posix(), str(link)))
        for subfolder in subfolders:
            label, paths = _label(subfolder), pictures_in(files_under(subfolder))
            labelled = (Picture(label, path.relative_to(root).as_posix(), str(path)) for path in paths)
            found.setdefault(split, []).extend(labelled)
            empty += [] if paths else [subfolder]
    used = {picture.file for pictures in found.values() for picture in pictures}
    left = [path for path in files_under(root) if str(path) not in used]
    note_left_out(root, empty, "class folder", "with no pictures")
    note_left_out(root, pictures_in(left), "picture", "in no class folder")
    note_other_files(root, left)
    for table in [path for path in left if path.parent == root and path.suffix.lower() in (".csv", ".tsv")][:1]:
        log.warning("The classes come from the folders. If %s has the labels, give that file instead.", table.name)
    return {split: pictures for split, pictures in found.items() if pictures}


def holds_classes(folder: Path) -> bool:
    files, subfolders = entries(folder)
    holding = sum(map(holds_pictures, subfolders))
    return holding > 1 or (holding == 1 and not pictures_in(files))


def _label(folder: Path) -> str:
    try:
        folder.name.encode()
    except UnicodeEncodeError as error:
        raise Error(f"{folder} has a name that is not UTF-8.\nRename it.") from error
    return class_name(folder.name) or folder.name


def note_other_files(root: Path, files: Iterable[Path]) -> None:
    others = {path: leads_nowhere(path) for path in files if not is_picture(path.name)}
    note_left_out(root, [path for path in others if others[path]], "link", "to something that cannot be found")
    note_left_out(root, [path for path in others if not others[path]], "file", "not named as a picture")


def note_left_out(root: Path, paths: list[Path], noun: str, why: str) -> None:
    if paths:
        names = ", ".join(str(path.relative_to(root)) for path in paths[:LISTED]) + ", …" * (len(paths) > LISTED)
        log.warning("Leaving out %s %s%s %s: %s", f"{len(paths):,}", noun, "s" * (len(paths) > 1), why, names)
