"""Runs the same mappers and reducers on one long-lived SparkContext. mrjob's would call spark-submit for each job."""

import logging
import os
import pkgutil
import re
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted
from cnn_mr.mapreduce import failure, side_files
from cnn_mr.mapreduce.cores import usable_cores
from cnn_mr.mapreduce.node import bundle, spark_task
from cnn_mr.mapreduce.runners.runner import Runner, Settings, parse_output
from cnn_mr.mapreduce.work import MB, Output, Work

log = logging.getLogger(__name__)

# Spark's records should be small.
PIECE_BYTES = 8 * MB
ATTEMPTS = 4
PATIENCE_SECONDS = 60


class SparkRunner(Runner):
    alias = "spark"
    is_cluster = True
    uses_workers = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        try:
            with uninterrupted():
                import pyspark
        except ImportError as error:
            raise Error("the spark runner needs PySpark.\nInstall cnn-mr with its `spark` extra.") from error
        self._pyspark = pyspark
        self._shards: dict[str, tuple[list[Any], Any, ExitStack]] = {}

    def rehearse(self, dataset: DataSet) -> dict[str, Any]:
        return {"Spark application on": self._master or "this machine"}

    @property
    def _master(self) -> str | None:
        """Under spark-submit, the master is already chosen."""
        workers = self.settings.workers or (1 if self._cores_a_task > usable_cores() else 0)
        cores = workers * self._cores_a_task
        default = None if "PYSPARK_GATEWAY_PORT" in os.environ else f"local[{cores or '*'},{ATTEMPTS}]"
        return self.options.get("spark_master") or (self.options.get("jobconf") or {}).get("spark.master") or default

    @cached_property
    def _context(self) -> Any:
        if context := self._pyspark.SparkContext._active_spark_context:
            if (wanted := self.options.get("spark_master")) not in (None, context.master):
                raise Error(f"this program already has a Spark session on {context.master}, so it cannot use {wanted}.")
            if self.settings.environment or any(map(self.options.get, ("jobconf", "cmdenv", "python_bin"))):
                log.warning(
                    "The Spark session exists already, so -D, --cmdenv, --python-bin and --environment do nothing."
                )
            return context
        settings = {"spark.app.name": "cnn-mr", "spark.ui.showConsoleProgress": "false", "spark.log.level": "OFF"}
        if self._cores_a_task > 1:
            settings["spark.task.cpus"] = str(self._cores_a_task)
        if master := self._master:
            settings["spark.master"] = master
        python = self.options.get("task_python_bin") or self.options.get("python_bin")
        if master and re.fullmatch(r"local(\[.*)?", master):
            python = python or [sys.executable]
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")  # Or Spark's ports would be open to the network.
        if self.settings.environment:
            settings["spark.archives"] = f"{self.settings.environment.absolute().as_uri()}#{bundle.ENVIRONMENT}"
            python = [f"./{bundle.ENVIRONMENT}/bin/python"]
        settings |= {f"spark.executorEnv.{name}": value for name, value in (self.options.get("cmdenv") or {}).items()}
        settings |= self.options.get("jobconf") or {}
        try:
            context = self._pyspark.SparkContext(conf=self._pyspark.SparkConf().setAll(settings.items()))
        except Exception as error:  # Py4J's errors have no common type.
            raise Error(f"Spark did not start on {master}: {_cause(error)}") from error
        self._resources.callback(context.stop)
        watch = threading.Timer(PATIENCE_SECONDS, _say_if_no_executors, [context])
        self._resources.callback(watch.cancel)
        watch.start()
        # PySpark needs the driver's minor version on the executors.
        context.pythonExec = (
            python[0] if python else os.environ.get("PYSPARK_PYTHON", f"python3.{sys.version_info.minor}")
        )
        return context

    @cached_property
    def _archive(self) -> str | None:
        """The name of the bundle on the executors, unless they run the driver's own interpreter."""
        context = self._context
        if context.master.startswith("local") and context.pythonExec == sys.executable:
            return None
        # Spark serves the file for as long as the context lives, and cannot take a name twice.
        path = Path(context._temp_dir) / f"{bundle.BUNDLE}-{uuid.uuid4().hex[:8]}.tar.gz"
        bundle.pack(path, None, context.pythonExec == f"./{bundle.ENVIRONMENT}/bin/python")
        context.addArchive(f"{path.as_uri()}#{path.name.partition('.')[0]}")
        return path.name.partition(".")[0]

    def _cached(self, dataset: DataSet) -> tuple[list[Any], Any]:
        """The shards one by one, and together. An executor fetches a shard once and then keeps it."""
        key = dataset.manifest.fingerprint
        if key not in self._shards:
            partitions, held = [], self._resources.enter_context(ExitStack())
            for shard in self._on_this_machine(dataset).shards:
                content = self._broadcast(shard.path.read_bytes(), held)
                pieces = self._context.parallelize([shard.number], 1).flatMap(_pieces(content))
                partitions.append(pieces.persist(self._pyspark.StorageLevel.MEMORY_AND_DISK))
                held.callback(self._release, pieces.unpersist)
            self._shards[key] = partitions, self._context.union(partitions), held
        return self._shards[key][:2]

    def forget(self, dataset: DataSet) -> None:
        super().forget(dataset)
        self._shards.pop(dataset.manifest.fingerprint)[2].close()

    def _release(self, release: Callable[[], None]) -> None:
        """For the sake of a user's session, which outlives the run."""
        if self._context._jsc and not self._context._jsc.sc().isStopped():
            release()

    def run(self, work: Work) -> Output:
        context, archive = self._context, self._archive
        entries = [entry.model_dump() for entry in work.dataset.manifest.shards] if work.dataset else None
        job = f"{work.job.__module__}:{work.job.__name__}"
        try:
            with ExitStack() as held:
                task = self._broadcast((job, self._job_options(work), entries), held)
                lines, left = self._mapped(work, task, held)
                if "reducer" in vars(work.job):
                    given = [
                        context.parallelize([0], 1).flatMap(_record(key.encode(), self._broadcast(content, held)))
                        for name, content in work.side_files.items()
                        if (key := side_files.key_in(name))
                    ]
                    lines = context.union([lines, *given]) if given else lines
                    lines = lines.partitionBy(work.needs.reducers, _as_hadoop_hashes())
                    lines = lines.mapPartitionsWithIndex(_on_executor(archive, spark_task.reduce_partition, task))
                output = lines.collect() + left
        except Error:
            raise
        except Exception as error:
            raise Error(failure.found_in(str(error)) or f"the Spark job failed: {_cause(error)}") from error
        return parse_output(line for _, line in output)

    def _broadcast(self, value: object, held: ExitStack) -> Any:
        sent = self._context.broadcast(value)
        held.callback(self._release, sent.destroy)
        return sent

    def _mapped(self, work: Work, task: Any, held: ExitStack) -> tuple[Any, spark_task.Records]:
        """The mappers' records, and what they have left for the driver."""
        mapper = partial(_on_executor, self._archive, spark_task.map_partition, task)
        if not work.dataset:
            return self._context.parallelize([], work.mappers).mapPartitionsWithIndex(mapper()), []
        each, every = self._cached(work.dataset)
        if not work.side_files:
            return (each[0] if work.mappers == 1 else every).mapPartitionsWithIndex(mapper()), []
        # A task fetches every broadcast that its function mentions, so each shard gets a function of its own.
        given = (work.side_files[side_files.of_mapper(number)] for number in range(work.mappers))
        own = (mapper((number, self._broadcast(content, held))) for number, content in enumerate(given))
        mapped = self._context.union([shard.mapPartitionsWithIndex(run) for shard, run in zip(each, own, strict=True)])
        held.callback(self._release, mapped.persist(self._pyspark.StorageLevel.MEMORY_AND_DISK).unpersist)
        return mapped.filter(_is_left(False)), mapped.filter(_is_left(True)).collect()


def _say_if_no_executors(context: Any) -> None:
    """Spark waits for them without end. The driver counts as one."""
    if not context._jsc.sc().isLocal() and context._jsc.sc().getExecutorMemoryStatus().size() < 2:
        log.warning(
            "Still waiting for %s to grant an executor. Has it workers with free cores and memory?", context.master
        )


# The functions below return closures, which Spark sends by value: an executor cannot import cnn-mr beforehand.


def _pieces(content: Any) -> Callable[[int], Iterator[bytes]]:
    size = PIECE_BYTES

    def pieces(_: int) -> Iterator[bytes]:
        whole = content.value
        return (whole[start : start + size] for start in range(0, len(whole), size))

    return pieces


def _record(key: bytes, line: Any) -> Callable[[int], spark_task.Records]:
    return lambda _: [(key, line.value)]


def _is_left(wanted: bool) -> Callable[[tuple[bytes, bytes]], bool]:
    key = spark_task.LEFT
    return lambda record: (record[0] == key) == wanted


def _as_hadoop_hashes() -> Callable[[bytes], int]:
    return lambda key: sum(byte * 31**place for place, byte in enumerate(reversed(key)))


def _on_executor(
    archive: str | None, function: Callable[..., Any], task: Any, own: tuple[int, Any] | None = None
) -> Callable[[int, Iterable[Any]], Any]:
    """`own` is a shard's number and its side file, if the function is for that shard alone."""
    name = f"{spark_task.__name__}:{function.__name__}"

    def run(partition: int, records: Iterable[Any]) -> Any:
        if archive and "cnn_mr" not in sys.modules:
            import runpy

            from pyspark import SparkFiles

            runpy.run_path(f"{SparkFiles.get(archive)}/launch.py")["activate"]()
        number, given = (own[0], [own[1].value]) if own else (partition, [])
        return pkgutil.resolve_name(name)(number, records, *task.value, *given)

    return run


def _cause(error: Exception) -> str:
    """The last line of a Python traceback, or else the first of a Java one."""
    text = str(error)
    python = re.findall(r"^[\w.<>]*(?:Unfit|Error): (.+)", text, re.MULTILINE)
    java = re.search(r"^: (?:[\w.]+: )?(.+)", text, re.MULTILINE)
    return str(python[-1] if python else java[1] if java else text.splitlines()[0])[:500]
