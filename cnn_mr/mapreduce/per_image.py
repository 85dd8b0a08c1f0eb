"""Map-only jobs that give one result for each image, which the driver puts back in order."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cnn_mr.datasets import parcels
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.photographs import Photograph
from cnn_mr.datasets.pixels import MAX_THREADS, Decoded, Target, decode
from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce.jobs.base import ShardJob, files_for
from cnn_mr.mapreduce.jobs.decoding import DecodingJob
from cnn_mr.mapreduce.jobs.photographs import PhotographsJob
from cnn_mr.mapreduce.jobs.prediction import PredictionJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import INTERPRETER_MB, MB, Needs, Work
from cnn_mr.models.model import AnyModel
from cnn_mr.storage.temporary import temporary_folder
from cnn_mr.tasks.task import Answer

# The driver holds a job's output in memory and its input on disk, so a large source takes several jobs.
JOB_OUTPUT_BYTES, JOB_INPUT_BYTES = 96 * MB, 8192 * MB
# A few seconds of decoding.
TASK_FILES, TASK_BYTES = 4000, 128 * MB
# About a minute of a large network.
TASK_MULTIPLICATIONS = 2e12
# Room for a few copies of a large photograph.
DECODER_MB = 400
# What a data set usually keeps of one.
PHOTOGRAPH_BYTES = 100_000


class Search(NamedTuple):
    """How many answers to give for an image, and the beam's width if they are texts."""

    top: int
    beam: int


def decoded(runner: Runner, paths: Sequence[Path], target: Target) -> Iterator[Decoded]:
    """The driver decodes up to the first good picture itself, which tells how large the results are."""
    for done, path in enumerate(paths, 1):
        yield (first := decode(path, target))
        if not isinstance(first, str):
            options = {
                "target": json.dumps(
                    [target.size, target.channels, target.resizing and target.resizing.fields(), first.shape[1:]]
                ).encode()
            }
            each = first[0].size * (target.channels or 3)
            needs = Needs(
                mapper_mb=INTERPRETER_MB + DECODER_MB, record_mb=math.ceil(2 * each / MB), useful_threads=MAX_THREADS
            )
            yield from _over_files(runner, DecodingJob, paths[done:], options, needs, each)
            return


def photographs(runner: Runner, paths: Sequence[Path]) -> Iterator[Photograph | str]:
    needs = Needs(mapper_mb=INTERPRETER_MB + DECODER_MB, record_mb=5, useful_threads=MAX_THREADS)
    for result in _over_files(runner, PhotographsJob, paths, {}, needs, PHOTOGRAPH_BYTES):
        yield result if isinstance(result, str) else Photograph(*result)


def predicted_files(runner: Runner, model: AnyModel, search: Search, paths: Sequence[Path]) -> Iterator[Answer | str]:
    """A broken file's answer is what is wrong with it."""
    needs = Needs.to_run(model)
    needs = needs._replace(mapper_mb=needs.mapper_mb + DECODER_MB, useful_threads=max(2, needs.useful_threads))
    each = min(
        TASK_FILES,
        math.ceil(TASK_MULTIPLICATIONS * model.recipe.batch / max(1, model.plan().multiplications) / 32) * 32,
    )
    return _over_files(runner, PredictionJob, paths, _options(model, search), needs, 200 * search.top, each)


def predicted_split(runner: Runner, model: AnyModel, search: Search, dataset: DataSet, split: str) -> list[Answer]:
    shards, options = dataset.manifest.shards, {**_options(model, search), "split": split}
    work = Work(PredictionJob, dataset, len(shards), options, Needs.to_run(model))
    return _in_order(runner, work, [shard.samples.get(split, 0) for shard in shards])


def _options(model: AnyModel, search: Search) -> dict[str, str | bytes]:
    return {"top": str(search.top), "beam": str(search.beam), **files_for(model.checkpoint)}


def _over_files(
    runner: Runner,
    job: type[ShardJob],
    paths: Sequence[Path],
    options: Mapping[str, str | bytes],
    needs: Needs,
    output_each: int,
    task_files: int | None = None,
) -> Iterator[Any]:
    for batch in _stretches(paths, max(1, JOB_OUTPUT_BYTES // output_each), JOB_INPUT_BYTES):
        parts = list(_stretches(batch, task_files or TASK_FILES, TASK_BYTES))
        with os_errors("pack pictures for a job"), temporary_folder() as folder:
            dataset, unread = parcels.pack(parts, folder, with_contents=runner.is_cluster)
            results = _in_order(runner, Work(job, dataset, len(parts), options, needs), list(map(len, parts)))
            runner.forget(dataset)
        yield from (unread.get(path, result) for path, result in zip(batch, results, strict=True))


def _stretches(paths: Sequence[Path], most_files: int, most_bytes: int) -> Iterator[Sequence[Path]]:
    start, size = 0, 0
    for stop, path in enumerate(paths, 1):
        size += os.path.getsize(path) if os.path.isfile(path) else 0
        if stop - start == most_files or size >= most_bytes or stop == len(paths):
            yield paths[start:stop]
            start, size = stop, 0


def _in_order(runner: Runner, work: Work, counts: list[int]) -> list[Any]:
    output = sorted((value for _, value in runner.run(work)), key=lambda value: value[:2])
    if [value[:2] for value in output] != [[shard, row] for shard, count in enumerate(counts) for row in range(count)]:
        raise Error("the job's output lacks or repeats an image, so it was not used.")
    return [value[2] for value in output]
