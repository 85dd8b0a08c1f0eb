"""Each pixel is of one class. The back end chooses the classes, so this task never sees a score."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.manifest import NO_LABEL
from cnn_mr.datasets.masks.stored import CLASS
from cnn_mr.datasets.masks.tiles import IGNORED, WINDOW
from cnn_mr.datasets.source import Labels
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import PixelCrossEntropy
from cnn_mr.graph.tensors import Shape
from cnn_mr.tasks.confusion import Confusion
from cnn_mr.tasks.significance import Jackknife
from cnn_mr.tasks.task import Counts, Metric, Readout, Scores, Task, Verdict

# Pictures are left out in turn to find an interval. Past so many, several share a turn.
PARTS = 1024
# The rows of a picture's `overlaps`: each class's pixels that were found, that it has, and that it was given.
FOUND, TRUE, GIVEN = range(3)


class Segmentation(Task):
    """Its targets are whole tiles' `masks.stored.Truth`, or in training the masks of crops."""

    subject = "masks of images"
    default_loss = PixelCrossEntropy(dice=1.0)
    takes_photographs = embeds = False
    augmentations = ("flip", "flip_vertical", "quarter_turns", "rotate", "jitter", "cutout", *Augmentation.OF_TILES)
    window = WINDOW
    headline = ("pixel_accuracy", "mean_dice", "mean_iou")
    compared_by = "mean_iou"
    metrics = (
        Metric("pixel_accuracy", "pixel accuracy", ".2%", "pixel accuracy: {pixel_accuracy:.2%}", is_error=False),
        Metric("mean_dice", "mean Dice", ".4f", "mean Dice: {mean_dice:.4f}", is_error=False),
        Metric("mean_iou", "mean IoU", ".4f", "mean IoU: {mean_iou:.4f}", is_error=False),
    )

    @classmethod
    def summary(cls, classes: int, shape: Shape) -> str:
        return f"masks of {cls._counted(classes)}, in crops of {shape}"

    def check_recipe(self, graph: Graph, augmentation: Augmentation) -> None:
        given, (classes, height, width) = graph.input, graph.output
        factor = given.height // height
        if classes != self.outputs or (factor * height, factor * width) != given[1:] or height * width == 1:
            raise Error(
                f"the last layer ({graph.nodes[-1].name}) gives {graph.output} values for a crop of {given}, but "
                f"masks need a map for each of {self._counted(self.outputs)}, a whole number of times smaller.\n"
                "Give convolutions `padding: same`, and end with {type: conv, size: 1, channels: classes}."
            )
        if any(
            graph.input.height % node.output.height or graph.input.width % node.output.width for node in graph.nodes
        ):
            raise Error(f"a crop of {given} does not divide evenly into the layers' maps.\nTry a multiple of 32.")

    def _check_shape(self, given: Shape, checkpoint: object, dataset: object) -> None:
        """Crops of any size can be taken."""
        if {given.channels, self.inputs.shape.channels} != {1, 3}:
            super()._check_shape(self.inputs.shape._replace(channels=given.channels), checkpoint, dataset)

    def renumbered(self, labels: Labels, numbers: Labels) -> Labels:
        renumbered = labels.copy()
        renumbered[..., CLASS] = numbers[np.maximum(labels[..., CLASS], NO_LABEL)]
        return renumbered

    def count(self, blocks: Iterable[tuple[Labels, Scores]], readout: Readout) -> Counts:
        """`pixels` is the confusion matrix. Of the `pictures`, each of the `parts` has a row of `overlaps`."""
        cells, overlaps = np.zeros((self.outputs,) * 2, np.int64), dict[int, NDArray[np.int64]]()
        pictures, unscored = set[int](), 0
        for truths, answers in blocks:
            for (whole, mask), classes in zip(truths, answers, strict=True):
                if not (own := self._confusion(mask, classes)).any():
                    unscored += 1
                    continue
                cells += own
                pictures.add(int(whole))
                overlaps[int(whole) % PARTS] = overlaps.get(int(whole) % PARTS, 0) + overlaps_of(own)
        return {
            "pixels": cells,
            "pictures": np.array(sorted(pictures), np.uint64),
            "parts": np.array(list(overlaps), np.intp),
            "overlaps": np.array(list(overlaps.values()), np.int64).reshape(-1, 3, self.outputs),
            "unscored": unscored,
        }

    def figures(self, counts: Sequence[Counts]) -> dict[str, Any]:
        """All pictures' pixels count together. Means are over the classes that are in a true or a predicted mask."""
        cells = np.sum([shard["pixels"] for shard in counts], axis=0)
        parts, which = np.unique(np.concatenate([shard["parts"] for shard in counts]), return_inverse=True)
        each = np.zeros((len(parts), 3, self.outputs), np.int64)
        np.add.at(each, which, np.concatenate([shard["overlaps"] for shard in counts]))
        total = overlaps_of(cells)
        sums = np.concatenate([[total], total - each])  # All, and then all but each part.
        ious, dices = _ious(sums), _shares(2 * sums[:, FOUND], sums[:, TRUE] + sums[:, GIVEN])
        accuracy = _shares(sums[:, FOUND].sum(axis=1), sums[:, TRUE].sum(axis=1))
        true, given = np.nonzero(cells)
        per_class = {
            name: {"pixels": int(total[TRUE, number])}
            | _estimate("iou", ious[:, number])
            | _estimate("dice", dices[:, number])
            for number, name in enumerate(self.inputs.classes)
        }
        return {
            "samples": len(np.unique(np.concatenate([shard["pictures"] for shard in counts]))),
            **_estimate("mean_iou", _means(ious)),
            **_estimate("mean_dice", _means(dices)),
            **_estimate("pixel_accuracy", accuracy),
            "per_class": per_class,
            "confusion": Confusion(self.outputs, true, given, cells[true, given]),
        }

    def mean_iou(self, counts: Sequence[Counts]) -> float | None:
        return _mean_iou(np.sum([shard["pixels"] for shard in counts], axis=0))

    def verdicts(self, targets: Labels, scores: Scores, readout: Readout) -> list[Verdict]:
        """By the share of its labelled pixels that are wrong. It names the commonest mistake."""
        verdicts, names = [], self.inputs.classes
        for (_, mask), classes in zip(targets, scores, strict=True):
            wrong = (cells := self._confusion(mask, classes)) - np.diag(np.diag(cells))
            true, predicted = divmod(int(wrong.argmax()), self.outputs)
            verdicts.append(Verdict(names[true], names[predicted], None, float(wrong.sum() / max(1, cells.sum()))))
        return verdicts

    def _confusion(self, mask: Labels, classes: Scores) -> NDArray[np.int64]:
        pairs = mask.astype(np.intp) * self.outputs + classes
        return np.bincount(pairs.ravel(), minlength=(IGNORED + 1) * self.outputs).reshape(-1, self.outputs)[
            : self.outputs
        ]


def overlaps_of(cells: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.array([np.diag(cells), cells.sum(axis=1), cells.sum(axis=0)])


def _shares(parts: NDArray[np.int64], wholes: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.asarray(parts / np.where(wholes > 0, wholes, np.nan))


def _ious(sums: NDArray[np.int64]) -> NDArray[np.float64]:
    return _shares(sums[:, FOUND], sums[:, TRUE] + sums[:, GIVEN] - sums[:, FOUND])


def _means(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of each row's numbers. They are added in order, since runs are ranked by this."""
    counts = (~np.isnan(shares)).sum(axis=1)
    return np.asarray(np.nancumsum(shares, axis=1)[:, -1] / np.where(counts, counts, np.nan))


def _mean_iou(cells: NDArray[np.int64]) -> float:
    return float(_means(_ious(overlaps_of(cells)[None]))[0])


def _estimate(key: str, figures: NDArray[np.float64]) -> dict[str, Any]:
    """`figures` are of all parts, and then without each. One that rests on a single part has no interval."""
    value, without, bounds = float(figures[0]), figures[1:], None
    if len(without) > 1 and not np.isnan(figures).any():
        bounds = np.clip(Jackknife(value, without).interval(), 0, 1).tolist()
    return {key: None if np.isnan(value) else value, f"{key}_interval": bounds}
