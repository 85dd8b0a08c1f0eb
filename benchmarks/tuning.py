"""What a study costs against `train`, and what its search gains. Every figure is from the command line."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.experiments.defaults import few_of_cifar
from benchmarks.timing import RESULTS, peak_bytes
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.training.defaults import LIGHT

Figures = dict[str, Any]


class Done(NamedTuple):
    result: dict[str, Any]
    seconds: float
    megabytes: float


def command(*words: object) -> Done:
    """The memory is that of the driver alone."""
    started, peak = time.perf_counter(), 0.0
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen([sys.executable, "-m", "cnn_mr", *map(str, words), "--json"], stdout=output) as process:
            while process.poll() is None:
                with suppress(psutil.Error, OSError):
                    peak = max(peak, peak_bytes(process.pid))
                time.sleep(0.1)
        if process.returncode:
            raise SystemExit(process.returncode)
        output.seek(0)
        return Done(json.load(output), time.perf_counter() - started, peak / 1e6)


def hadoop(data: Path, folder: Path) -> Figures:
    """Sixteen `train` commands differ in nothing that takes time, so one stands for all."""
    command("prepare", data / "mnist", "--out", folder / "data")
    common = [folder / "data", "--recipe", "lenet5", "--iterations", 4, "-r", "hadoop", "-c", "build/hadoop/mrjob.conf"]
    tried = ["--try", "lr=3e-4,1e-3,3e-3,1e-2", "--try", "batch-size=32,64", "--try", "seed=0,1"]
    before = _applications()
    study = command("tune", *common, *tried, "--out", folder / "study")
    between = _applications()
    best = max((trial for trial in study.result["trials"] if trial["finished"]), key=lambda trial: trial["score"])
    run = command(
        "train", *common, *(f"--{key}={value}" for key, value in best["settings"].items()), "--out", folder / "run"
    )
    return {
        "jobs": {"tune": between - before, "train": _applications() - between},
        "seconds": {"tune": study.seconds, "train": run.seconds},
        "share_of_16_trains": study.seconds / (16 * run.seconds),
        "finished": sum(trial["finished"] for trial in study.result["trials"]),
        "same_weights": best["weights_sha256"] == run.result["weights_sha256"],
    }


def _applications() -> int:
    hadoop = Configuration(Path("build/hadoop/mrjob.conf")).hadoop_command()
    listed = subprocess.run([*hadoop, "job", "-list", "all"], capture_output=True, text=True, check=True).stdout
    return sum(line.strip().startswith("job_") for line in listed.splitlines())


def folds(data: Path, folder: Path) -> Figures:
    flowers = data / "flowers/flowers.tar"
    run = command("train", flowers, "--out", folder / "run")
    study = command("tune", flowers, "--out", folder / "study", "--folds", 5, "--budget", 1)
    return {
        "seconds": {"tune": study.seconds, "train": run.seconds},
        "ratio": study.seconds / run.seconds,
        "accuracy": [study.result["best"][key]["accuracy"] for key in ("figures", "spread")],
        "same_weights": study.result["best"]["weights_sha256"] == run.result["weights_sha256"],
    }


def memory(data: Path, folder: Path) -> Figures:
    """All trials finish, with full references for novelty. More or larger pictures would only burden the workers."""
    few_of_cifar(data, folder / "pictures", training=700, test=0)
    tried = ["--try", "lr=1e-4,2e-4,3e-4,4e-4,5e-4,6e-4,7e-4,8e-4", "--try", "seed=0,1,2,3,4,5,6,7"]
    common = ["--init", LIGHT, "--size", 32, "--iterations", 1, "--validation", 0.55, "--shards", 2, "-r", "local"]
    common += ["--set", "local_sgd.epochs=1"]
    return {"megabytes": command("tune", folder / "pictures", *common, *tried, "--out", folder / "study").megabytes}


def _searched(source: Path, folder: Path) -> Figures:
    """The first trial is the run that `train` gives."""
    study = command("tune", source, "--out", folder / "study")
    trials, best = study.result["trials"], study.result["best"]
    accuracies = [
        command("evaluate", trial["run"], folder / "study/dataset").result["accuracy"] for trial in (trials[0], best)
    ]
    return {
        "test_accuracy": dict(zip(("train", "tune"), accuracies, strict=True)),
        "best": best["name"],
        "arithmetic": sum(trial["multiplications"] for trial in trials) / trials[0]["multiplications"],
        "seconds": study.seconds,
    }


def flowers(data: Path, folder: Path) -> Figures:
    return _searched(data / "flowers/flowers.tar", folder)


def cifar(data: Path, folder: Path) -> Figures:
    few_of_cifar(data, folder / "pictures", training=2000)
    return _searched(folder / "pictures", folder)


PARTS: list[Callable[[Path, Path], Figures]] = [hadoop, folds, memory, flowers, cifar]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=", ".join(part.__name__ for part in PARTS))
    parser.add_argument("--data", type=Path, required=True)
    options = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)
    for part in (part for part in PARTS if part.__name__ in (options.only or [part.__name__])):
        with tempfile.TemporaryDirectory() as folder:
            figures = json.dumps(part(options.data, Path(folder)), indent=1)
        (RESULTS / f"tuning-{part.__name__}.json").write_text(figures)
        print(part.__name__, figures, flush=True)


if __name__ == "__main__":
    main()
