"""One job, as the driver hands it to a runner."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.stream import BLOCK_BYTES
from cnn_mr.mapreduce.jobs.base import Given, Input, Job, MapReduceJob, Output
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.models import resources
from cnn_mr.models.model import AnyModel
from cnn_mr.storage import Location
from cnn_mr.storage.arrays import AnyArray, StoredArray
from cnn_mr.training.iteration import Iteration

MB = 2**20
INTERPRETER_MB = 200
CUDA_RUNTIME_MB = 1500
# Room for a few copies of a large photograph.
DECODER_MB = 400
# For a task that needs a GPU to itself: one that is timed, or whose memory is not estimated.
WHOLE_GPU = sys.maxsize
# MapReduce cannot address nodes. A few tasks sample a cluster, and more would make every run wait.
PROBES = 4


class Needs(NamedTuple):
    """What to ask a cluster for. The memory is the Python process's, and `record_mb` is the longest record."""

    reducers: int = 1
    mapper_mb: int = INTERPRETER_MB
    reducer_mb: int = INTERPRETER_MB
    record_mb: int = 1
    useful_threads: int = 1
    # Whether a mapper reaches storage by itself, which in HDFS takes a JVM.
    mapper_uses_storage: bool = True
    # What each stage of a mapper reserves on its GPU.
    gpu_bytes: int = 0
    # Of a mapper's pipeline. Every stage has threads of its own.
    stages: int = 1

    @classmethod
    def of_all(cls, needs: Iterable["Needs"]) -> "Needs":
        """A job's tasks all get the same, so it is what the most demanding needs."""
        return cls._make(map(max, zip(*needs, strict=True)))

    @classmethod
    def to_run(cls, model: AnyModel) -> "Needs":
        # Kernels' scratch memory doubles the executor's.
        mapper = 8 * model.graph.size + 2 * resources.executor_bytes(model) + 20 * model.graph.weights.size
        mapper += (2 + model.stages) * BLOCK_BYTES
        mapper += CUDA_RUNTIME_MB * MB if model.metadata.backend == "cuda" else 0
        return cls(
            mapper_mb=INTERPRETER_MB + math.ceil(mapper / MB),
            useful_threads=resources.useful_threads(model),
            gpu_bytes=resources.gpu_bytes(model),
            stages=model.stages,
        )

    @classmethod
    def to_train(cls, model: AnyModel, iteration: Iteration) -> "Needs":
        needs, weights = cls.to_run(model), 4 * model.graph.weights.size
        one_slice = weights / len(iteration.slices)
        # The state is there before and after the step, and the arithmetic is in float64.
        reducer = one_slice * (3 * iteration.state_size + 12)
        copies = 6 * iteration.carries_rows + 2 * iteration.method.carries_squares()
        return needs._replace(
            reducers=iteration.reducers,
            mapper_mb=needs.mapper_mb + math.ceil(copies * weights / MB),
            reducer_mb=INTERPRETER_MB + math.ceil(reducer / MB),
            record_mb=math.ceil(max(one_slice, 16 * model.graph.statistics.size) / MB),
            mapper_uses_storage=iteration.carries_rows,
        )


@dataclass(frozen=True)
class Work(Generic[Given, Input, Output]):
    """A job with `mappers` tasks, which get one of the `inputs` each. Those may be made as they are needed.

    All tasks get what is `given` and the `models`, and may write in `folder`. They note their `progress` in that one.
    If the inputs are the shards of each model's data set in turn, those `datasets` let an engine run tasks near them.
    Every mapper reads the `cached` arrays whole. The runner calls `meanwhile` now and then while it waits.
    A job that `probes` describes the nodes, or finds those that fail. `libraries` are the extras that tasks import.
    """

    job: type[Job[Given, Input, Output]]
    given: Given
    inputs: Iterable[Input]
    mappers: int
    needs: Needs = field(default_factory=Needs)
    models: Sequence[ShippedModel] = ()
    folder: Location | None = None
    progress: Location | None = None
    datasets: Sequence[DataSet] = ()
    cached: Sequence[AnyArray] = ()
    meanwhile: Callable[[], None] | None = None
    probes: bool = False
    libraries: tuple[str, ...] = ()

    @property
    def job_name(self) -> str:
        """By which another process imports it."""
        return f"{self.job.__module__}:{self.job.__name__}"

    @property
    def reduces(self) -> bool:
        return issubclass(self.job, MapReduceJob)

    @property
    def cached_files(self) -> list[Location]:
        arrays = [*(array for model in self.models for array in model.values), *self.cached]
        files = (extent.file for array in arrays if isinstance(array, StoredArray) for extent in array.extents)
        return [file for file in dict.fromkeys(files) if isinstance(file, Location)]


AnyWork = Work[Any, Any, Any]
