"""Runs many trainings, one on each core."""

import statistics
import tempfile
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml

import cnn_mr
from cnn_mr.mapreduce.machine import usable_cores
from cnn_mr.training.recipe_file import BUILT_IN

SHARDS = 4
Table = list[list[str]]
Key = TypeVar("Key", bound=Hashable)


class Trial(NamedTuple):
    """The run is kept only if it has an `out`. `code` has the modules of custom layers and losses."""

    dataset: Path
    recipe: dict[str, Any]
    out: Path | None = None
    code: tuple[Path, ...] = ()


class Outcome(NamedTuple):
    """The last checkpoint's figures on the test split, and the run's history."""

    scores: dict[str, Any]
    history: list[dict[str, Any]]

    @property
    def accuracy(self) -> float:
        return float(self.scores["accuracy"])

    @property
    def macro_recall(self) -> float:
        return float(self.scores["macro"]["recall"])

    @property
    def seconds(self) -> float:
        return sum(sum(record["mapper_seconds"]) for record in self.history)

    def curve(self) -> tuple[list[int], list[float]]:
        return [record["iteration"] for record in self.history], [
            100 * record["validation_accuracy"] for record in self.history
        ]


def built_in(name: str, **changes: Any) -> dict[str, Any]:
    return dict(yaml.safe_load(BUILT_IN[name].read_bytes())) | changes


def prepared(source: Any, out: Path, shards: int = SHARDS, **options: Any) -> Path:
    cnn_mr.prepare(source, out, shards=shards, **options)
    return out


def plates(data: Path, folder: Path) -> Path:
    return prepared(data / "plate_chars/plate_chars.tar.gz", folder / "plates", holdout=0.2)


def run_all(trials: Mapping[Key, Trial]) -> dict[Key, Outcome]:
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        return dict(zip(trials, pool.map(_run, trials.values()), strict=True))


def _run(trial: Trial) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        recipe, run = Path(folder, "recipe.yaml"), trial.out or Path(folder, "run")
        recipe.write_text(yaml.safe_dump(trial.recipe))
        history = cnn_mr.train(trial.dataset, run, recipe=recipe, code=trial.code, threads=1)["history"]
        scores = cnn_mr.evaluate(run, trial.dataset, code=trial.code, threads=1)
    return Outcome(scores, history)


def mean_and_deviation(shares: Sequence[float]) -> str:
    return f"{100 * statistics.mean(shares):.2f} ± {100 * statistics.stdev(shares):.2f}"
