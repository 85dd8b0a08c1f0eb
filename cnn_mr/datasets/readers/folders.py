"""Reads a folder of pictures by its classes: `cat/1.jpg`, or `train/cat/1.jpg`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from cnn_mr.datasets.labels import Targets
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.labels import for_the_task
from cnn_mr.datasets.readers.labels.sheet import listed
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Files, Samples
from cnn_mr.datasets.source import DEFAULT_KIND, class_name, split_named, words
from cnn_mr.errors import Error

_DOCUMENTS = (".txt", ".md", ".pdf", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml")
# Folders whose pictures go with others of the same names.
DERIVED = {"mask", "masks", "segmentation", "segmentations", "trimaps", "thumbs", "thumbnails", "annotations", "gt"}


def find(source: Source) -> list[Listing]:
    is_wanted = not (source.reading.column_flags or source.reading.label_pattern)
    return source.listing.picture_folders if is_wanted and has_classes(source.listing) else []


def read(source: Source, pictured: Sequence[Listing]) -> Samples:
    root, splits = source.listing, _split_folders(pictured)
    if splits and (others := [folder for folder in pictured if not split_named(folder.name)]):
        raise Error(
            f"{others[0]} is not named as a split, but {next(iter(splits)).name} beside it is.\n"
            "Move it away, or name the split folders as SOURCE and --test."
        )
    tables, empty = list[Samples](), list[str]()

    def add(name: str, paths: list[str], split: str) -> None:
        label = Targets.of(DEFAULT_KIND, [class_name(name) or name]).repeated(len(paths))
        tables.append(Samples.of(Files(root, paths), label, paths, split))

    # In place of a class or a split, a lost link fails as a broken picture does, or is skipped like one.
    for link in lost_folders(root) if splits else ():
        add(link, [link], next(iter(splits.values())))
    for folder, split in (splits or {root: "train"}).items():
        folder, prefix = _unwrapped(folder, f"{folder.name}/") if splits else (root, "")
        for link in lost_folders(folder):
            add(link, [prefix + link], split)
        for subfolder in folder.folders:
            if subfolder.name.encode(errors="replace").decode() != subfolder.name:
                raise Error(f"{subfolder} has a name that is not UTF-8.\nRename it.")
            if paths := subfolder.pictures(f"{prefix}{subfolder.name}/"):
                add(subfolder.name, paths, split)
            else:
                empty.append(prefix + subfolder.name)
    samples = Samples.joined(tables)
    used = set(samples.names)
    left = [path for path in root.walk() if path not in used]
    notes = [
        *_notes_on_layout(pictured, splits),
        *left_out(empty, "class folder", "with no pictures"),
        *left_out(list(filter(is_picture, left)), "picture", "in no class folder"),
        *other_files(root, left),
    ]
    if lists := root.files_ending(".csv", ".tsv"):
        notes.append(f"The classes come from the folders. If {lists[0]} has the labels, give that file instead.")
    return replace(for_the_task(samples, source), notes=notes)


def has_classes(root: Listing) -> bool:
    """Whether it has split folders with classes, or two class folders."""
    splits = _split_folders(pictured := root.picture_folders)
    if len(splits) == len(pictured) == 1 and _split_folders(pictured[0].folders):
        return False  # A wrapper with a name such as `train-and-test`.
    return bool(splits) or (len(pictured) > 1 and not all(split_named(folder.name) for folder in pictured))


def class_folders(root: Listing) -> list[Listing]:
    splits = _split_folders(root.picture_folders)
    return [inner for folder in splits for inner in _unwrapped(folder)[0].picture_folders] or root.picture_folders


def _split_folders(folders: Sequence[Listing]) -> dict[Listing, str]:
    """`train` may also be a class beside `bus` and `car`, but then it holds pictures and not folders of them."""
    named = {folder: split for folder in folders if (split := split_named(folder.name))}
    return {folder: split for folder, split in named.items() if _holds_classes(_unwrapped(folder)[0])}


def _unwrapped(folder: Listing, prefix: str = "") -> tuple[Listing, str]:
    """Unzipping train.zip into train/ leaves train/train/."""
    if [inner.name for inner in folder.folders] == [folder.name]:
        return folder.folders[0], f"{prefix}{folder.name}/"
    return folder, prefix


def _holds_classes(folder: Listing) -> bool:
    return len(folder.picture_folders) > (1 if folder.has_loose_pictures else 0)


def _notes_on_layout(pictured: Sequence[Listing], splits: dict[Listing, str]) -> Iterator[str]:
    for split in dict.fromkeys(splits.values()):
        if len(names := [folder.name for folder in splits if splits[folder] == split]) > 1:
            yield f"Joining {' and '.join(names)} as the {split} split."
    inner, *others = {tuple(subfolder.name for subfolder in folder.folders) for folder in pictured}
    if len(inner) > 1 and not (splits or others):
        yield (
            f"Taking {pictured[0]} and the folders beside it for classes. "
            f"If {inner[0]} and {inner[1]} are the classes, give only one of them."
        )


def lost_folders(folder: Listing) -> list[str]:
    """The links that may have led to a folder, such as a class on a disk that is not mounted."""
    others = (name for name in folder.files if not (is_picture(name) or name.lower().endswith(_DOCUMENTS)))
    return list(filter(folder.leads_nowhere, others))


def is_derived(folder: str) -> bool:
    return not DERIVED.isdisjoint(words(folder))


def masks_among(paths: Sequence[str]) -> list[str]:
    """Those in folders such as `masks`, if each has the name of another picture."""
    derived = {path for path in paths if is_derived(path.rpartition("/")[0])}
    stems = {PurePosixPath(path).stem for path in paths if derived and path not in derived}
    return sorted(derived) if all(PurePosixPath(path).stem in stems for path in derived) else []


def other_files(root: Listing, paths: Sequence[str]) -> Iterator[str]:
    """Notes on those that are no pictures."""
    is_lost = {path: root.leads_nowhere(path) for path in paths if not is_picture(path)}
    yield from left_out([path for path in is_lost if is_lost[path]], "link", "to something that cannot be found")
    yield from left_out([path for path in is_lost if not is_lost[path]], "file", "not named as a picture")


def left_out(paths: Sequence[str], noun: str, why: str) -> Iterator[str]:
    """A note, if there are any."""
    if paths:
        yield f"Leaving out {len(paths):,} {noun if len(paths) == 1 else f'{noun}s'} {why}: {listed(paths, 3)}"
