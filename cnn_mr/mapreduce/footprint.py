"""What an iteration will take of memory, disk and network, and the refusal of a run that has no room for that."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from cnn_mr.checkpoints.run import Run
from cnn_mr.errors import Error
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import INTERPRETER_MB, MB, Needs
from cnn_mr.models import resources
from cnn_mr.models.reference import reference_bytes
from cnn_mr.storage import Local, Location
from cnn_mr.training.iteration import Iteration
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)


class Footprint(NamedTuple):
    """In bytes. The network's are those on a cluster, without the shards, and as if no two mappers shared a node."""

    mapper_memory: int
    reducer_memory: int
    driver_memory: int
    temporary_files: int
    checkpoint: int
    updates: int
    network: int
    driver_network: int

    @classmethod
    def of(cls, model: TrainingModel, run_is_remote: bool) -> Self:
        iteration = Iteration.usual(model)
        needs, method, mappers = Needs.to_train(model, iteration), iteration.method, iteration.mappers
        weights, everything = 4 * model.graph.weights.size, sum(values.nbytes for values in model.values)
        sent = sum(len(method.receivers(shard, mappers)) for shard in range(mappers))
        squares = weights if method.carries_squares() else 0
        updates = round(sent * model.graph.weights.size * iteration.codec.bytes_a_weight)
        updates += squares * sum(len(method.receivers(shard, mappers)) for shard in range(iteration.replicas))
        replicas = iteration.replicas * weights * (1 + iteration.state_size)
        remainders = mappers * weights if iteration.codec.keeps_remainder else 0
        # Where each shard has a replica, it is read by its mapper, by the next reducer, and by the driver for the mean.
        mean = weights if method.carries_rows else 0
        checkpoint = everything - weights + mean + replicas + remainders
        checkpoint += model.checkpoint.seen.identities.nbytes if model.checkpoint.seen else 0
        driver = replicas + remainders + mappers * mean + mean + (checkpoint if run_is_remote else 0)
        tasks = mappers * (weights + squares) + 2 * (replicas + remainders + mappers * mean) + updates
        return cls(
            mapper_memory=needs.mapper_mb * MB,
            reducer_memory=needs.reducer_mb * MB,
            driver_memory=INTERPRETER_MB * MB + everything + weights,
            temporary_files=updates + 2 * (replicas + remainders) + mean + everything - weights,
            checkpoint=checkpoint + reference_bytes(model),
            updates=updates,
            network=tasks + driver,
            driver_network=driver,
        )


def require_room(runner: Runner, model: TrainingModel, run: Run) -> Footprint:
    require_memory(runner, model)
    footprint = Footprint.of(model, not isinstance(run.folder, Local))
    count = min(model.metadata.keep + 2, model.recipe.stop.limit - model.metadata.iteration) - len(run.iterations)
    files = DiskUse(footprint.temporary_files, max(1, count) * footprint.checkpoint, footprint.checkpoint)
    require_disk(runner, run.folder, files, list(_smaller_files(model, footprint)))
    return footprint


def require_memory(runner: Runner, model: TrainingModel) -> None:
    _, task_mb = runner.capacity(Needs.to_train(model, Iteration.usual(model)))
    if task_mb is not None:
        _require_memory(runner, model, Footprint.of(model, run_is_remote=False), task_mb * MB)


def note_idle_slots(runner: Runner, model: TrainingModel) -> None:
    slots, _ = runner.capacity(Needs.to_train(model, Iteration.usual(model)))
    if slots and (shards := model.metadata.shards) < slots:
        log.info(
            "The cluster has %d slots for tasks, but the data has only %d shard%s, so the rest stay idle. "
            "Use more --shards, or more --threads in each task.",
            *(slots, shards, "s" if shards > 1 else ""),
        )


def _require_memory(runner: Runner, model: TrainingModel, footprint: Footprint, most: int) -> None:
    # A container is asked for by the generous estimate. On this machine, only what is certain counts.
    buffers = 0 if model.metadata.backend == "cuda" else resources.executor_bytes(model)
    wanted = max(footprint[:2]) if runner.is_cluster else buffers + 4 * model.graph.size
    if wanted <= most:
        return
    plan = model.plan()
    is_the_batch = plan.batch * plan.sample_bytes() > plan.parameter_bytes()
    task = "reducer" if runner.is_cluster and wanted > footprint.mapper_memory else "mapper"
    limit = "the cluster's largest node can give it" if runner.is_cluster else "this machine has"
    remedy = "Use a smaller --batch-size or --size" if is_the_batch else "Most of it goes with the weights. Use fewer"
    raise Error(
        f"a {task} would need {in_words(wanted)} of memory, but {limit} {in_words(most)}.\n"
        f"{remedy}, or --freeze more of the network."
    )


class _Files(NamedTuple):
    path: Path
    size: int
    purpose: str


class DiskUse(NamedTuple):
    """In bytes: a job's `temporary` files, the checkpoints that are `kept`, and the `largest` of those."""

    temporary: int = 0
    kept: int = 0
    largest: int = 0

    def with_runs(self, model: TrainingModel, runs: int) -> "DiskUse":
        """New ones, which share the job."""
        each = Footprint.of(model, run_is_remote=False)
        kept = min(model.metadata.keep + 1, model.recipe.stop.limit + 1) * each.checkpoint
        return DiskUse(
            self.temporary + runs * each.temporary_files, self.kept + runs * kept, max(self.largest, each.checkpoint)
        )


def require_disk(runner: Runner, out: Location, use: DiskUse, remedies: Sequence[str]) -> None:
    temporary, wanted = Path(tempfile.gettempdir()), list[_Files]()
    if not runner.is_cluster:
        wanted.append(_Files(temporary, use.temporary, "temporary files in TMPDIR"))
    if isinstance(out, Local):
        existing = next(path for path in (out.path, *out.path.parents) if os.path.exists(path))
        wanted.append(_Files(existing, use.kept, "checkpoints in --out"))
    else:
        wanted.append(_Files(temporary, use.largest, "a checkpoint in TMPDIR"))
    for path, *_ in wanted:
        together = [files for files in wanted if os.stat(files.path).st_dev == os.stat(path).st_dev]
        if (size := sum(files.size for files in together)) > (free := shutil.disk_usage(path).free):
            shares = " and ".join(f"{in_words(files.size)} for {files.purpose}" for files in together)
            raise Error(
                f"the run would need {in_words(size)} on the disk of {path}, which has {in_words(free)} free.\n"
                f"That is {shares}. Use {' or '.join(['another disk', *remedies])}."
            )


def _smaller_files(model: TrainingModel, footprint: Footprint) -> Iterator[str]:
    """The options that would make much of a difference."""
    iteration = Iteration.usual(model)
    if iteration.carries_rows:
        yield "fewer --shards, each of which has its own arrays in every checkpoint"
    elif footprint.updates > 2 * footprint.checkpoint:
        yield "fewer --shards"
        if iteration.codec.bytes_a_weight >= 2:
            yield "--codec int8"


def in_words(size: float) -> str:
    unit, name = next(pair for pair in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (0, "kB")) if size >= pair[0])
    return f"{size / (unit or 1e3):,.1f} {name}"
