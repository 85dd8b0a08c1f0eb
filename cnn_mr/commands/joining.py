"""Makes one table of several sources' samples, with their labels, splits and groups matched by name."""

import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets import readers
from cnn_mr.datasets.identities import Identities
from cnn_mr.datasets.labels import VALUES, Numbers, Targets, sort_key
from cnn_mr.datasets.levels import AS_STORED
from cnn_mr.datasets.manifest import SPLITS
from cnn_mr.datasets.readers.classes import LEAST_LETTERS, names_in, some, with_one_spelling
from cnn_mr.datasets.readers.labels.sheet import listed
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import DEFAULT_KIND, is_only_a_split, shared_levels, split_named
from cnn_mr.errors import Error
from cnn_mr.tasks import task_class

log = logging.getLogger(__name__)


class Part(NamedTuple):
    """One source. Its `address` is absolute, or for one in memory a hash of what it holds."""

    shown: str
    address: str
    samples: Samples


def joined(parts: Sequence[Part]) -> Samples:
    parts = _without_repeats(_with_one_vocabulary(list(_split_by_names(parts))))
    for shown, _, samples in parts:
        sizes = ", ".join(f"{samples.are_in(split).sum():,} {split}" for split in samples.split_names)
        names = some(names_in(samples.targets))
        log.info("Taking from %s: %s%s.", shown, sizes, f", with the labels {names}" if names else "")
    whole = Samples.joined([_named(part, title) for part, title in zip(parts, _titles(parts), strict=True)])
    has_splits = np.repeat(
        [part.samples.splits.any() or bool(part.samples.prepared) for part in parts],
        [len(part.samples) for part in parts],
    )
    if all(part.samples.prepared for part in parts):
        return whole
    return _with_their_groups(replace(whole, groups=_groups_of(whole), prepared=None), ~has_splits)


def real_address(address: str) -> str:
    return address.rstrip("/") if "://" in address else os.path.realpath(address)


def places_of(samples: Samples, real: Callable[[str], str]) -> Iterator[str]:
    """Where each picture lies, by whatever way it was reached."""
    for folder, name in map(posixpath.split, map(samples.pictures.shown, range(len(samples)))):
        yield f"{real(folder)}/{name}"


def require_alike(parts: Sequence[Part], reading: Reading) -> None:
    first, ours = parts[0], parts[0].samples.targets
    for part in parts:
        if (theirs := part.samples.targets).kind != ours.kind:
            subjects = [task_class(targets.kind).subject for targets in (ours, theirs)]
            raise Error(
                f"{first.shown} holds {subjects[0]}, but {part.shown} holds {subjects[1]}.\n"
                "Give sources with one kind of label, or say which with --task."
            )
        if ours.kind == VALUES and set(ours.at(0).names) != set(theirs.at(0).names):
            raise Error(
                f"{first.shown} has the targets {listed(ours.at(0).names)}, but {part.shown} has "
                f"{listed(theirs.at(0).names)}.\nGive the columns the same names, or choose some with --label-column."
            )
    levels = [part.samples.prepared.inputs.levels if part.samples.prepared else AS_STORED for part in parts]
    are_prepared = all(part.samples.prepared for part in parts)
    for part, applied in zip(parts, levels, strict=True):
        if applied != AS_STORED and not (are_prepared and all(map(applied.is_like, levels))):
            raise Error(f"{part.shown} has its bands and range already.\nGive its source in its place.")
    if ours.kind == DEFAULT_KIND and not reading.task:
        _require_one_naming(parts)


def _require_one_naming(parts: Sequence[Part]) -> None:
    """Shards and arrays often number the very classes that folders name."""
    numbered, named = dict[int, Part](), dict[int, Part]()
    for part in parts:
        names = set(names_in(part.samples.targets))
        if any(names == set(map(str, range(first, first + len(names)))) for first in (0, 1)):
            numbered.setdefault(len(names), part)
        elif not any(map(str.isdigit, names)):
            named.setdefault(len(names), part)
    if counts := numbered.keys() & named.keys():
        count = max(counts)
        raise Error(
            f"{numbered[count].shown} numbers its {count:,} classes, and {named[count].shown} names as many. "
            "They may be the same classes, or others.\n"
            "If they are the same, label both alike. If not, pass --task classification."
        )


def _with_one_vocabulary(parts: Sequence[Part]) -> list[Part]:
    """Names are spelt as a data set has them, or else as in training. Targets come in the first source's order."""
    known, changed, first = list[str](), dict[str, Samples](), parts[0].samples.targets
    for _, address, samples in sorted(parts, key=lambda part: (not part.samples.prepared, part.samples.splits.min())):
        if first.kind == VALUES:
            names = first.at(0).names
            labels = [Numbers(names, tuple(map(label.by_name().get, names))) for label in samples.targets.distinct]
            samples = replace(samples, targets=Targets(VALUES, labels, samples.targets.numbers))
        is_held_out = "train" not in samples.split_names
        matched = [name for name in known if is_held_out or len(name) >= LEAST_LETTERS or name.isdigit()]
        changed[address] = with_one_spelling(samples, matched)
        known += names_in(changed[address].targets)
    return [part._replace(samples=changed[part.address]) for part in parts]


def _split_by_names(parts: Sequence[Part]) -> Iterator[Part]:
    """A source such as `val` or `test.csv` is that split, unless it has splits of its own."""
    folders = {posixpath.dirname(part.address) for part in parts}
    stems = [_split_name(part.address, folders) for part in parts]
    splits = [split_named(stem) if "/" in part.address else None for part, stem in zip(parts, stems, strict=True)]
    for part, stem, split in zip(parts, stems, splits, strict=True):
        if split in (None, "train") or part.samples.splits.any():
            yield part
        elif "train" in splits or is_only_a_split(stem):
            yield part._replace(samples=part.samples.as_split(str(split)))
        else:
            raise Error(
                f"{part.shown} may be the {split} split, by its name, or more training samples.\n"
                f"For the first, {'pass it as --test' if split == 'test' else 'call it `val`'}. "
                "For the second, give it another name, as a link can."
            )


def _split_name(address: str, folders: set[str]) -> str:
    """Its own, or else its folder's, as with `test/labels.csv`, unless all the sources lie in that."""
    folder, name = posixpath.split(address)
    stem, around = re.sub(r"(\.tar)?\.\w+$", "", name), posixpath.basename(folder)
    return around if len(folders) > 1 and is_only_a_split(around) and not split_named(stem) else stem


def _without_repeats(parts: Sequence[Part]) -> list[Part]:
    """Two lists may give the same file the same label."""
    kept, earlier, real_of = [], set[int](), cache(real_address)
    for part in parts:
        samples = part.samples
        rows = zip(places_of(samples, real_of), map(sort_key, samples.targets), samples.splits.tolist(), strict=True)
        keys = list(map(hash, rows)) if samples.pictures.are_encoded.all() else []
        if repeats := [row for row, key in enumerate(keys) if key in earlier]:
            log.info("%s pictures of %s are in another source too, and count once.", f"{len(repeats):,}", part.shown)
            samples = samples[np.delete(np.arange(len(samples)), repeats)]
        earlier.update(keys)
        kept += [part._replace(samples=samples)] if len(samples) else []
    return kept


def _titles(parts: Sequence[Part]) -> list[str]:
    """They order the samples, so they do not depend on the working folder, or on where all the sources lie."""
    parents = [part.address.split("/")[:-1] for part in parts if "/" in part.address]
    shared = shared_levels(parents)
    return [
        "/".join(part.address.split("/")[shared:]) if "/" in part.address else f"source-{part.address[:8]}"
        for part in parts
    ]


def _named(part: Part, title: str) -> Samples:
    is_one_file = part.address.lower().endswith(readers.COLLECTIONS)
    names = (f"{title}{':' if is_one_file else '/'}{part.samples.name(row)}" for row in range(len(part.samples)))
    return replace(part.samples, names=np.fromiter(names, object, len(part.samples)))


def _groups_of(samples: Samples) -> Identities:
    """A data set has keys in the place of groups, and those lack a group's last bit."""
    one = np.uint64(1)
    of_keys = np.where(samples.groups >> np.uint64(63), np.uint64(0), samples.groups << one)
    return np.where(samples.identities != 0, of_keys, samples.groups & ~one)


def _with_their_groups(samples: Samples, may_move: NDArray[np.bool_]) -> Samples:
    """Pictures of a source with no splits go where another source has put their group, if that is one split."""
    groups, splits = samples.groups, samples.splits.copy()
    may_move = may_move & samples.pictures.are_encoded & (groups != 0)
    for number, split in enumerate(SPLITS[1:], 1):
        held = np.setdiff1d(groups[samples.splits == number], groups[(samples.splits != number) & ~may_move])
        if (moved := may_move & np.isin(groups, held)).any():
            log.info("%s pictures go to the %s split, since their groups are there.", f"{moved.sum():,}", split)
            splits[moved] = number
    return replace(samples, splits=splits)
