"""One iteration's map, its reduce, and the putting together of the reducers' results, whatever the method and codec."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.shard import Shard
from cnn_mr.graph.ops.op import Array
from cnn_mr.models.inference import batched
from cnn_mr.runtime.activity import Activity
from cnn_mr.runtime.executor import Tally
from cnn_mr.training.codecs.codec import Float32
from cnn_mr.training.contribution import Contribution, mean_in_shard_order
from cnn_mr.training.methods.method import Assignment
from cnn_mr.training.optimizers.optimizer import Point, State, Step
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.statistics import Moments

# 256 KB of float32: few enough records to cost little, and small enough to spread over reducers.
SLICE_WEIGHTS = 2**16
# The name under which a checkpoint carries what a lossy codec has yet to send.
REMAINDER = "remainder"


class Mapped(NamedTuple):
    """A contribution for each slice of the weights. The rest is for the driver."""

    contributions: list[Contribution]
    moments: Moments
    remainder: Array | None
    activity: Activity | None


class Iteration:
    """The one that follows the model's checkpoint."""

    def __init__(self, model: TrainingModel) -> None:
        self.model, metadata, method = model, model.metadata, model.recipe.chosen_method
        warm_start = None if metadata.history else method.warm_start()
        self.number = 0 if warm_start else metadata.iteration + 1
        self.method, self.codec = (warm_start, Float32()) if warm_start else (method, model.recipe.codec)
        self.mappers = self.method.mappers(metadata.shards)
        self.replicas = self.method.replicas(self.mappers)
        self.optimizer = self.method.optimizer()
        weights = model.graph.weights.size
        size = SLICE_WEIGHTS if self.optimizer.sliceable else weights
        self.slices = [slice(start, start + size) for start in range(0, weights, size)]
        self._shared = Point(model.values.weights, model.checkpoint.optimizer)
        self._rows = {name: rows for name, rows in model.checkpoint.carried.items() if name != REMAINDER}

    @property
    def carries_rows(self) -> bool:
        """Whether each mapper has something of its own, besides its shard."""
        return self.method.carries_rows or self.codec.is_lossy

    def for_mapper(self, shard: int) -> State:
        own = {name: rows[shard] for name, rows in self.model.checkpoint.carried.items() if name == REMAINDER}
        return {**self.method.for_mapper(self._rows, shard), **own}

    def for_reducer(self, replica: int) -> State:
        return self.method.for_reducer(self._rows, replica)

    def map(self, shard: Shard, given: State) -> Mapped:
        """`given` is what `for_mapper` chose."""
        model = self.model.for_shard(shard)
        recipe, executor = model.recipe, model.executor(shard.samples("train"))
        work = Assignment(
            executor,
            model.values._replace(weights=self.method.mapper_weights(self._shared, given)),
            given.get(REMAINDER),
            model.loader(shard),
            partial(batched, model),
            model.graph,
            self.number,
            recipe.stop.limit,
            recipe.seed,
            recipe.augmentation,
        )
        with np.errstate(all="ignore"):  # The driver reports overflow.
            update, tally = self.method.local_update(work)
            update = update.astype(np.float32, copy=False)
            if work.remainder is not None:
                update = update + work.remainder
            payloads, remainder = self.codec.encode(update, self.slices)
            moments = Moments(shard.number, tally.samples, executor.moments())
        contributions = [Contribution(shard.number, *tally, payload) for payload in payloads]
        return Mapped(contributions, moments, remainder, executor.activity())

    def reduce(self, replica: int, number: int, contributions: Iterable[Contribution], given: State) -> Step:
        """New weights and optimiser state for slice `number` of one replica. `given` is what `for_reducer` chose."""
        at, part = self._shared, self.slices[number]
        if self.optimizer.sliceable:
            at, given = Point(at.weights[part], _sliced(at.state, part)), _sliced(given, part)
        at, senders = self.method.reducer_point(at, given), self.method.senders(replica, self.mappers)
        with np.errstate(all="ignore"):
            gradient, loss = mean_in_shard_order(contributions, senders, self.codec, len(at.weights))
            step = self.optimizer.step(at, gradient, loss, self.number)
            return step._replace(weights=step.weights.astype(np.float32))

    def combine(
        self, steps: Mapping[tuple[int, int], Step], tallies: Sequence[Tally], remainders: Sequence[Array | None]
    ) -> tuple[Step, State]:
        """The whole network's step, and the rows to carry. `steps` are by replica and slice, and the rest by shard."""
        numbers = range(len(self.slices))
        replicas = [_joined([steps[replica, number] for number in numbers]) for replica in range(self.replicas)]
        step, rows = self.method.combined(replicas, tallies)
        kept = [remainder for remainder in remainders if remainder is not None]
        return step, {**({REMAINDER: np.stack(kept)} if kept else {}), **rows}


def _sliced(state: State, part: slice) -> State:
    return {name: values[part] for name, values in state.items()}


def _joined(slices: Sequence[Step]) -> Step:
    if len(slices) == 1:
        return slices[0]
    state = {name: np.concatenate([step.state[name] for step in slices]) for name in slices[0].state}
    return Step(np.concatenate([step.weights for step in slices]), state, slices[0].loss)
