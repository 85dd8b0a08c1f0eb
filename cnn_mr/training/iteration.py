"""One iteration's map, its reduce, and the putting together of the reducers' results, whatever the method and codec."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from cnn_mr.checkpoints.checkpoint import Metadata
from cnn_mr.datasets.shard import Shard
from cnn_mr.graph.ops.op import Array
from cnn_mr.models.inference import batched
from cnn_mr.runtime.activity import Activity
from cnn_mr.runtime.executor import Tally
from cnn_mr.storage.arrays import AnyArray, concatenated, stacked
from cnn_mr.training.codecs.codec import Float32
from cnn_mr.training.contribution import Contribution, mean_in_shard_order
from cnn_mr.training.methods.method import SQUARES, Assignment, Replica, Stored
from cnn_mr.training.optimizers.optimizer import Point, State, Step
from cnn_mr.training.recipe import Recipe, TrainingModel
from cnn_mr.training.statistics import Moments

# 256 KB of float32: few enough records to cost little, and a reducer's arithmetic on one stays in the cache.
SLICE_WEIGHTS = 2**16
# A reducer takes seconds to start, which is worth it for about a million weights.
SLICES_IN_A_GROUP = 16
# The name under which a checkpoint carries what a codec has yet to send.
REMAINDER = "remainder"


class Mapped(NamedTuple):
    """A contribution for each slice of the weights, encoded as it is asked for. The rest is for the driver."""

    contributions: Iterator[Contribution]
    tally: Tally
    moments: Moments
    remainder: Array | None
    activity: Activity | None


class Iteration:
    """The one that follows a checkpoint. Of that checkpoint's arrays, each task reads only the part that it needs."""

    def __init__(
        self, recipe: Recipe, metadata: Metadata, shared: Replica, carried: Stored, may_warm_start: bool = True
    ) -> None:
        method = recipe.chosen_method
        warm_start = method.warm_start() if may_warm_start and not metadata.history else None
        self.number = 0 if warm_start else metadata.iteration + 1
        self.method, self.codec = (warm_start, Float32()) if warm_start else (method, recipe.chosen_codec)
        self.mappers = self.method.mappers(metadata.shards)
        self.replicas = self.method.replicas(self.mappers)
        self.optimizer = self.method.optimizer()
        size = SLICE_WEIGHTS if self.optimizer.sliceable else len(shared.weights)
        self.slices = [slice(start, start + size) for start in range(0, len(shared.weights), size)]
        self.reducers = self.method.reducers(self.mappers, -(-len(self.slices) // SLICES_IN_A_GROUP))
        self._shared, self._remainders = shared, carried.get(REMAINDER)
        self._rows = {name: rows for name, rows in carried.items() if name != REMAINDER}

    @classmethod
    def after(cls, model: TrainingModel) -> Self:
        checkpoint = model.checkpoint
        return cls(
            model.recipe, model.metadata, Replica(model.values.weights, checkpoint.optimizer), checkpoint.carried
        )

    @classmethod
    def usual(cls, model: TrainingModel) -> Self:
        """One of those after any warm start, to tell their size by."""
        return cls(model.recipe, model.metadata, Replica(model.values.weights, {}), {}, may_warm_start=False)

    @property
    def carries_rows(self) -> bool:
        """Whether each mapper has something of its own, besides its shard."""
        return self.method.carries_rows or self.codec.keeps_remainder

    @property
    def state_size(self) -> int:
        """The most that a replica's state takes, as a multiple of the float32 weights."""
        return self.optimizer.state_size + self.method.carries_squares()

    def partition(self, replica: int, number: int) -> int:
        """Slices with one partition meet at one reducer."""
        return self.method.partition(replica, number // SLICES_IN_A_GROUP)

    def is_for_mappers(self, name: str) -> bool:
        """Whether all of them read that entry of the optimiser's state."""
        return name in (self.optimizer.probe_key, SQUARES)

    def map(self, model: TrainingModel, shard: Shard) -> Mapped:
        model = model.for_shard(shard)
        recipe = model.recipe
        executor = model.executor(shard.samples("train") * recipe.augmentation.per_tile)
        shared = self._shared._replace(weights=model.values.weights)
        work = Assignment(
            executor,
            model.values._replace(weights=np.asarray(self.method.mapper_weights(shared, self._rows, shard.number))),
            None if self._remainders is None else np.asarray(self._remainders[shard.number]),
            self.method.mapper_squares(shared, self._rows, shard.number),
            model.loader(shard),
            partial(batched, model),
            model.graph,
            self.number,
            recipe.stop.limit,
            recipe.seed,
            recipe.augmentation,
        )
        with np.errstate(all="ignore"):  # The driver reports overflow.
            update, tally, squares = self.method.local_update(work)
            update = update.astype(np.float32, copy=False)
            if work.remainder is not None:
                update = update + work.remainder
            payloads, remainder = self.codec.encode(update, self.slices)
            moments = Moments(shard.number, tally.samples, executor.moments())
        kept = squares if shard.number < self.replicas else None
        contributions = (
            Contribution(shard.number, *tally, payload, None if kept is None else kept[part])
            for part, payload in zip(self.slices, payloads, strict=True)
        )
        return Mapped(contributions, tally, moments, remainder, executor.activity())

    def reduce(self, replica: int, number: int, contributions: Iterable[Contribution]) -> Step:
        """New weights and optimiser state for slice `number` of one replica."""
        part = self.slices[number]

        def sliced(arrays: Stored) -> Stored:
            return {name: array[part] for name, array in arrays.items()} if self.optimizer.sliceable else arrays

        shared = Replica(self._shared.weights[part], sliced(self._shared.state))
        weights, state = self.method.reducer_start(shared, sliced(self.method.for_reducer(self._rows, replica)))
        at, senders = Point(np.asarray(weights), _read(state)), self.method.senders(replica, self.mappers)
        squares = dict[str, Array]()

        def noted(contribution: Contribution) -> Contribution:
            if contribution.shard == replica and contribution.squares is not None:
                squares[SQUARES] = contribution.squares
            return contribution

        with np.errstate(all="ignore"):
            gradient, loss = mean_in_shard_order(map(noted, contributions), senders, self.codec, len(at.weights))
            step = self.optimizer.step(at, gradient, loss, self.number)
            return Step(step.weights.astype(np.float32), {**step.state, **squares}, step.loss)

    def combine(
        self, slices: Mapping[tuple[int, int], Replica], remainders: Sequence[AnyArray | None]
    ) -> tuple[Replica, Stored]:
        """The next checkpoint's arrays. `slices` are by replica and number, and `remainders` by shard."""
        numbers = range(len(self.slices))
        replicas = [_joined([slices[replica, number] for number in numbers]) for replica in range(self.replicas)]
        shared, rows = self.method.combined(replicas)
        kept = [remainder for remainder in remainders if remainder is not None]
        return shared, {**({REMAINDER: stacked(kept)} if kept else {}), **rows}


def _read(state: Stored) -> State:
    return {name: np.asarray(array) for name, array in state.items() if name != SQUARES}


def _joined(slices: Sequence[Replica]) -> Replica:
    state = {name: concatenated([part.state[name] for part in slices]) for name in slices[0].state}
    return Replica(concatenated([part.weights for part in slices]), state)
