"""What every task offers. Its class stores labels for `prepare`, and an instance serves one network's `inputs`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.manifest import NO_LABEL, Inputs, Manifest
from cnn_mr.datasets.source import Labels
from cnn_mr.datasets.spool import Spool
from cnn_mr.datasets.stream import Block
from cnn_mr.datasets.writer import Contents
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import Loss
from cnn_mr.graph.tensors import Shape

# A network's outputs for some samples, as [sample][class] or [sample][class][step].
Scores = NDArray[np.float32]
# The likeliest classes or texts, and their probabilities.
Answer = tuple[list[str], list[float]]
# What a mapper has counted on its shard: numbers and arrays, of which one is `correct`.
Counts = dict[str, Any]


class Metric(NamedTuple):
    """One of a task's own figures. `sentence` is formatted with all of `evaluate`'s result."""

    key: str
    title: str
    style: str
    sentence: str


class Verdict(NamedTuple):
    """On one sample. A report shows the mistakes of the highest `severity` first."""

    true: str
    predicted: str
    probability: float
    severity: float


class Task(ABC):
    # What its data sets hold, for messages.
    subject: ClassVar[str]
    default_recipe: ClassVar[str]
    # Any other loss with the same `target` suits it too.
    default_loss: ClassVar[Loss]
    metrics: ClassVar[tuple[Metric, ...]] = ()
    # What one of `inputs.classes` is.
    label_noun: ClassVar[str] = "class"
    takes_images: ClassVar[bool] = True
    # Whether its images may be kept as photographs, and be given to a pretrained network by default.
    takes_photographs: ClassVar[bool] = False
    # The most different labels that a source may have, and the widest beam that decoding may use.
    max_labels: ClassVar[float] = math.inf
    max_beam: ClassVar[int] = 1

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    # How targets are stored.

    @classmethod
    def misfit(cls, label: str, width: int) -> str | None:
        """What is wrong with an image of this width for the label, worded to follow the image's name."""
        return None

    @classmethod
    def strata(cls, spool: Spool, origin: str) -> Labels:
        """Splits take the same share of each stratum. It refuses labels that nothing can be learnt from."""
        return np.zeros_like(spool.labels)

    @classmethod
    def stored(cls, contents: Contents) -> Contents:
        """In the given contents, each different label is a class, and a sample has that class's number."""
        return contents

    @classmethod
    @abstractmethod
    def summary(cls, classes: int, shape: Shape) -> str: ...

    # Which networks and data sets fit.

    @property
    def outputs(self) -> int:
        """What `units: classes` stands for."""
        return len(self.inputs.classes)

    @property
    def best_recipe(self) -> str:
        """The built-in one for images of its size."""
        return self.default_recipe

    @abstractmethod
    def check_recipe(self, graph: Graph, augmentation: Augmentation) -> None:
        """Refuse one that could not learn this task."""

    def check_inputs(self, given: "Task", checkpoint: object, dataset: object) -> None:
        """Refuse a data set that the network cannot take."""
        if given.inputs.kind != self.inputs.kind:
            raise Error(f"{dataset} holds {given.subject}, but {checkpoint} is for {self.subject}.")
        both = self.inputs, given.inputs
        if not (any(own.resizing for own in both) and all(own.shape.channels in (1, 3) for own in both)):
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

    def batched(self, block: Block, steps: int) -> Block:
        """A block of stored samples, as a network with that many output columns takes it."""
        return block

    # What outputs mean.

    @abstractmethod
    def count(self, blocks: Iterable[tuple[Labels, Scores]], beam: int) -> Counts: ...

    @abstractmethod
    def figures(self, counts: Sequence[Counts]) -> dict[str, Any]:
        """What `evaluate` adds to the accuracy and the loss, from every shard's counts."""

    @property
    def max_answers(self) -> int:
        return len(self.inputs.classes)

    def answers(self, scores: Scores, loss: Loss, top: int, beam: int) -> list[Answer]:
        """Only a task that takes images needs this, and `verdicts`."""
        raise NotImplementedError

    def verdicts(self, labels: Labels, scores: Scores, loss: Loss) -> list[Verdict]:
        raise NotImplementedError

    def _called(self, label: str) -> str:
        return f"{self.label_noun} `{label}`"

    def _check_shape(self, given: Shape, checkpoint: object, dataset: object) -> None:
        if given != (shape := self.inputs.shape):
            raise Error(
                f"{dataset} has images of {given}, but {checkpoint} takes {shape}.\n"
                f"Prepare it with --size {shape.height}x{shape.width} --channels {shape.channels}."
            )
