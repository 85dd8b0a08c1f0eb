"""Each image has any number of tags."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.labels import StoredLabels, Tags, Targets
from cnn_mr.datasets.manifest import NO_LABEL
from cnn_mr.datasets.source import MAX_CLASSES, Labels, Rows, natural_order
from cnn_mr.errors import Error
from cnn_mr.graph.losses import BinaryCrossEntropy
from cnn_mr.tasks import calibration, ranking
from cnn_mr.tasks.task import MOST_FOCI, Answer, Counts, Focus, Metric, Readout, Scores, Task, Verdict


class MultiLabel(Task):
    """A sample is stored as a row of its tags' numbers. A tag is given if its probability is over a half."""

    subject, label_noun = "tags of images", "tag"
    accuracy_of = " (all tags right)"
    default_loss = BinaryCrossEntropy()
    headline = ("macro_f1", "mean_average_precision")
    metrics = (
        Metric("macro_f1", "macro F1", ".4f", "macro F1: {macro_f1:.4f}"),
        Metric(headline[1], "mean average precision", ".4f", "mean average precision: {mean_average_precision:.4f}"),
        calibration.METRIC,
    )

    @classmethod
    def strata(cls, targets: Targets, origin: str) -> Labels:
        """By each image's rarest tag, so that every tag keeps an image for training."""
        if len(targets.distinct) < 2:
            raise Error(f"{origin} has the same tags for every image, so there is nothing to learn.")
        tags, rows = _as_rows(targets.distinct)
        counts = np.bincount(rows[targets.numbers].ravel() + 1, minlength=len(tags) + 1)
        counts[0] = len(targets.numbers) + 1
        return np.asarray(rows[np.arange(len(rows)), counts[rows + 1].argmin(axis=1)][targets.numbers] + 1)

    @classmethod
    def stored(cls, targets: Targets, training: Rows) -> StoredLabels:
        tags, rows = _as_rows(targets.distinct)
        return StoredLabels(rows[targets.numbers], tags)

    def targets(self, labels: Labels, steps: int) -> Labels:
        targets = np.zeros((len(labels), self.outputs + 1), np.float32)  # NO_LABEL sets the last column.
        np.put_along_axis(targets, labels, 1, axis=1)
        return np.ascontiguousarray(targets[:, :-1])

    def count(self, blocks: Iterable[tuple[Labels, Scores]], readout: Readout) -> Counts:
        """An image is correct only with all its tags and no other."""
        correct, ranks, bins, costs = 0, ranking.Ranking(self.outputs), calibration.NO_BINS, calibration.NO_COSTS
        for targets, scores in blocks:
            correct += int(((scores > 0) == (targets > 0)).all(axis=1).sum())
            ranks.add(scores, targets)
            bins = bins + calibration.binned(readout.probabilities(scores), targets)
            logits = scores.astype(np.float64)
            costs = costs + calibration.costs(logits, logits * targets, logits / 2, lambda z: np.logaddexp(0, z))
        return {"correct": correct, "ranks": ranks.bands(), "bins": bins, "costs": costs}

    def figures(self, counts: Sequence[Counts]) -> dict[str, Any]:
        """The means are over the tags that some image has."""
        each = ranking.per_tag((shard["ranks"] for shard in counts), self.outputs)
        present = [tag for tag in each if tag["samples"]] or each
        means = {key: fmean(tag[key] or 0 for tag in present) for key in each[0] if key != "samples"}
        return {
            "per_class": dict(zip(self.inputs.classes, each, strict=True)),
            "mean_average_precision": means.pop("average_precision"),
            "macro": means,
            "macro_f1": means["f1"],
            **calibration.figures(shard["bins"] for shard in counts),
        }

    def answers(self, scores: Scores, readout: Readout) -> list[Answer]:
        names, rows = self.inputs.classes, zip(scores > 0, readout.probabilities(scores).tolist(), strict=True)
        return [
            {"labels": self._named(given), "probabilities": dict(zip(names, row, strict=True))} for given, row in rows
        ]

    def gist(self, answer: Answer) -> Any:
        return list(map(self.inputs.as_given, answer["labels"]))

    def truth(self, label: Tags) -> Answer:
        return {"true_labels": sorted(label, key=natural_order)}

    def columns(self, top: int, labelled: bool) -> dict[str, type]:
        shares = {f"probability_{name}": float for name in self.inputs.classes}
        return {"labels": list[str], **shares} | ({"true_labels": list[str]} if labelled else {})

    def cells(self, answer: Answer) -> dict[str, Any]:
        return answer | {f"probability_{name}": share for name, share in answer["probabilities"].items()}

    def verdicts(self, targets: Labels, scores: Scores, readout: Readout) -> list[Verdict]:
        """The surer the network is that one tag is wrong, the worse."""
        rows = zip(targets > 0, scores > 0, np.where(targets > 0, -scores, scores).max(axis=1).tolist(), strict=True)
        return [Verdict(self._spelt(true), self._spelt(given), None, doubt) for true, given, doubt in rows]

    def foci(self, scores: Scores, readout: Readout) -> list[Focus]:
        """The tags that it gives, or else the likeliest."""
        likeliest = np.argsort(-scores, kind="stable")[: max(1, min(MOST_FOCI, int((scores > 0).sum())))]
        return list(map(self.focus_on, likeliest.tolist()))

    def _named(self, given: NDArray[np.bool_]) -> list[str]:
        return [self.inputs.classes[number] for number in np.flatnonzero(given)]

    def _spelt(self, given: NDArray[np.bool_]) -> str:
        return ", ".join(self._named(given)) or "(no tag)"


def _as_rows(sets: Sequence[Tags]) -> tuple[tuple[str, ...], Labels]:
    """All the tags, and each label as a row of their numbers."""
    tags = tuple(sorted(set().union(*sets), key=natural_order))
    if len(tags) > MAX_CLASSES:
        raise Error(f"the source has {len(tags):,} different tags, past the limit of {MAX_CLASSES:,}.")
    numbers = {tag: number for number, tag in enumerate(tags)}
    rows = np.full((len(sets), max(1, *map(len, sets))), NO_LABEL, np.int32)
    for row, given in zip(rows, sets, strict=True):
        row[: len(given)] = sorted(map(numbers.__getitem__, given))
    return tags, rows
