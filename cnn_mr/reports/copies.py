"""The sets of exact and near copies in a data set, of which a report shows the largest."""

from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.identities import STORED
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.signatures import CROWD
from cnn_mr.datasets.source import Images

SETS, MEMBERS = 20, 6


class Copy(NamedTuple):
    name: str
    split: str
    label: str
    image: Images


class Copies(NamedTuple):
    """There are `images` in all the `sets`. For those that are `shown`, it has the size and the first members."""

    sets: int
    images: int
    left_out: int
    shown: list[tuple[int, list[Copy]]]


def copies_in(dataset: DataSet, names: dict[str, list[str]], inputs: Inputs) -> Copies | None:
    """The data set is on this machine. Sets with the most different pictures come first, so near copies do."""
    splits, sets, stored = list(names), [], []
    for split in splits:
        if not (signatures := dataset.signatures(split)) or (identities := dataset.identities(split)) is None:
            return None
        sets.append(signatures.sets)
        stored.append(identities[:, STORED])
    starts, numbers = np.cumsum([0, *map(len, sets)]), np.concatenate(sets)
    sizes = np.bincount(numbers[numbers != CROWD], minlength=1)
    different = numbers[np.unique(np.concatenate(stored), return_index=True)[1]]
    variety = np.bincount(different[different != CROWD], minlength=len(sizes))
    labels = [dataset.manifest.inputs.targets_of(dataset.labels(split)) for split in splits]

    def member(place: int) -> Copy:
        number = int(np.searchsorted(starts, place, "right")) - 1
        split, row = splits[number], place - int(starts[number])
        return Copy(names[split][row], split, str(labels[number].at(row)), dataset.image(split, row, inputs))

    shown = [
        (int(sizes[number]), list(map(member, np.flatnonzero(numbers == number)[:MEMBERS].tolist())))
        for number in np.lexsort((-sizes, -variety))[:SETS]
        if sizes[number] > 1
    ]
    if not (shown or dataset.manifest.left_out):
        return None
    return Copies(int(np.count_nonzero(sizes > 1)), int(sizes[sizes > 1].sum()), dataset.manifest.left_out, shown)
