"""Tells masks from pictures by their paths, and finds the picture of each."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import NamedTuple

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import annotations
from cnn_mr.datasets.readers.masks.table import folder_of
from cnn_mr.datasets.source import class_name, shared_levels, split_named

_MASK_WORDS = "masks?|seg(?:mentation)?s?|gt|labels?|annot(?:ation)?s?|ground[-_ ]?truth"
_ROLE_WORDS = re.compile(rf"(?<![a-z])(?:{_MASK_WORDS}|images?|imgs?|sat|rgb|input|target)(?![a-z])|annot$")
_MARKED = re.compile(rf"(?<![a-z])(?:{_MASK_WORDS})(?![a-z])")
# CamVid's masks end in `_L`. A number follows where a picture has one for each object.
_ENDING = re.compile(rf"(?:[-_. ]?(?:{_MASK_WORDS})(?P<part>[-_][0-9]{{1,2}})?|_l)$")
# Objects' numbers and pictures for people to look at, which come with the classes of Pascal VOC and Cityscapes.
_NO_CLASSES = re.compile(r"SegmentationObject|Visuali[sz]ation|(^|/)thumb(nail)?s/|_gt[A-Za-z]+_(color|instanceIds)\.")


class File(NamedTuple):
    """`place` has the folders that pictures and masks share, such as a video's, and `tree` the others."""

    path: str
    stem: str
    split: str | None
    place: tuple[str, ...]
    tree: tuple[str, ...]


class Pairing(NamedTuple):
    """`masks` has those of each picture that has any. They `are_parts` if each has one object."""

    masks: dict[str, list[str]]
    pictures: list[File]
    strays: list[str]
    are_parts: bool = False

    @property
    def mask_paths(self) -> list[str]:
        """One for each picture."""
        return [paths[0] for paths in self.masks.values()]


def pairing_of(paths: Sequence[str], of_masks: Collection[str] = ()) -> Pairing | None:
    """None unless most of the masks, or of the pictures, have their other half. Their folders may be known."""
    folders = _folders(paths)
    of_masks = of_masks or {folder for folder, parts in folders.items() if _holds_masks(parts)}
    if of_masks:
        paths = [path for path in paths if not _NO_CLASSES.search(path)]
    ways: list[Callable[[str], object]] = [
        lambda path: of_masks and folder_of(path) in of_masks,
        lambda path: _MARKED.search(path.rpartition("/")[2].lower()),
    ]
    for is_mask in ways:
        if (masks := set(filter(is_mask, paths))) and len(masks) < len(paths):
            pictures, files = _files(paths, masks, folders)
            if pairing := _by_stems(pictures, files) or _by_places(pictures, files):
                return pairing
    return None


def pairing_with(paths: Sequence[str], others: Sequence[str]) -> Pairing:
    """Of pictures with files of another type that have the same stems."""
    pictures, files = _files([*paths, *others], set(others), _folders([*paths, *others]))
    return _paired(pictures, [file.stem for file in pictures], files, [file.stem for file in files])


def _folders(paths: Sequence[str]) -> dict[str, list[str]]:
    """The names on the way to each, from the folder that holds them all."""
    folders = {folder: folder.split("/") if folder else [] for folder in set(map(folder_of, paths))}
    shared = shared_levels(folders.values())
    return {folder: parts[shared:] for folder, parts in folders.items()}


def _holds_masks(parts: Sequence[str]) -> bool:
    """The innermost name that says what it holds decides, as in `Kvasir-SEG/images`."""
    telling = (part for part in reversed(parts) if annotations.is_derived(part) or annotations.is_container(part))
    return annotations.is_derived(next(telling, ""))


def _core(name: str) -> str:
    """Without the words that say whether it is a picture or a mask."""
    return " ".join(re.findall(r"[^\W_]+", _ROLE_WORDS.sub(" ", name.lower())))


def _files(paths: Sequence[str], masks: set[str], folders: dict[str, list[str]]) -> tuple[list[File], list[File]]:
    sides = [path for path in paths if path not in masks], [path for path in paths if path in masks]
    cores = [{_core(part) for folder in set(map(folder_of, side)) for part in folders[folder]} for side in sides]
    shared, have_splits = cores[0] & cores[1] - {""}, all(any(map(split_named, side)) for side in cores)

    @cache
    def described(folder: str) -> tuple[str | None, tuple[str, ...], tuple[str, ...]]:
        parts = folders[folder]
        splits = [split_named(part) or split_named(_core(part)) for part in parts]
        place = tuple(dict.fromkeys(_core(part) for part in parts if _core(part) in shared))
        tree = tuple(part for part, split in zip(parts, splits, strict=True) if not (split or _core(part) in shared))
        return next(filter(None, splits), None) if have_splits else None, place, tree

    pictures, files = ([File(path, stem_of(path), *described(folder_of(path))) for path in side] for side in sides)
    return pictures, files


def stem_of(path: str) -> str:
    """`7.jpg.png` is a mask of `7.jpg`."""
    stem = os.path.splitext(class_name(path.rpartition("/")[2]))[0]
    return (os.path.splitext(stem)[0] if is_picture(stem) else stem).lower()


def _by_stems(pictures: list[File], masks: list[File]) -> Pairing | None:
    """The first way to compare names that pairs the most."""
    stems = {picture.stem for picture in pictures}
    ways: list[Callable[[list[File]], list[str]]] = [
        lambda files: [file.stem if file.stem in stems else _ENDING.sub("", file.stem) for file in files],
        lambda files: [_core(file.stem) for file in files],
        _without_common_ends,
    ]
    best = Pairing({}, pictures, [])
    for keys_of in ways:
        pairing = _paired(pictures, keys_of(pictures), masks, keys_of(masks))
        best = pairing if len(pairing.masks) > len(best.masks) else best
        if not pairing.strays:
            break
    if 2 * len(best.masks) < min(len(pictures), len(masks)):
        return None
    extras = (_ENDING.search(stem_of(path)) for paths in best.masks.values() for path in paths[1:])
    are_numbered = [bool(ending and ending["part"]) for ending in extras]
    return best._replace(are_parts=bool(are_numbered) and all(are_numbered))


def _without_common_ends(files: list[File]) -> list[str]:
    """As `7_leftImg8bit` goes with `7_gtFine_labelIds`, and `frame_7` with `truth_7`."""
    groups, ends = defaultdict(list), {}
    for file in files:
        groups[file.split, file.tree].append(file.stem)
    for group, stems in groups.items():
        start = re.split("[0-9]", stems[0][: shared_levels(stems)])[0]
        length = shared_levels(stem[::-1] for stem in stems)
        end = re.search(r"[-_. ][a-z].*|[a-z]*$", stems[0][len(stems[0]) - length :])
        ends[group] = start, end[0] if end else ""
    return [
        file.stem.removeprefix(start).removesuffix(end) or file.path
        for file in files
        for start, end in [ends[file.split, file.tree]]
    ]


def _paired(pictures: list[File], ours: Sequence[str], masks: list[File], theirs: Sequence[str]) -> Pairing:
    """Of several pictures with one name, those in a folder such as `images` are meant."""
    named, found, strays = defaultdict(list), defaultdict(list), []
    for picture, key in zip(pictures, ours, strict=True):
        named[picture.split, picture.place, key].append(picture)
    for mask, key in zip(masks, theirs, strict=True):
        owners = named.get((mask.split, mask.place, key), [])
        if owners[1:]:
            owners = [one for one in owners if all(map(annotations.is_container, one.tree))] or owners
        for owner in owners:
            found[owner.path].append(mask.path)
        strays += [] if owners else [mask.path]
    return Pairing(dict(found), pictures, strays)


def _by_places(pictures: list[File], masks: list[File]) -> Pairing | None:
    """Each sample may have a folder, with one picture and a mask for each object."""
    places = [picture.place for picture in pictures if picture.place]
    if not places or len(set(places)) < len(places):
        return None
    pairing = _paired(
        pictures, ["" if picture.place else picture.path for picture in pictures], masks, [""] * len(masks)
    )
    return pairing._replace(are_parts=any(paths[1:] for paths in pairing.masks.values())) if pairing.masks else None
