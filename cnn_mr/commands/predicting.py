"""One `predict` command at work on its parts, whatever becomes of the answers."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cnn_mr.commands.load import fitted_to
from cnn_mr.commands.opening import model_here
from cnn_mr.commands.planned_folder import Plan
from cnn_mr.datasets.labels import sort_key
from cnn_mr.datasets.pixels import bytes_of
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.prediction import Part, Predicted, Prediction, predict_parts
from cnn_mr.mapreduce.jobs.probe import choose_backend
from cnn_mr.mapreduce.reports import in_order
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.models.predictions import Columns, Wanted, with_truth
from cnn_mr.progress import Progress
from cnn_mr.storage import Location
from cnn_mr.storage.audience import Audience
from cnn_mr.tasks.task import Answer
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)

NOTHING = "every input is broken, so nothing was predicted."


def report_fault(name: str, cause: str, skip_bad: bool) -> None:
    """A broken input is an error, unless it is to be skipped."""
    if not skip_bad:
        raise Error(f"{name} {cause}.\nFix or remove it, or pass --skip-bad to leave such files out.")
    log.warning("Skipped %s, which %s.", name, cause)


@dataclass
class Predicting:
    runner: Runner
    workspace: Workspace
    model: TrainingModel
    backend: str
    wanted: Wanted
    skip_bad: bool
    parts: Sequence[Part]
    progress: Progress | None
    done: int = 0

    @cached_property
    def total(self) -> int:
        return sum(len(part.inputs) for part in self.parts)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.model, self.wanted)

    def readers(self, out: Location) -> Audience:
        return self.workspace.readers((part.samples for part in self.parts if part.samples), out)

    def plan(self, inputs: Sequence[Location], split: str | None) -> Plan:
        return Plan.of(self.model, inputs, self.wanted, split, list(map(self._hash_of, self.parts)))

    def _hash_of(self, part: Part) -> str:
        """Pictures go by their names and sizes, and those in the user's own local folders also by their times."""
        digest = hashlib.sha256(json.dumps(part.inputs).encode())
        labels = list(map(sort_key, part.samples.targets if part.samples else ()))
        if part.shard:
            digest.update(part.shard.dataset.manifest.fingerprint.encode())
        elif part.array:
            digest.update(json.dumps(labels).encode())
            for block in part.array.blocks():
                digest.update(bytes_of(block, self.model.metadata.inputs.levels, part.array.origin).tobytes())
        elif part.samples:
            for label, (store, row) in zip(labels, part.samples.pictures.encoded(), strict=True):
                digest.update(f"{json.dumps(label)}{store.listing.stamp(store.file(row))}".encode())
        return digest.hexdigest()[:32]

    def stream(self, each: Callable[[dict[str, Any]], object]) -> int:
        """Hand on each result in order, as soon as its part is done. Returns their number."""
        count = 0

        def take(number: int, predicted: Predicted | None) -> None:
            nonlocal count
            names = self.names_in(part := self.parts[number], predicted)
            for answer, name in zip(predicted.answers() if predicted else self.answers_here(part), names, strict=False):
                each({"input": name, **answer})
            count += len(names)
            self.advance(part)

        self.run(range(len(self.parts)), in_order(take), as_tables=False)
        return count

    def run(self, numbers: Sequence[int], take: Callable[[int, Predicted | None], None], as_tables: bool) -> None:
        """Arrays are left to `answers_here`, as sending their pixels anywhere would take longer than scoring them."""
        sent = [number for number in numbers if not self.parts[number].array]
        for number in sorted(set(numbers).difference(sent)):
            take(number, None)
        parts = [self.parts[number] for number in sent]
        for dataset in (part.shard.dataset for part in parts if part.shard):
            self.runner.stage(dataset)
        if parts:
            model, _ = choose_backend(self.runner, self.backend, self.model)
            given = Prediction(self.wanted, self.skip_bad, as_tables)
            predict_parts(self.runner, model, parts, given, lambda task, predicted: take(sent[task], predicted))

    def answers_here(self, part: Part) -> Iterator[Answer]:
        assert part.samples
        assert part.array
        here = model_here(self.model, self.backend, self.runner.settings.threads)
        answers = self.wanted.answers(here, fitted_to(here, part.array), len(part.inputs))
        return (with_truth(*pair, here) for pair in zip(answers, part.samples.targets, strict=True))

    def names_in(self, part: Part, predicted: Predicted | None) -> list[str]:
        """Of the inputs that have an answer."""
        faults = dict(predicted.faults if predicted else ())
        for row, cause in faults.items():
            report_fault(part.inputs[row], cause, self.skip_bad)
        return [name for row, name in enumerate(part.inputs) if row not in faults]

    def advance(self, part: Part) -> None:
        self.done += len(part.inputs)
        if self.progress:
            self.progress(self.done, self.total)
