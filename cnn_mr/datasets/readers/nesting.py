"""Folders may be nested. Finds the level whose names are the classes, and the splits that lie below the top."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import annotations
from cnn_mr.datasets.readers.classes import loosely, some
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.source import class_name, is_only_a_split, split_named
from cnn_mr.errors import Error


class Leaf(NamedTuple):
    """The pictures that lie directly in one folder. `names` are the folders on the way there from its split's."""

    split: str
    names: tuple[str, ...]
    paths: list[str]

    def at(self, level: int) -> str:
        """Counted from 1. A picture that lies less deep has its own folder's name."""
        return self.names[:level][-1]


def leaves_in(folder: Listing, prefix: str, split: str, names: tuple[str, ...] = ()) -> Iterator[Leaf]:
    if paths := [prefix + name for name in folder.files if is_picture(name)]:
        yield Leaf(split, names, paths)
    for inner in folder.folders:
        yield from leaves_in(inner, f"{prefix}{inner.name}/", split, (*names, class_name(inner.name) or inner.name))


def with_inner_splits(leaves: Sequence[Leaf]) -> list[Leaf]:
    """As in `cat/train` beside `cat/test`."""
    found = [next(filter(is_only_a_split, leaf.names[1:]), "") for leaf in leaves]
    # `vehicles/train` may be a class.
    if {leaf.split for leaf in leaves} != {"train"} or {split_named(name) for name in found if name} <= {"train"}:
        return list(leaves)
    return [
        Leaf(split_named(name) or "train", (leaf.names[0], *filter(name.__ne__, leaf.names[1:])), leaf.paths)
        if name
        else leaf
        for leaf, name in zip(leaves, found, strict=True)
    ]


def without_masks(leaves: Sequence[Leaf]) -> tuple[list[Leaf], list[str]]:
    """And the masks within the classes: `cat/masks/7.png` for `cat/images/7.png`, or `cat/7_mask.png`."""
    pictures = defaultdict[object, list[str]](list)
    for leaf in leaves:
        is_contained = leaf.names[1:] and annotations.is_container(leaf.names[-1])
        pictures[leaf.split, leaf.names[:-1] if is_contained else leaf.names] += leaf.paths
    kept, masks = [], []
    for leaf in leaves:
        is_derived = leaf.names[1:] and annotations.is_derived(leaf.names[-1])
        if is_derived and annotations.go_with(leaf.paths, pictures[leaf.split, leaf.names[:-1]]):
            masks += leaf.paths
        else:
            masks += sorted(beside := set(annotations.masks_beside(leaf.paths)))
            kept.append(leaf._replace(paths=[path for path in leaf.paths if path not in beside]))
    return kept, masks


def without_containers(leaves: Sequence[Leaf]) -> list[Leaf]:
    """A folder such as `images` is no level, unless it lies beside classes. Nor is one that holds all the others."""
    tops = defaultdict[str, set[str]](set)
    for leaf in leaves:
        tops[leaf.split].update(leaf.names[:1])

    def names_of(leaf: Leaf) -> tuple[str, ...]:
        kept = int(len(tops[leaf.split]) > 1)
        return (*leaf.names[:kept], *(name for name in leaf.names[kept:] if not annotations.is_container(name)))

    leaves = [leaf._replace(names=names_of(leaf)) for leaf in leaves]
    while len({leaf.names[:1] for leaf in leaves}) == 1 and all(leaf.names[1:] for leaf in leaves):
        leaves = [leaf._replace(names=leaf.names[1:]) for leaf in leaves]
    return leaves


def class_level(leaves: Sequence[Leaf], reading: Reading, origin: object) -> int:
    """The user's, or the one with a model's classes, or the top if the folders below it could be no classes."""
    levels = range(1, 1 + max(len(leaf.names) for leaf in leaves))
    if reading.class_level:
        if reading.class_level not in levels:
            raise Error(f"{origin} has no folders of pictures as deep as --class-level {reading.class_level}.")
        return reading.class_level
    known = set(map(loosely, reading.known))
    shares = {level: sum(loosely(leaf.at(level)) in known for leaf in leaves) / len(leaves) for level in levels}
    if shares[best := max(levels, key=shares.__getitem__)] > 0.5:
        return best
    if not _has_classes_below(leaves):
        return 1
    names = {level: {leaf.at(level) for leaf in leaves} for level in levels[:4]}
    ways = (f"--class-level {level} for {len(found):,} classes ({some(found)})" for level, found in names.items())
    raise Error(f"{origin} has folders on several levels, and any could be the classes.\nPass {', or '.join(ways)}.")


def _has_classes_below(leaves: Sequence[Leaf]) -> bool:
    """If a folder divides most of its pictures among others, or the inner names repeat, as in `patient7/benign`."""
    balance, branches = Counter[tuple[str, str]](), defaultdict(set)
    for split, names, paths in leaves:
        balance[split, names[0]] += len(paths) if names[1:] else -len(paths)
        branches[split, names[0]].add(names[1:])
    if any(balance[top] > 0 and len(inner - {()}) > 1 for top, inner in branches.items()):
        return True
    tops, innermost = ({leaf.names[end] for leaf in leaves} for end in (0, -1))
    return all(leaf.names[1:] for leaf in leaves) and 1 < len(innermost) < len(tops)
