"""Each image shows a text, whose characters are not aligned with the network's steps."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.labels import StoredLabels, Targets, alphabet_of, numbered
from cnn_mr.datasets.manifest import NO_LABEL, Manifest
from cnn_mr.datasets.source import Labels, Rows
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import Ctc
from cnn_mr.graph.tensors import Shape
from cnn_mr.tasks import decoding
from cnn_mr.tasks.characters import CharacterTask, log_probabilities
from cnn_mr.tasks.task import Answer, Counts, Focus, Metric, Readout, Scores, Verdict, ranked

# As in the recipe crnn.
COLUMNS_A_STEP = 4


def steps_for(text: str) -> int:
    """CTC spells a character in one step, and needs a blank between two that are the same."""
    return len(text) + sum(a == b for a, b in pairwise(text))


class Transcription(CharacterTask):
    subject = "texts in images"
    default_loss = Ctc()
    max_beam = max_answers = decoding.MAX_BEAM
    compared_by = "character_error_rate"
    metrics = (
        Metric(
            compared_by,
            "character error rate",
            ".2%",
            "character error rate: {character_error_rate:.2%} of {characters:,} characters",
        ),
    )

    @classmethod
    def misfit(cls, label: str, width: int) -> str | None:
        if (needed := COLUMNS_A_STEP * steps_for(label)) <= width:
            return None
        characters = f"{len(label):,} characters"
        return f"is too narrow for its text of {characters}, which needs a width of {needed:,}, not {width:,}"

    @classmethod
    def stored(cls, targets: Targets, training: Rows) -> StoredLabels:
        texts = targets.distinct
        alphabet = alphabet_of(texts, "the source")
        lengths = np.array(list(map(len, texts)))
        rows = np.full((len(texts), lengths.max()), NO_LABEL, np.int32)
        rows[np.arange(lengths.max()) < lengths[:, None]] = numbered("".join(texts), alphabet)
        return StoredLabels(rows[targets.numbers], alphabet, steps=max(map(steps_for, texts)))

    @classmethod
    def summary(cls, classes: int, shape: Shape) -> str:
        return f"texts of {classes:,} different characters in {shape} images"

    @property
    def outputs(self) -> int:
        """The last is the blank."""
        return len(self.inputs.classes) + 1

    def check_recipe(self, graph: Graph, augmentation: Augmentation) -> None:
        super().check_recipe(graph, augmentation)
        if augmentation.flip:
            raise Error("augmentation.flip would mirror the texts.")
        if augmentation.flip_vertical or augmentation.quarter_turns:
            raise Error("augmentation.flip_vertical and quarter_turns would turn the texts over.")
        if augmentation.resized_crop or augmentation.mixup:
            raise Error("augmentation.resized_crop and mixup would hide parts of the texts.")

    def check_labels(self, graph: Graph, manifest: Manifest, dataset: object) -> None:
        if manifest.steps > (steps := graph.output.width):
            raise Error(
                f"{dataset} has a text that needs {manifest.steps} steps, but the network makes {steps} of an image.\n"
                "Prepare it with a wider --size, or pool less along the rows."
            )

    def count(self, blocks: Iterable[tuple[Labels, Scores]], readout: Readout) -> Counts:
        """A text is correct only as a whole. Its cost is the number of edits that would put it right."""
        correct = characters = cost = 0
        for labels, scores in blocks:
            for row, logs in zip(labels, log_probabilities(scores), strict=True):
                text = tuple(row[row != NO_LABEL].tolist())
                edits = decoding.edit_distance(text, decoding.decode(logs, readout.beam)[0])
                correct, characters, cost = correct + (not edits), characters + len(text), cost + edits
        return {"correct": correct, "characters": characters, "cost": cost}

    def answers(self, scores: Scores, readout: Readout) -> list[Answer]:
        found = []
        for logs in log_probabilities(scores):
            texts = decoding.decode(logs, max(readout.beam, readout.top))[: readout.top]
            shares = [decoding.probability(logs, text) for text in texts]
            found.append(ranked(list(map(self.inputs.spelt, texts)), shares, readout))
        return found

    def verdicts(self, targets: Labels, scores: Scores, readout: Readout) -> list[Verdict]:
        pairs = zip(map(self.inputs.spelt, targets.tolist()), self.answers(scores, readout), strict=True)
        return [
            Verdict(true, read["label"], read["probability"], decoding.edit_distance(true, read["label"]))
            for true, read in pairs
        ]

    def foci(self, scores: Scores, readout: Readout) -> list[Focus]:
        """The characters of the likeliest path."""
        path, blank = scores.argmax(axis=0), self.outputs - 1
        weights = (np.arange(self.outputs)[:, None] == path) & (path != blank)
        return [Focus(self.answers(scores[None], readout)[0]["label"], weights)]
