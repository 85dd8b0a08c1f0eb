"""Reads a folder of pictures by its classes: `cat/1.jpg`, or `train/cat/1.jpg`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cnn_mr.datasets.labels import MASKS, Targets
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import annotations, nesting
from cnn_mr.datasets.readers.labels import for_the_task
from cnn_mr.datasets.readers.labels.other_tasks import require_class_folders
from cnn_mr.datasets.readers.labels.sheet import left_out
from cnn_mr.datasets.readers.nesting import Leaf
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Files, Samples
from cnn_mr.datasets.source import DEFAULT_KIND, is_only_a_split, split_named
from cnn_mr.errors import Error

_DOCUMENTS = (".txt", ".md", ".pdf", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml")
_NO_CLASS = ("unlabeled", "unlabelled")
TO_USE_THE_FOLDERS = "pass --class-level 1"


class Unlabelled(Error):
    def __init__(self, folder: object) -> None:
        super().__init__(
            f"{folder} holds pictures, but no labels.\n"
            "Put them in two or more class folders, list them in a CSV, or label them by --label-pattern."
        )


def find(source: Source) -> list[Listing]:
    reading = source.reading
    is_wanted = not (reading.column_flags or reading.label_pattern or (reading.kind == MASKS and reading.needs_labels))
    return source.listing.picture_folders if is_wanted and has_classes(source.listing) else []


def read(source: Source, pictured: Sequence[Listing]) -> Samples:
    root, reading, splits = source.listing, source.reading, _split_folders(pictured)
    if splits and (others := [folder for folder in pictured if not split_named(folder.name)]):
        annotations.refuse_if_any(root)
        raise Error(
            f"{others[0]} is not named as a split, but {next(iter(splits)).name} beside it is.\n"
            "Move it away, or name the split folders as SOURCE and --test."
        )
    # In place of a class or a split, a lost link fails as a broken picture does, or is skipped like one.
    leaves = [Leaf(next(iter(splits.values())), (link,), [link]) for link in lost_folders(root)] if splits else []
    empty = list[str]()
    for folder, split in (splits or {root: "train"}).items():
        folder, prefix = _unwrapped(folder, f"{folder.name}/") if splits else (root, "")
        leaves += [Leaf(split, (link,), [prefix + link]) for link in lost_folders(folder)]
        leaves += nesting.leaves_in(folder, prefix, split)
        empty += sorted({prefix + inner.name for inner in {*folder.folders} - {*folder.picture_folders}})
    leaves, masks = nesting.without_masks(nesting.with_inner_splits([leaf for leaf in leaves if leaf.names]))
    leaves = [leaf for leaf in nesting.without_containers(leaves) if leaf.names]
    if not (leaves := [leaf for leaf in leaves if reading.class_level or leaf.names[0].lower() not in _NO_CLASS]):
        raise Unlabelled(root)

    used = {*masks, *(path for leaf in leaves for path in leaf.paths)}
    left = [path for path in root.walk() if path not in used]
    if not (reading.class_level or {leaf.names[0] for leaf in leaves} <= set(reading.known)):
        _require_only_classes(root, leaves, left)
    level = nesting.class_level(leaves, reading, root)
    samples = Samples.joined([_samples(root, leaf, level) for leaf in leaves])
    if not (reading.kind or reading.known):
        require_class_folders(root, samples.targets.distinct)
    notes = [
        *_joined_splits(splits),
        *left_out(masks, "picture", "that only go with others"),
        *left_out(empty, "class folder", "with no pictures"),
        *left_out(list(filter(is_picture, left)), "picture", "in no class folder"),
        *other_files(root, left),
    ]
    return replace(for_the_task(samples, source), notes=notes)


def _samples(root: Listing, leaf: Leaf, level: int) -> Samples:
    if (name := leaf.at(level)).encode(errors="replace").decode() != name:
        raise Error(f"{root.shown(leaf.paths[0].partition(name)[0] + name)} has a name that is not UTF-8.\nRename it.")
    labels = Targets.of(DEFAULT_KIND, [name]).repeated(len(leaf.paths))
    return Samples.of(Files(root, leaf.paths), labels, leaf.paths, leaf.split)


def _require_only_classes(root: Listing, leaves: Sequence[Leaf], left: Sequence[str]) -> None:
    """`left` are the files that are not among the leaves."""
    way_on = f"If the folders are classes all the same, {TO_USE_THE_FOLDERS}."
    names = sorted({leaf.names[0] for leaf in leaves})
    derived = next(filter(annotations.is_derived, names), "")
    pictures = [path for leaf in leaves if not annotations.is_derived(leaf.names[0]) for path in leaf.paths]
    masks = [path for leaf in leaves if leaf.names[0] == derived for path in leaf.paths]
    # `train` alone may be a vehicle.
    other_splits = list(filter(is_only_a_split, names))[1:]
    container = next(iter([*filter(annotations.is_container, names), *other_splits]), None)
    if masks and (container or annotations.are_masks(root, derived, masks, pictures)):
        annotations.refuse_if_any(root)
        found = f"masks, such as {masks[0]}, whose names match none of them.\n{annotations.HOW_MASKS_PAIR}"
    elif (container or 2 * len(left) > len(pictures)) and (path := annotations.boxes_among(root, left)):
        found = f"boxes, as in {path}.\n{annotations.NO_BOXES}"
    elif container:
        raise Error(f"{root} has a folder `{container}`, which does not sound like a class.\n{way_on}")
    else:
        return
    raise Error(f"{root} holds pictures with {found} {way_on}")


def has_classes(root: Listing) -> bool:
    """Whether it has split folders with classes, or two class folders."""
    splits = _split_folders(pictured := root.picture_folders)
    if len(splits) == len(pictured) == 1 and _split_folders(pictured[0].folders):
        return False  # A wrapper with a name such as `train-and-test`.
    return bool(splits) or (len(pictured) > 1 and not all(split_named(folder.name) for folder in pictured))


def wrapped(root: Listing) -> Listing | None:
    """Its one folder of pictures, if that holds only other folders of them, and is no split."""
    pictured = root.picture_folders
    is_wrapper = len(pictured) == 1 and not (root.has_loose_pictures or pictured[0].has_loose_pictures)
    return pictured[0] if is_wrapper and not has_classes(root) else None


def innermost(source: Source) -> Source:
    while inner := wrapped(source.listing):
        source = source.within(inner)
    return source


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


def _joined_splits(splits: dict[Listing, str]) -> Iterator[str]:
    for split in dict.fromkeys(splits.values()):
        if len(names := [folder.name for folder in splits if splits[folder] == split]) > 1:
            yield f"Joining {' and '.join(names)} as the {split} split."


def lost_folders(folder: Listing) -> list[str]:
    """The links that may have led to a folder, such as a class on a disk that is not mounted."""
    others = (name for name in folder.files if not (is_picture(name) or name.lower().endswith(_DOCUMENTS)))
    return list(filter(folder.leads_nowhere, others))


def other_files(root: Listing, paths: Sequence[str]) -> Iterator[str]:
    """Notes on those that are no pictures."""
    is_lost = {path: root.leads_nowhere(path) for path in paths if not is_picture(path)}
    yield from left_out([path for path in is_lost if is_lost[path]], "link", "to something that cannot be found")
    yield from left_out([path for path in is_lost if not is_lost[path]], "file", "not named as a picture")
