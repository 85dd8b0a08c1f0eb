"""Runs the same mappers and reducers on one long-lived SparkContext. mrjob's would call spark-submit for each job."""

import getpass
import logging
import os
import pkgutil
import re
import sys
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import cached_property, reduce
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted
from cnn_mr.mapreduce import failure
from cnn_mr.mapreduce.jobs.reach import why_unreachable
from cnn_mr.mapreduce.machine import usable_cores
from cnn_mr.mapreduce.node import bundle, spark_task
from cnn_mr.mapreduce.runners.runner import Capacity, Runner, Settings
from cnn_mr.mapreduce.shards import shards_of
from cnn_mr.mapreduce.work import AnyWork, Needs
from cnn_mr.storage import Local, Location
from cnn_mr.storage.served import Served
from cnn_mr.storage.server import Server

log = logging.getLogger(__name__)

ATTEMPTS = 4
PATIENCE_SECONDS = 60
LOOK_SECONDS = 0.5
# The setting for the port on which the driver serves its files, if it has to.
PORT = "spark.cnn_mr.port"

# A bundle's name, and the extra libraries in it.
Archive = tuple[str, tuple[str, ...]]

_starting, _users = threading.Lock(), Counter[Any]()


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
        self._shards: dict[tuple[Location, int], Any] = {}
        # Spark fixes the cores of all its tasks as it starts, which is for the first job.
        self._cores_a_task = self._cores_for(1)
        # Folders of cnn-mr's own, which this command writes or reads. The depot may be made in one of them.
        self._homes = [settings.out] if settings.out else []
        self._archives: dict[tuple[str, ...], str] = {}
        given = self._options.get("spark_tmp_dir")
        self._named_storage = settings.configuration.storage.locate(given).absolute() if given else None

    def rehearse(self, dataset: DataSet, stages: int) -> dict[str, Any]:
        self._cores_a_task = self._cores_for(stages)
        return {"Spark application on": self._master or "this machine"}

    def capacity(self, needs: Needs) -> Capacity:
        if "_context" not in vars(self):
            return Capacity()
        return Capacity(self._context.defaultParallelism // int(self._context.getConf().get("spark.task.cpus", "1")))

    @property
    def _master(self) -> str | None:
        """Under spark-submit, the master is already chosen."""
        workers = self.settings.workers or (1 if self._cores_a_task > usable_cores() else 0)
        cores = workers * self._cores_a_task
        default = None if "PYSPARK_GATEWAY_PORT" in os.environ else f"local[{cores or '*'},{ATTEMPTS}]"
        return self._options.get("spark_master") or (self._options.get("jobconf") or {}).get("spark.master") or default

    @cached_property
    def _context(self) -> Any:
        """A process can have only one. If it is ours, the last runner to use it stops it."""
        with _starting:
            is_new = not self._pyspark.SparkContext._active_spark_context
            context = self._active_or_new_context()
            if is_new or _users[context]:
                _users[context] += 1
                self._resources.callback(_leave, context)
            return context

    def _active_or_new_context(self) -> Any:
        if context := self._pyspark.SparkContext._active_spark_context:
            if (wanted := self._options.get("spark_master")) not in (None, context.master):
                raise Error(f"this program already has a Spark session on {context.master}, so it cannot use {wanted}.")
            if self.settings.environment or any(map(self._options.get, ("jobconf", "cmdenv", "python_bin"))):
                log.warning(
                    "The Spark session exists already, so -D, --cmdenv, --python-bin and --environment do nothing."
                )
            return context
        settings = {"spark.app.name": "cnn-mr", "spark.ui.showConsoleProgress": "false", "spark.log.level": "OFF"}
        if self._cores_a_task > 1:
            settings["spark.task.cpus"] = str(self._cores_a_task)
        if master := self._master:
            settings["spark.master"] = master
        python = self._options.get("task_python_bin") or self._options.get("python_bin")
        if master and re.fullmatch(r"local(\[.*)?", master):
            python = python or [sys.executable]
            # Or a worker would import from the working folder first, and might find another cnn-mr there.
            settings["spark.executorEnv.PYTHONSAFEPATH"] = "1"
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")  # Or Spark's ports would be open to the network.
        if self.settings.environment:
            settings["spark.archives"] = f"{self.settings.environment.absolute().as_uri()}#{bundle.ENVIRONMENT}"
            python = [f"./{bundle.ENVIRONMENT}/bin/python"]
        settings |= {f"spark.executorEnv.{name}": value for name, value in (self._options.get("cmdenv") or {}).items()}
        settings |= self._options.get("jobconf") or {}
        try:
            context = self._pyspark.SparkContext(conf=self._pyspark.SparkConf().setAll(settings.items()))
        except Exception as error:  # Py4J's errors have no common type.
            raise Error(f"Spark did not start on {master}: {_cause(error)}") from error
        watch = threading.Timer(PATIENCE_SECONDS, _say_if_no_executors, [context])
        self._resources.callback(watch.cancel)
        watch.start()
        # PySpark needs the driver's minor version on the executors.
        context.pythonExec = (
            python[0] if python else os.environ.get("PYSPARK_PYTHON", f"python3.{sys.version_info.minor}")
        )
        return context

    def _archive(self, libraries: tuple[str, ...] = ()) -> Archive | None:
        """The bundle on the executors, unless they run the driver's own interpreter."""
        context = self._context
        if context.master.startswith("local") and context.pythonExec == sys.executable:
            return None
        if libraries not in self._archives:
            self._archives[libraries] = self._added(libraries)
        return self._archives[libraries], libraries

    def _added(self, libraries: tuple[str, ...]) -> str:
        context = self._context
        # Spark serves the file for as long as the context lives, and cannot take a name twice.
        path = Path(context._temp_dir) / f"{bundle.BUNDLE}-{uuid.uuid4().hex[:8]}.tar.gz"
        bundle.pack(path, None, context.pythonExec == f"./{bundle.ENVIRONMENT}/bin/python", self._uses_s3, libraries)
        context.addArchive(f"{path.as_uri()}#{path.name.partition('.')[0]}")
        return path.name.partition(".")[0]

    # Where tasks read and write.

    @cached_property
    def is_on_this_machine(self) -> bool:
        active = self._pyspark.SparkContext._active_spark_context
        return bool((active.master if active else self._master or self._context.master).startswith("local"))

    def _depot_folder(self) -> Location:
        """Spark has no storage of its own. So it is the first that the executors can write in, or else the driver's."""
        if self._named_storage:
            return self._own_folder(self._named_storage, "cnn-mr-")
        if self.is_on_this_machine:
            return super()._depot_folder()
        for home in (home for home in self._candidates() if not isinstance(home, Local)):
            try:
                (folder := self._own_folder(home, ".cnn-mr-")).put({"probe": b""})
                if not (cause := why_unreachable(self, folder, write=True)):
                    return folder
                log.info("The executors cannot write in %s: %s", home, cause)
            except Error as error:
                log.warning("Temporary files cannot go in %s: %s", home, error)
        log.info("The executors exchange files through this machine. --spark-tmp-dir names shared storage for that.")
        (served := self._folder / "served").mkdir()
        return self._server.offer(served, writable=True)

    def _candidates(self) -> Iterable[Location]:
        yield from self._homes
        default = self._context._jsc.hadoopConfiguration().get("fs.defaultFS")
        if default.startswith(("hdfs:", "viewfs:")):
            try:
                yield self.settings.configuration.storage.locate(default) / f"user/{getpass.getuser()}/tmp/mrjob"
            except Error as error:  # This machine may lack the `hadoop` command.
                log.warning("Temporary files cannot go in %s: %s", default, error)

    @cached_property
    def _server(self) -> Server:
        settings = self._context.getConf()
        host = settings.get("spark.driver.host")
        server = Server(host, settings.get("spark.driver.bindAddress", host), int(settings.get(PORT, "0")))
        self.settings.configuration.storage.servers[server.host] = server.credentials
        return self._resources.enter_context(server)

    def _brought(self, dataset: DataSet) -> DataSet:
        self._homes.append(dataset.folder)
        if self.is_on_this_machine:
            return super()._brought(dataset)
        if self.reaches(dataset.folder):
            return dataset
        folder = self.depot.lasting_folder("dataset")
        if isinstance(folder, Served):
            local = super()._brought(dataset).folder
            assert isinstance(local, Local)
            return DataSet(self._server.offer(local.path, writable=False), dataset.manifest)
        return dataset.copied_to(folder)

    # Jobs.

    def _execute(self, work: AnyWork) -> list[bytes]:
        self._cores_a_task = self._cores_for(work.needs.stages)
        archive = self._archive(work.libraries)
        try:
            records = self._inputs(work)
            task = work.job_name, self._given(work), work.reduces
            records = records.mapPartitions(_on_executor(archive, spark_task.map_partition, task))
            if work.reduces:
                records = records.partitionBy(work.needs.reducers, _as_hadoop_partitions())
                records = records.mapPartitions(_on_executor(archive, spark_task.reduce_partition, task))
        except (Error, OSError):
            raise
        except Exception as error:
            raise _explained(error) from error
        return self._collected(records, work.meanwhile)

    def _inputs(self, work: AnyWork) -> Any:
        """Each mapper's partition has its line of input, and then its shard, if the executor keeps that."""
        lines = list(self._input_lines(work))
        if not work.datasets:
            return self._context.parallelize(lines, work.mappers)
        shards = reduce(self._pyspark.RDD.union, (self._kept(dataset, work) for dataset in work.datasets))
        return shards.mapPartitionsWithIndex(lambda number, pieces: chain([lines[number]], pieces))

    def _kept(self, dataset: DataSet, work: AnyWork) -> Any:
        """An executor reads a shard from storage once, and then keeps it. One on this machine reads it in place."""
        count = len(dataset.manifest.shards)
        if (dataset.folder, count) not in self._shards:
            if isinstance(dataset.folder, Local):
                shards = self._context.parallelize([], count)
            else:
                reading = replace(work, inputs=shards_of(dataset), models=())
                task = work.job_name, self._given(reading), False
                shards = self._context.parallelize(list(self._input_lines(reading)), count)
                shards = shards.mapPartitions(_on_executor(self._archive(), spark_task.read_shard, task))
                self._resources.callback(self._release, shards.persist(self._pyspark.StorageLevel.MEMORY_AND_DISK))
            self._shards[dataset.folder, count] = shards
        return self._shards[dataset.folder, count]

    def _release(self, shards: Any) -> None:
        """For the sake of a user's session, which outlives the run."""
        if self._context._jsc and not self._context._jsc.sc().isStopped():
            shards.unpersist()

    def _collected(self, records: Any, meanwhile: Callable[[], None] | None) -> list[bytes]:
        result, group = Future[list[bytes]](), uuid.uuid4().hex

        def collect() -> None:
            try:
                if meanwhile:
                    self._context.setJobGroup(group, "cnn-mr", interruptOnCancel=True)
                result.set_result(records.collect())
            except Exception as error:
                result.set_exception(_explained(error))

        if not meanwhile:
            collect()
            return result.result()
        self._pyspark.InheritableThread(collect, daemon=True).start()
        try:
            while not wait([result], LOOK_SECONDS).done:
                meanwhile()
        finally:
            for _ in range(10):  # The job may have yet to be submitted.
                if not result.done():
                    self._context.cancelJobGroup(group)
                    wait([result], LOOK_SECONDS)
        return result.result()


def _leave(context: Any) -> None:
    with _starting:
        _users[context] -= 1
        if not _users[context]:
            del _users[context]
            context.stop()


def _say_if_no_executors(context: Any) -> None:
    """Spark waits for them without end. The driver counts as one."""
    if not context._jsc.sc().isLocal() and context._jsc.sc().getExecutorMemoryStatus().size() < 2:
        log.warning(
            "Still waiting for %s to grant an executor. Has it workers with free cores and memory?", context.master
        )


# The functions below return closures, which Spark sends by value: an executor cannot import cnn-mr beforehand.


def _as_hadoop_partitions() -> Callable[[bytes], int]:
    return lambda key: (key[0] * 31 + key[1]) * 31 + key[2]


def _on_executor(
    archive: Archive | None, function: Callable[..., Any], task: tuple[str, bytes, bool]
) -> Callable[[Iterable[Any]], Any]:
    module, name = spark_task.__name__, function.__name__

    def run(records: Iterable[Any]) -> Any:
        from pyspark import SparkFiles, TaskContext

        if archive and not ("cnn_mr" in sys.modules and all(map(find_spec, archive[1]))):
            import runpy

            runpy.run_path(f"{SparkFiles.get(archive[0])}/launch.py")["activate"]()
        tasks = pkgutil.resolve_name(module)
        return getattr(tasks, name)(records, tasks.Task(*task, TaskContext.get().cpus()))

    return run


def _explained(error: Exception) -> Error:
    return Error(failure.found_in(str(error)) or f"the Spark job failed: {_cause(error)}")


def _cause(error: Exception) -> str:
    """The last line of a Python traceback, or else the first of a Java one."""
    text = str(error)
    python = re.findall(r"^[\w.<>]*(?:Unfit|Error): (.+)", text, re.MULTILINE)
    java = re.search(r"^: (?:[\w.]+: )?(.+)", text, re.MULTILINE)
    return str(python[-1] if python else java[1] if java else text.splitlines()[0])[:500]
