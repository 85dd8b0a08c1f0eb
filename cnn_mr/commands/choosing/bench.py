"""A way in which a run might start, and the jobs that measure it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.commands.trial_sample import as_numbers
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.views import View
from cnn_mr.mapreduce.jobs.views import Viewed, viewed
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.storage import Location
from cnn_mr.training.judge import Judgement, Kept, judged
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.request import Request
from cnn_mr.training.start import first_model

# Fewer training pictures than this decide nothing. The most in a sample bound the driver's memory and time.
LEAST_SAMPLES, MOST_SAMPLES = 24, 1024


class Candidate(NamedTuple):
    request: Request
    model: TrainingModel


@dataclass(frozen=True)
class Bench:
    """`locate` finds a pretrained model by its name."""

    runner: Runner
    dataset: DataSet
    backend: str
    locate: Callable[[str], Location]

    @property
    def samples(self) -> int:
        return self.dataset.manifest.samples("train")

    def candidate(self, request: Request) -> Candidate:
        return Candidate(request, first_model(request, self.dataset))

    def choosing(self, candidate: Candidate, *choices: Choice) -> Candidate:
        """A large network is slow to make, so that is done again only if its recipe changes."""
        request, model = candidate
        for choice in choices:
            request = request.choosing(choice)
        if request.chosen_keys != candidate.request.chosen_keys:
            return self.candidate(request)
        others = [choice for choice in model.metadata.choices if choice not in candidate.request.choices]
        return Candidate(request, model.amended(choices=(*others, *request.choices)))

    def trial(self, model: TrainingModel) -> Trial:
        return Trial(model.amended(backend=self.backend), self.dataset)

    def enough_for_each_class(self, samples: int, each: int) -> int:
        inputs = self.dataset.manifest.inputs
        return min(MOST_SAMPLES, max(samples, 0 if inputs.kind == VALUES else each * len(inputs.classes)))

    def viewed(self, models: Sequence[TrainingModel], views: Sequence[View], samples: int) -> list[Viewed]:
        models = [model.for_inference().amended(backend=self.backend) for model in models]
        return viewed(self.runner, self.dataset, models, views, samples)

    def judged(self, sample: Viewed, views: slice = slice(None)) -> Judgement:
        return judged(sample.features[views], as_numbers(sample.labels, self.dataset.manifest.inputs), sample.keys)

    def kept(self, model: TrainingModel, views: Sequence[View], samples: int) -> tuple[list[Kept | None], int]:
        """What each view keeps of the labels, and on how many pictures."""
        if self.samples < LEAST_SAMPLES:
            return [None] * len(views), self.samples
        [sample] = self.viewed([model], [View(), *views], samples)
        judgement, of_tags = self.judged(sample), self.dataset.manifest.inputs.kind == TAGS
        return [judgement.kept(number + 1, of_tags) for number in range(len(views))], len(sample.labels)
