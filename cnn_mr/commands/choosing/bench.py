"""A way in which a run might start, and the jobs that measure it."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.commands.trial_sample import as_numbers
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.views import View
from cnn_mr.errors import Error
from cnn_mr.mapreduce.features import FeatureStore
from cnn_mr.mapreduce.jobs.judging import HeadVerdict, judge_head
from cnn_mr.mapreduce.jobs.pixel_views import pixels_viewed
from cnn_mr.mapreduce.jobs.views import Viewed, viewed
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.models.embeddings import cut_before_head
from cnn_mr.storage import Location
from cnn_mr.training.judge import Judgement, Kept, judged
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.request import Request
from cnn_mr.training.start import first_model

# Fewer training pictures than this decide nothing. The most in a sample bound the driver's memory and time.
LEAST_SAMPLES, MOST_SAMPLES = 24, 1024
# The keys of a recipe that have no part in fitting a head.
_FOR_ITERATIONS = ("local_sgd", "full_batch", "stop")


class Candidate(NamedTuple):
    request: Request
    model: TrainingModel


@dataclass(frozen=True)
class Bench:
    """`locate` finds a pretrained model by its name. It measures nothing twice, so a study's trials share its jobs."""

    runner: Runner
    dataset: DataSet
    backend: str
    locate: Callable[[str], Location]
    features: FeatureStore
    _viewed: dict[str, list[Viewed]] = field(default_factory=dict)
    _verdicts: dict[str, HeadVerdict] = field(default_factory=dict)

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

    def enough_for_each_class(self, samples: int, each: int) -> int:
        inputs = self.dataset.manifest.inputs
        return min(MOST_SAMPLES, max(samples, 0 if inputs.kind == VALUES else each * len(inputs.classes)))

    def viewed(self, models: Sequence[TrainingModel], views: Sequence[View], samples: int) -> list[Viewed]:
        models = [model.for_inference().amended(backend=self.backend) for model in models]
        if (key := repr((list(map(_trunk_of, models)), list(views), samples))) not in self._viewed:
            job = viewed if models[0].task.embeds else pixels_viewed
            self._viewed[key] = job(self.runner, self.dataset, models, views, samples)
        return self._viewed[key]

    def judged_head(self, model: TrainingModel) -> HeadVerdict:
        recipe = {name: value for name, value in model.recipe.fields().items() if name not in _FOR_ITERATIONS}
        if (key := repr((recipe, model.metadata.inputs, model.checkpoint.weights_sha256))) not in self._verdicts:
            model = model.amended(backend=self.backend)
            [features] = self.features.of(self.runner, [Trial(model, self.dataset)])
            self._verdicts[key] = judge_head(self.runner, Trial(model, features), self.dataset)
        return self._verdicts[key]

    def judged(self, sample: Viewed, views: slice = slice(None)) -> Judgement:
        return judged(sample.features[views], as_numbers(sample.labels, self.dataset.manifest.inputs), sample.keys)

    def kept(self, model: TrainingModel, views: Sequence[View], samples: int) -> tuple[list[Kept | None], int]:
        """What each view keeps of the labels, and on how many pictures or pixels."""
        if self.samples < LEAST_SAMPLES and model.task.embeds:
            return [None] * len(views), self.samples
        [sample] = self.viewed([model], [View(), *views], samples)
        judgement, of_tags = self.judged(sample), self.dataset.manifest.inputs.kind == TAGS
        return [judgement.kept(number + 1, of_tags) for number in range(len(views))], len(sample.labels)


def _trunk_of(model: TrainingModel) -> object:
    """All that decides what its head is given."""
    nodes, digest = model.graph.nodes, hashlib.sha256()
    with suppress(Error):  # It is all head.
        nodes = nodes[: cut_before_head(model.graph)]
    for node in nodes:
        for array in model.checkpoint.arrays_of(node.name).values():
            digest.update(np.ascontiguousarray(array).data)
    return model.recipe.layers, model.metadata.inputs, model.metadata.code, digest.hexdigest()
