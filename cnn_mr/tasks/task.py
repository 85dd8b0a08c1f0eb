"""What every task offers. Its class stores labels for `prepare`, and an instance serves one network's `inputs`.

The defaults suit a network with one output for each class, tag or target of a whole image.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.labels import StoredLabels, Targets
from cnn_mr.datasets.manifest import NO_LABEL, Inputs, Manifest
from cnn_mr.datasets.source import Labels, Rows, natural_order
from cnn_mr.datasets.stream import Block
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import Loss
from cnn_mr.graph.tensors import Shape

# A network's outputs for some samples, as [sample][class] or [sample][class][step].
Scores = NDArray[np.float32]
# What `predict --json` says of one image.
Answer = dict[str, Any]
# What a mapper has counted on its shard: numbers and arrays. Most tasks have `correct`, and some calibration's `costs`.
# `unscored` counts the samples whose label says nothing. `recalls` has each class's right answers and samples.
Counts = dict[str, Any]

MOST_FOCI = 8
# The severity of a verdict on a sample whose label says nothing.
UNSCORED = -math.inf


class Readout(NamedTuple):
    """How outputs are read: the `top` answers are wanted, and a text is searched for with a `beam` that wide.

    The `shifts` and `thresholds` are a checkpoint's.
    """

    loss: Loss
    temperature: float = 1.0
    top: int = 1
    beam: int = 1
    shifts: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()

    def shifted(self, scores: Scores) -> Scores:
        return scores + np.array(self.shifts, np.float32) if self.shifts else scores

    def probabilities(self, scores: Scores) -> NDArray[np.float32]:
        return self.loss.probabilities(self.shifted(scores) / np.float32(self.temperature))

    def margins(self, scores: Scores) -> Scores:
        """Positive for the tags that are given."""
        cuts = [self.temperature * math.log(threshold / (1 - threshold)) for threshold in self.thresholds]
        return scores - np.array(cuts or 0, np.float32)


class HeldOut(NamedTuple):
    """A network's outputs for samples that it was not fitted to."""

    targets: Labels
    scores: Scores

    @classmethod
    def joined(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        if not (parts := [part for part in parts if len(part.targets)]):
            return cls(np.empty(0, np.int32), np.empty(0, np.float32))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Metric(NamedTuple):
    """One of a task's figures. `sentence` is formatted with all of `evaluate`'s result.

    It is at best 0 if it `is_error`, and else 1.
    """

    key: str
    title: str
    style: str
    sentence: str
    is_error: bool = True


class Verdict(NamedTuple):
    """On one sample. A report shows the mistakes of the highest `severity` first, and doubts their labels."""

    true: str
    predicted: str
    probability: float | None
    severity: float


class Focus(NamedTuple):
    """What a heat map is to explain: the sum of one sample's outputs times the `weights`."""

    label: str
    weights: NDArray[Any]


class Task(ABC):
    # What its data sets hold, for messages.
    subject: ClassVar[str]
    # Any other loss with the same `target` suits it too.
    default_loss: ClassVar[Loss]
    metrics: ClassVar[tuple[Metric, ...]] = ()
    # What one of `inputs.classes` is.
    label_noun: ClassVar[str] = "class"
    # Follows the word "accuracy", where that needs explaining.
    accuracy_of: ClassVar[str] = ""
    # What the accuracy is a share of. `evaluate` gives their number under this word's plural.
    trial_noun: ClassVar[str] = "sample"
    takes_images: ClassVar[bool] = True
    # Whether its images may be kept as photographs, and be given to a pretrained network by default.
    takes_photographs: ClassVar[bool] = True
    # Whether its networks sum an image up in one tensor, which can be stored, compared with others or given a new head.
    embeds: ClassVar[bool] = True
    # The keys of `Augmentation` that can be applied to its samples.
    augmentations: ClassVar[tuple[str, ...]] = tuple(
        key for key in Augmentation.model_fields if key not in Augmentation.OF_TILES
    )
    # If its networks take images of any size, the longest side that they are given at once.
    window: ClassVar[int | None] = None
    # Whether an image that is flipped or cropped can be taken to keep its label.
    augments_by_default: ClassVar[bool] = True
    # A new head is fitted with the best of these penalties on its weights, relative to the features' variance.
    head_penalties: ClassVar[tuple[float, ...]] = (0.1,)
    # The keys of `evaluate`'s result that a run reports for its validation split, besides any accuracy.
    headline: ClassVar[tuple[str, ...]] = ()
    # The most different labels that a source may have, and the widest beam that decoding may use.
    max_labels: ClassVar[float] = math.inf
    max_beam: ClassVar[int] = 1
    # The most that `top` can give for one image.
    max_answers: int = 1
    # What `compare` ranks and tests models by: the accuracy, or the key of one of the `metrics`.
    compared_by: str = "accuracy"

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    # How targets are stored.

    @classmethod
    def misfit(cls, label: Any, width: int) -> str | None:
        """What is wrong with an image of this width for the label, worded to follow the image's name."""
        return None

    @classmethod
    def strata(cls, targets: Targets, origin: str) -> Labels:
        """Splits take the same share of each stratum. It refuses labels that nothing can be learnt from."""
        return np.zeros_like(targets.numbers)

    @classmethod
    def stored(cls, targets: Targets, training: Rows) -> StoredLabels:
        """By default each different label is a class, and a sample has that class's number."""
        order = list(map(natural_order, targets.distinct))
        return StoredLabels(targets.ranks(order), tuple(name for _, name in sorted(order)))

    @classmethod
    def summary(cls, classes: int, shape: Shape) -> str:
        return f"{cls._counted(classes)} of {shape} images"

    # Which networks and data sets fit.

    @property
    def outputs(self) -> int:
        """What `units: classes` stands for."""
        return len(self.inputs.classes)

    def trials(self, samples: int) -> int:
        """The number of answers that are right or wrong."""
        return samples

    def check_recipe(self, graph: Graph, augmentation: Augmentation) -> None:
        """Refuse one that could not learn this task."""
        if (output := graph.output) != (self.outputs, 1, 1):
            raise Error(
                f"the last layer ({graph.nodes[-1].name}) gives {output} values, but there are "
                f"{self._counted(self.outputs)}.\nEnd the network with {{type: dense, units: classes}}"
                + (", or give `prepare` a column `text`." if output.width > 1 and output.height == 1 else ".")
            )

    def check_inputs(self, given: "Task", checkpoint: object, dataset: object) -> None:
        """Refuse a data set that the network cannot take."""
        if given.inputs.kind != self.inputs.kind:
            raise Error(f"{dataset} holds {given.subject}, but {checkpoint} is for {self.subject}.")
        both = self.inputs, given.inputs
        self.inputs.levels.require_fitting(given.inputs.levels, dataset, checkpoint)
        channels = {inputs.shape.channels for inputs in both}
        if not (any(inputs.resizing for inputs in both) and (len(channels) == 1 or channels == {1, 3})):
            self._check_shape(given.inputs.shape, checkpoint, dataset)

    def check_fine_tuning(self, given: "Task", checkpoint: object, dataset: object) -> None:
        self.check_inputs(given, checkpoint, dataset)

    def check_labels(self, graph: Graph, manifest: Manifest, dataset: object) -> None:  # noqa: B027
        """Refuse labels that the network's output has no room for."""

    def numbers_for(self, manifest: Manifest, split: str, checkpoint: object, dataset: object) -> Labels:
        """The network's number for each of a data set's classes. NO_LABEL, as an index, finds itself at the end."""
        numbers = {name: number for number, name in enumerate(self.inputs.classes)}
        for name, count in zip(manifest.inputs.classes, manifest.class_counts[split], strict=True):
            if count and name not in numbers:
                raise Error(f"{dataset} has the {self._called(name)}, which {checkpoint} does not know.")
        return np.array([*(numbers.get(name, 0) for name in manifest.inputs.classes), NO_LABEL], np.int32)

    def renumbered(self, labels: Labels, numbers: Labels) -> Labels:
        """A data set's labels as the network's own, by what `numbers_for` gave."""
        return np.asarray(numbers[labels])

    def targets(self, labels: Labels, steps: int) -> Labels:
        """Stored labels, as the loss of a network with that many output columns takes them."""
        return labels

    def batched(self, block: Block, steps: int) -> Block:
        return block._replace(labels=self.targets(block.labels, steps))

    # What outputs mean.

    @abstractmethod
    def count(self, blocks: Iterable[tuple[Labels, Scores]], readout: Readout) -> Counts:
        """Each block has `targets` and the outputs for them."""

    @abstractmethod
    def figures(self, counts: Sequence[Counts]) -> dict[str, Any]:
        """What `evaluate` adds to the accuracy and the loss, from every shard's counts."""

    def mean_iou(self, counts: Sequence[Counts]) -> float | None:
        """What its iterations are ranked by, if it has masks."""
        return None

    def worth(self, targets: Labels) -> float:
        """How many samples these are worth to `skill`. A mean over classes is only as sure as the rarest allow."""
        return len(targets)

    def skill(self, held_out: HeldOut, readout: Readout) -> tuple[float, str]:
        """From 0 for guessing to 1 for no mistake, and the figure behind it in words."""
        accuracy = self.count([held_out], readout)["correct"] / self.trials(len(held_out.targets))
        return accuracy, f"accuracy {accuracy:.1%}"

    def may_rebalance(self, counts: Sequence[int]) -> bool:
        """Whether `rebalanced` could gain, if the classes have these numbers of training samples."""
        return False

    def rebalanced(self, held_out: HeldOut, readout: Readout, counts: Sequence[int]) -> tuple[Readout, Choice]:
        """With the shifts or thresholds that these samples show a gain for."""
        raise NotImplementedError

    def in_units(self, outputs: Scores) -> NDArray[np.float64] | None:
        """Outputs or targets as the quantities that they stand for, if they do."""
        return None

    # Only a task that takes images needs the rest.

    def answers(self, scores: Scores, readout: Readout) -> list[Answer]:
        raise NotImplementedError

    def gist(self, answer: Answer) -> Any:
        """What `load`'s `predict` gives."""
        return self.inputs.as_given(answer["label"])

    def truth(self, label: Any) -> Answer:
        """What an answer gains from the label that a source gives."""
        return {"true_label": label}

    def columns(self, top: int, labelled: bool) -> dict[str, type]:
        """Those of a table of answers."""
        ranks = ["", *(f"_{rank}" for rank in range(2, top + 1))]
        columns = {name + rank: kind for rank in ranks for name, kind in (("label", str), ("probability", float))}
        return columns | ({"true_label": str} if labelled else {})

    def cells(self, answer: Answer) -> dict[str, Any]:
        """By their `columns`. There may be more or fewer."""
        others = enumerate(answer.get("top", ())[1:], 2)
        return answer | {f"{name}_{rank}": value for rank, other in others for name, value in other.items()}

    def verdicts(self, targets: Labels, scores: Scores, readout: Readout) -> list[Verdict]:
        raise NotImplementedError

    def foci(self, scores: Scores, readout: Readout) -> list[Focus]:
        """What one sample's outputs say, part by part."""
        raise NotImplementedError

    def focus_on(self, number: int) -> Focus:
        return Focus(self.inputs.classes[number], np.arange(self.outputs) == number)

    @classmethod
    def _counted(cls, classes: int) -> str:
        plural = cls.label_noun + ("es" if cls.label_noun.endswith("s") else "s")
        return f"{classes:,} {cls.label_noun if classes == 1 else plural}"

    def _called(self, label: str) -> str:
        return f"{self.label_noun} `{label}`"

    def _check_shape(self, given: Shape, checkpoint: object, dataset: object) -> None:
        if given != (shape := self.inputs.shape):
            is_converted = {given.channels, shape.channels} <= {1, 3}
            channels = (
                f"--channels {shape.channels}" if is_converted else f"and {shape.channels} bands, as --bands chooses"
            )
            raise Error(
                f"{dataset} has images of {given}, but {checkpoint} takes {shape}.\n"
                f"Prepare it with --size {shape.height}x{shape.width} {channels}."
            )


def ranked(labels: Sequence[str], probabilities: Sequence[float], readout: Readout) -> Answer:
    top = [{"label": label, "probability": share} for label, share in zip(labels, probabilities, strict=True)]
    return {**top[0], **({"top": top} if readout.top > 1 else {})}
