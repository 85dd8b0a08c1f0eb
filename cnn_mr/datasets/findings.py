"""What a user should know about their data before trusting an accuracy."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from cnn_mr.datasets.labels import TEXTS, Targets
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.source import Rows, natural_order
from cnn_mr.datasets.spool import Spool

LISTED_SETS = 1000


def findings(spool: Spool, targets: Targets, manifest: Manifest, splits: dict[str, Rows]) -> dict[str, Any]:
    """A copy is an image with the same pixels as an earlier one. A conflict is a set of copies whose labels differ.

    A near copy is no copy, but in a set with an earlier image. `shared` is what could not be left out of training.
    """
    originals, firsts, crowded, _ = spool.copies
    classes, counts = manifest.inputs.classes, np.sum(list(manifest.class_counts.values()), axis=0)
    if targets.kind == TEXTS:  # Its classes are characters.
        classes, counts = tuple(sorted(targets.distinct, key=natural_order)), np.bincount(targets.numbers)
    conflicted = np.unique(originals[targets.numbers != targets.numbers[originals]])
    is_original, is_picture = (own == np.arange(len(originals)) for own in (originals, spool.first_tiles))
    near = firsts[is_picture & is_original & (firsts != originals)]
    is_left_out = np.ones(len(originals), bool)
    is_left_out[np.concatenate(list(splits.values()))] = False
    shared = [
        {"split": later, "with": earlier, "images": int(spool.copies.copies_of(splits[earlier])[splits[later]].sum())}
        for earlier, later in combinations(splits, 2)
    ]
    spellings = defaultdict(list)
    for name in classes:
        plain = re.sub(r"\.0*$", "", unicodedata.normalize("NFKC", name))
        spellings[plain.casefold() if len(plain) > 1 else plain].append(name)  # `a` and `A` are two characters.
    return {
        "images": int(is_picture.sum()),
        "imbalance": float(counts.max() / counts[counts > 0].min()),
        "copies": int((is_picture & ~is_original).sum()),
        "near_copies": len(near),
        "near_copy_sets": _listed(spool, targets, firsts, np.unique(near)),
        "look_alikes": int((is_picture & crowded).sum()),
        "left_out": {split: count for split, rows in spool.rows.items() if (count := int(is_left_out[rows].sum()))},
        "conflicts": len(conflicted),
        "conflicting": _listed(spool, targets, originals, conflicted),
        "shared": [pair for pair in shared if pair["images"]],
        "shared_groups": _shared_groups(spool, splits),
        "similar_classes": [names for names in spellings.values() if len(names) > 1],
        "skipped": [{"input": path, "cause": cause} for path, cause in spool.skipped],
    }


def copies_in_words(found: Mapping[str, Any]) -> Iterator[str]:
    """What was done about them."""
    if count := found.get("near_copies"):
        yield f"Near copies of other images: {count:,}. Like exact ones, they are kept from crossing splits."
    if count := found.get("look_alikes"):
        yield f"Taking {count:,} images that look alike for different ones, since they are so much of the source."
    if left_out := found.get("left_out"):
        counts = " and ".join(f"{count:,} of {split}" for split, count in left_out.items())
        yield f"Leaving out the copies that the source's own splits share: {counts}."


def _listed(spool: Spool, targets: Targets, firsts: Rows, sets: Rows) -> list[list[dict[str, str]]]:
    members, samples = defaultdict(list), spool.samples
    is_picture = spool.first_tiles == np.arange(len(firsts))
    is_listed = np.isin(firsts, sets[:LISTED_SETS]) & (is_picture | (firsts == spool.copies.originals))
    for row in np.flatnonzero(is_listed).tolist():
        members[firsts[row]].append({"input": samples.name(row), "label": str(targets.at(row))})
    return list(members.values())


def _shared_groups(spool: Spool, splits: dict[str, Rows]) -> int:
    """Only the source's own splits can share one."""
    groups, counts = np.unique(
        np.concatenate([np.unique(spool.samples.groups[rows]) for rows in splits.values()]), return_counts=True
    )
    return int(((counts > 1) & (groups != 0)).sum()) if spool.has_groups else 0
