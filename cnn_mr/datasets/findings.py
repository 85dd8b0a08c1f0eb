"""What a user should know about their data before trusting an accuracy."""

import re
import unicodedata
from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np

from cnn_mr.datasets.labels import TEXTS
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.source import Rows, natural_order
from cnn_mr.datasets.spool import Spool

LISTED_CONFLICTS = 1000


def findings(spool: Spool, manifest: Manifest, splits: dict[str, Rows]) -> dict[str, Any]:
    """A copy is an image with the same pixels as an earlier one. A conflict is a set of copies whose labels differ."""
    originals, targets = spool.originals, spool.samples.targets
    classes, counts = manifest.inputs.classes, np.sum(list(manifest.class_counts.values()), axis=0)
    if targets.kind == TEXTS:  # Its classes are characters.
        classes, counts = tuple(sorted(targets.distinct, key=natural_order)), np.bincount(targets.numbers)
    conflicted = np.unique(originals[targets.numbers != targets.numbers[originals]])
    members = defaultdict(list)
    for row in np.flatnonzero(np.isin(originals, conflicted[:LISTED_CONFLICTS])).tolist():
        members[originals[row]].append({"input": spool.samples.name(row), "label": str(targets.at(row))})
    shared = [
        {
            "split": later,
            "with": earlier,
            "images": int(np.isin(originals[splits[later]], originals[splits[earlier]]).sum()),
        }
        for earlier, later in combinations(splits, 2)
    ]
    spellings = defaultdict(list)
    for name in classes:
        plain = re.sub(r"\.0*$", "", unicodedata.normalize("NFKC", name))
        spellings[plain.casefold() if len(plain) > 1 else plain].append(name)  # `a` and `A` are two characters.
    return {
        "images": len(originals),
        "imbalance": float(counts.max() / counts[counts > 0].min()),
        "copies": int((originals != np.arange(len(originals))).sum()),
        "conflicts": len(conflicted),
        "conflicting": list(members.values()),
        "shared": [pair for pair in shared if pair["images"]],
        "shared_groups": _shared_groups(spool, splits),
        "similar_classes": [names for names in spellings.values() if len(names) > 1],
        "skipped": [{"input": path, "cause": cause} for path, cause in spool.skipped],
    }


def _shared_groups(spool: Spool, splits: dict[str, Rows]) -> int:
    """Only the source's own splits can share one."""
    groups, counts = np.unique(
        np.concatenate([np.unique(spool.samples.groups[rows]) for rows in splits.values()]), return_counts=True
    )
    return int(((counts > 1) & (groups != 0)).sum()) if spool.has_groups else 0
