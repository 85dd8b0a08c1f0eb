"""What an iteration costs besides its arithmetic, against an empty job with as many tasks, alternating."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import cnn_mr
from benchmarks.timing import RESULTS
from cnn_mr.commands.demo import SAMPLE
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.runners.containers import memory_settings
from cnn_mr.mapreduce.work import Needs

SHARDS = 8


def empty_hadoop_job(conf: Path) -> tuple[Callable[[], object], Callable[[], object]]:
    """The job, and how to clear up after it."""
    configuration, name = Configuration(conf), uuid.uuid4().hex
    temporary = configuration.storage.locate("hdfs:///tmp")
    (temporary / name).put({f"input/{number}": b"x\n" for number in range(SHARDS)})
    command = [*configuration.hadoop_command(), "jar", configuration.options("hadoop")["hadoop_streaming_jar"]]
    # The containers and JVMs that cnn-mr asks for, so that as many run at once and none is killed.
    settings = memory_settings(Needs(mapper_uses_storage=False), SHARDS, ())
    command += [f"-D{name}={value}" for name, value in settings.items()]
    command += ["-mapper", "cat", "-reducer", "cat", "-input", f"{temporary}/{name}/input", "-output"]
    return (
        lambda: subprocess.run([*command, f"{temporary}/{name}/{uuid.uuid4().hex}"], check=True, capture_output=True),
        lambda: temporary.remove([name]),
    )


def empty_spark_job(master: str) -> tuple[Callable[[], object], Callable[[], object]]:
    import pyspark

    context = pyspark.SparkContext(master, conf=pyspark.SparkConf().set("spark.ui.showConsoleProgress", "false"))
    return (
        lambda: context.parallelize(range(SHARDS), SHARDS).map(lambda n: (n, n)).partitionBy(1).collect(),
        context.stop,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runner", choices=["hadoop", "spark"])
    parser.add_argument("--data", type=Path, default=SAMPLE, help="a folder of IDX files")
    parser.add_argument("--conf", type=Path, default=Path("build/hadoop/mrjob.conf"))
    parser.add_argument("--spark-master", default="local[2]")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cores", type=int, default=2, help="how many mappers compute at once")
    options = parser.parse_args()
    on_hadoop = options.runner == "hadoop"
    empty, clear_up = empty_hadoop_job(options.conf) if on_hadoop else empty_spark_job(options.spark_master)
    warm_up = 1 if on_hadoop else 5
    ours, theirs, mark = list[float](), list[float](), 0.0

    def take_turn(status: dict[str, object]) -> None:
        nonlocal mark
        if status["iteration"]:
            ours.append(time.perf_counter() - mark)
            started = time.perf_counter()
            empty()
            theirs.append(time.perf_counter() - started)
        mark = time.perf_counter()

    with tempfile.TemporaryDirectory() as folder:
        data, conf = Path(folder, "data"), options.conf if on_hadoop else None
        cnn_mr.prepare(options.data, data, shards=SHARDS)
        # Timed with the machine to itself: a cluster's mappers share cores with JVMs, which is not arithmetic.
        history = cnn_mr.train(data, Path(folder, "inline"), recipe="lenet5", iterations=3, threads=1)["history"][1:]
        compute = min(sum(record["mapper_seconds"]) for record in history) / options.cores
        iterations = warm_up + options.rounds
        cnn_mr.train(
            data,
            Path(folder, "run"),
            recipe="lenet5",
            runner=options.runner,
            conf_path=conf,
            iterations=iterations,
            progress=take_turn,
        )
    clear_up()

    overhead, peer = [seconds - compute for seconds in ours[warm_up:]], theirs[warm_up:]
    figures = {"compute": compute, "iteration less compute": sorted(overhead), "empty job": sorted(peer)}
    report = json.dumps(figures | {"ratio": statistics.median(overhead) / statistics.median(peer)}, indent=1)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"overhead-{options.runner}.json").write_text(report)
    print(report)


if __name__ == "__main__":
    main()
