"""What the ring and truncation save in bytes, and cost in accuracy, for LeNet-5 on MNIST."""

import tempfile
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple
from unittest import mock

import yaml
from matplotlib.figure import Figure

import cnn_mr
from benchmarks.experiments.trials import Table, Trial, built_in, prepared, run_all
from cnn_mr.mapreduce import side_files
from cnn_mr.mapreduce.jobs.iteration import IterationJob
from cnn_mr.mapreduce.runners.simulated import Simulated

SHARDS, SEEDS, SHARE = (4, 8, 32), range(3), 0.1
WAYS: dict[str, dict[str, Any]] = {
    "`local-sgd`": {},
    "`ring`": {"method": "ring"},
    "`local-sgd`, truncated": {"truncate": SHARE},
    "`ring`, truncated": {"method": "ring", "truncate": SHARE},
}


class Traffic(NamedTuple):
    """Bytes of one iteration. A task's are all that it reads and writes, except its shard."""

    mapper: int
    reducer: int
    shuffle: int
    total: int


def traffic_of(runner: Any) -> Traffic:
    """From the sizes of the files that the tasks of a finished job were given, and that they wrote."""
    work, left = runner._work, Path(runner._get_local_tmp_dir()).parent / "side-files"

    def size(path: str | Path) -> int:
        return Path(path).stat().st_size if Path(path).exists() else 0

    shared = len(work.options["checkpoint"])
    sent = [size(runner._task_output_path("mapper", 0, mapper)) for mapper in range(work.mappers)]
    mappers = [
        shared + own + size(left / side_files.of_mapper(mapper)) + size(left / f"{side_files.PREFIX}{mapper}")
        for mapper, own in enumerate(sent)
    ]
    reducers = []
    for number in range(runner._reducers):
        given = Path(runner._task_input_path("reducer", 0, number)).read_bytes()
        keys = {line.partition(b"\t")[0].decode() for line in given.splitlines()}
        fetched = sum(size(left / side_files.of_reducer(key)) for key in keys)
        reducers.append(shared + len(given) + fetched + size(runner._task_output_path("reducer", 0, number)))
    # What is shuffled has been counted both where it is written and where it is read.
    return Traffic(max(mappers), max(reducers), sum(sent), sum(mappers) + sum(reducers) - sum(sent))


def measured(dataset: Path, recipe: dict[str, Any]) -> Traffic:
    """The second iteration's, when everything that is carried is there."""
    jobs = []

    def note(runner: Any, step: int) -> None:
        if runner._work.job is IterationJob:
            jobs.append(traffic_of(runner))

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Simulated, "_log_counters", note, create=True):
        Path(folder, "recipe.yaml").write_text(yaml.safe_dump(recipe))
        cnn_mr.train(dataset, Path(folder, "run"), recipe=Path(folder, "recipe.yaml"), iterations=2)
    return jobs[-1]


def run(data: Path, folder: Path, figure: Figure) -> Table:
    datasets = {count: prepared(data / "mnist", folder / str(count), count) for count in SHARDS}
    cases = [(shards, way) for shards in SHARDS for way in WAYS]
    outcomes = run_all(
        {
            (shards, way, seed): Trial(datasets[shards], built_in("lenet5", seed=seed, **WAYS[way]))
            for shards, way in reversed(cases)
            for seed in (SEEDS if shards == 8 else SEEDS[:1])
        }
    )
    traffic = {(shards, way): measured(datasets[shards], built_in("lenet5", **WAYS[way])) for shards, way in cases}
    for axes, title in zip(figure.subplots(1, 3), ("The busiest task", "The shuffle", "All bytes moved"), strict=True):
        for way in WAYS:
            own = (traffic[count, way] for count in SHARDS)
            values = [
                {"The shuffle": moved.shuffle, "All bytes moved": moved.total}.get(title, max(moved[:2])) / 1e6
                for moved in own
            ]
            axes.loglog(SHARDS, values, "o-", label=way.replace("`", ""))
        axes.set(title=title, xlabel="shards", ylabel="MB an iteration")
        axes.set_xticks(SHARDS, list(map(str, SHARDS)))
        axes.set_xticks([], minor=True)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)

    def accuracy(case: tuple[int, str]) -> str:
        own = [outcome.accuracy for key, outcome in outcomes.items() if key[:2] == case]
        return f"{mean(own):.2%}" + f" ({100 * min(own):.2f} to {100 * max(own):.2f})" * (len(own) > 1)

    return [
        ["Shards", "Method", "A mapper, MB", "A reducer", "The shuffle", "All bytes", "Test accuracy"],
        *([str(case[0]), case[1], *(f"{size / 1e6:.2f}" for size in traffic[case]), accuracy(case)] for case in cases),
    ]
