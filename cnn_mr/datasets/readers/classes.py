"""Makes a source's splits agree on what its classes and tags are called."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from cnn_mr.datasets.labels import TAGS, Label, Tags, Targets
from cnn_mr.datasets.masks.regions import Mask
from cnn_mr.datasets.readers.labels.sheet import listed
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import DEFAULT_KIND, natural_order
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

_FROM_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
# Case tells shorter names apart, as it does the letters `a` and `A`, or `Co` and `CO`.
LEAST_LETTERS = 3


def _plain(name: str) -> str:
    """Equal for the spellings that one split may mix."""
    name = re.sub(r"^(-?[0-9]+)\.0+$", r"\1", " ".join(name.translate(_FROM_FULL_WIDTH).split()))
    return name.casefold().removesuffix(".") if len(name) >= LEAST_LETTERS else name


def loosely(name: str) -> str:
    """Equal for the ways in which two splits, made by different hands, may spell a name."""
    return re.sub(r"^0+(?=[0-9]+$)", "", re.sub(r"(?<=\w)[-_ ]+(?=\w)", " ", _plain(name).casefold()))


def names_in(targets: Targets) -> Counter[str]:
    """Its classes or tags, and how many samples have each."""
    counts = Counter(dict.fromkeys(targets.legend.names if targets.legend else targets.tag_columns, 0))
    if targets.kind in (DEFAULT_KIND, TAGS):
        for label, count in zip(targets.distinct, np.bincount(targets.numbers).tolist(), strict=False):
            counts.update(dict.fromkeys([label] if isinstance(label, str) else label or (), count))
            counts.update(dict.fromkeys(getattr(label, "unknown", ()), 0))
    return counts


def with_one_spelling(samples: Samples, known: Iterable[str] = ()) -> Samples:
    """The `known` names, such as a model's, come first, and then the commonest spelling of the earliest split."""
    spellings = {name: name for name in known}
    for split in samples.split_names:
        _add(spellings, names_in(samples.targets[samples.are_in(split)]))
    changed = {name: spelling for name, spelling in spellings.items() if name != spelling}
    if not changed:
        return samples
    log.info("Reading %s.", listed([f"`{name}` as `{spelling}`" for name, spelling in changed.items()], 4))

    def respelt(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(changed.get(name, name) for name in names))

    def label_of(label: Label) -> Label:
        if isinstance(label, Tags):
            return Tags(respelt(label), respelt(label.unknown))
        if isinstance(label, Mask):
            stored = label.stored and label.stored._replace(names=tuple(changed.get(n, n) for n in label.stored.names))
            return label._replace(regions=tuple(_respelt(region, changed) for region in label.regions), stored=stored)
        return changed.get(label, label) if isinstance(label, str) else label

    old = samples.targets
    new = Targets.of(old.kind, map(label_of, old.distinct), old.label_type)[old.numbers]
    legend = old.legend and old.legend._replace(names=respelt(old.legend.names))
    if legend and len(legend.names) < len(legend.values):
        raise Error(
            f"{legend.origin} spells a class in two ways, such as `{next(iter(changed))}`.\nGive each one name."
        )
    return replace(samples, targets=replace(new, tag_columns=respelt(old.tag_columns), legend=legend))


def _respelt(region: Any, changed: dict[str, str]) -> Any:
    return region._replace(name=changed.get(region.name, region.name))


def _add(spellings: dict[str, str], counts: Counter[str]) -> None:
    """A split that has both `a` and `A` tells them apart, so only names that it lacks are matched loosely."""
    by_plain, by_loose = {_plain(name): spelling for name, spelling in spellings.items()}, defaultdict(list)
    for name in sorted(set(spellings.values()).difference(counts)):
        by_loose[loosely(name)].append(name)
    alike = Counter(map(loosely, set(map(_plain, counts))))
    for name in sorted(counts.keys() - spellings.keys(), key=lambda name: (-counts[name], name)):
        matches = by_loose[loosely(name)]
        spelling = matches[0] if len(matches) == alike[loosely(name)] == 1 else name
        spellings[name] = by_plain.setdefault(_plain(name), spelling)


def with_labelled_splits(samples: Samples, origin: object, known: Iterable[str] = ()) -> Samples:
    """Without a split whose pictures all have one label that training lacks, such as `unknown` or −1, or no tags."""
    if "train" not in samples.split_names or samples.targets.kind not in (DEFAULT_KIND, TAGS):
        return samples
    training = {*names_in(samples.targets[samples.are_in("train")]), *known}
    for split in samples.split_names[1:] if training else ():
        names = [name for name, count in names_in(samples.targets[samples.are_in(split)]).items() if count]
        if training.isdisjoint(names):
            if len(names) > 1:
                raise Error(
                    f"{origin} has other classes for {split} ({some(names)}) than for training ({some(training)}).\n"
                    "Give them the same names."
                )
            why = f"whose only label, `{names[0]}`, no training picture has" if names else "which has no labels"
            log.warning("Leaving out the %s split, %s.", split, why)
            samples = samples[~samples.are_in(split)]
    return samples


def some(names: Iterable[str]) -> str:
    return listed(sorted(names, key=natural_order), 3)
