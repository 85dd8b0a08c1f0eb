"""One job, as the driver hands it to a runner."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.stream import BLOCK_BYTES
from cnn_mr.mapreduce.jobs.base import ShardJob
from cnn_mr.models import resources
from cnn_mr.models.model import AnyModel
from cnn_mr.training.iteration import Iteration

MB = 2**20
INTERPRETER_MB = 200
CUDA_RUNTIME_MB = 1500
# A reducer takes seconds to start, which is worth it for about a million weights.
SLICES_PER_REDUCER = 16

Output = list[tuple[str, Any]]


class Needs(NamedTuple):
    """What to ask a cluster for. The memory is the Python process's; `record_mb` is the longest line of output."""

    reducers: int = 1
    mapper_mb: int = INTERPRETER_MB
    reducer_mb: int = INTERPRETER_MB
    record_mb: int = 1
    useful_threads: int = 1

    @classmethod
    def to_run(cls, model: AnyModel, state: int = 0) -> "Needs":
        """For a job without reducers. `state` is the bytes of optimiser state that its checkpoint has."""
        # Kernels' scratch memory doubles the executor's.
        mapper = _with_checkpoint(model, state) + 2 * resources.executor_bytes(model) + 20 * model.graph.weights.size
        mapper += (2 + model.stages) * BLOCK_BYTES + CUDA_RUNTIME_MB * MB * (model.metadata.backend == "cuda")
        return cls(mapper_mb=math.ceil(mapper / MB), useful_threads=resources.useful_threads(model))

    @classmethod
    def to_train(cls, iteration: Iteration) -> "Needs":
        model, method, slices = iteration.model, iteration.method, len(iteration.slices)
        weights = 4 * model.graph.weights.size
        state = weights * iteration.optimizer.state_size  # It has yet to grow to this in the first iterations.
        record, needs = (weights + state) / slices * 4 / 3, cls.to_run(model, state)
        # Rows that a task fetches and leaves are held as text too.
        mapper_rows = 10 * weights * iteration.carries_rows
        heard = 15 * weights if method.carries_rows else 2 * iteration.mappers * weights / slices
        return needs._replace(
            reducers=method.reducers(iteration.mappers, math.ceil(slices / SLICES_PER_REDUCER)),
            mapper_mb=needs.mapper_mb + math.ceil(mapper_rows / MB),
            reducer_mb=math.ceil((_with_checkpoint(model, state) + 3 * record + heard) / MB),
            record_mb=math.ceil(record / MB),
        )


def _with_checkpoint(model: AnyModel, state: int) -> int:
    """The bytes of a process that holds a checkpoint as a file, as arrays and as flat vectors."""
    return INTERPRETER_MB * MB + 3 * (4 * model.graph.size + state)


@dataclass(frozen=True)
class Work:
    """`mappers` tasks: one for each shard of `dataset`, one for its first shard, or, with no data set, any number.

    An option whose value is bytes travels as a file. Each of the `side_files` goes only to the task that it names.
    """

    job: type[ShardJob]
    dataset: DataSet | None
    mappers: int
    options: Mapping[str, str | bytes]
    needs: Needs
    side_files: Mapping[str, bytes] = field(default_factory=dict)
