"""An engine and its storage on the hosts, and commands that run there while their jobs and links are watched."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.hosts.hadoop import Hadoop
from benchmarks.hosts.network import CHECKOUT, Network
from benchmarks.hosts.s3 import S3
from benchmarks.hosts.service import Service
from benchmarks.hosts.spark import SparkOnYarn, SparkStandalone

# Hadoop and Spark on YARN have HDFS, and standalone Spark has S3.
ENGINES = ("hadoop", "yarn", "spark")

_UPLOAD = """
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from cnn_mr.mapreduce.configuration import Configuration
source, target = Path(sys.argv[1]), Configuration().storage.locate(sys.argv[2])
files = [{str(path.relative_to(source)): path} for path in source.rglob("*") if path.is_file()]
with ThreadPoolExecutor(8) as threads:
    list(threads.map(target.put, files))
"""


class Mark(NamedTuple):
    """The bytes so far are those on the driver's link, in both directions, and those that all hosts have sent."""

    line: str
    seconds: float
    driver_bytes: int
    all_bytes: int


@dataclass
class Watched:
    """A `Mark` for each line of stderr, and one for the end."""

    marks: list[Mark] = field(default_factory=list)
    result: Any = None

    def at(self, beginning: str) -> list[Mark]:
        return [mark for mark in self.marks if mark.line.startswith(beginning)]

    @property
    def jobs(self) -> list[str]:
        return [mark.line.split()[1] for mark in self.at("job ")]

    @property
    def peak_bytes(self) -> int:
        return int(self.at("peak ")[-1].line.split()[1])


@dataclass(frozen=True)
class Cluster:
    """`root` is a folder in its storage."""

    network: Network
    engine: Service
    root: str

    def upload(self, folder: Path, name: str) -> str:
        """`folder` must be one that the hosts share. Returns its address."""
        command = [sys.executable, "-c", _UPLOAD, folder, address := f"{self.root}/{name}"]
        self.network.storage.run(command, self.engine.environment | {"PYTHONPATH": str(CHECKOUT)})
        return address

    def read(self, address: str) -> bytes:
        program = "import sys; from cnn_mr.mapreduce.configuration import Configuration as C; "
        program += "sys.stdout.buffer.write(C().storage.locate(sys.argv[1]).read())"
        return self.network.driver.run(
            [sys.executable, "-c", program, address], self.engine.environment
        ).stdout.encode()

    def watch(self, *arguments: object, told: Callable[[str], object] = lambda line: None) -> Watched:
        """Runs a command with `--json`. `told` gets each line of stderr as it comes."""
        command = [sys.executable, "-m", "benchmarks.hosts.watched", *arguments[:1], *self.engine.flags, *arguments[1:]]
        watched, started, before = Watched(), time.perf_counter(), self._bytes()

        def mark(line: str) -> None:
            driver, every = (now - then for now, then in zip(self._bytes(), before, strict=True))
            watched.marks.append(Mark(line, time.perf_counter() - started, driver, every))

        with tempfile.TemporaryFile() as stdout:
            pipes = {"stdout": stdout, "stderr": subprocess.PIPE, "text": True}
            with self.network.driver.start([*command, "--json"], self.engine.environment, **pipes) as process:
                try:
                    for line in process.stderr or ():
                        mark(line.rstrip())
                        told(line)
                except BaseException:
                    process.kill()
                    raise
            mark("")
            if process.returncode:
                raise RuntimeError("\n".join([f"{arguments[0]} failed:", *(mark.line for mark in watched.marks[-30:])]))
            stdout.seek(0)
            watched.result = json.load(stdout)
        return watched

    def _bytes(self) -> tuple[int, int]:
        links = self.network.traffic()
        return sum(links["driver"]), sum(link.sent for link in links.values())


@contextmanager
def cluster_of(engine: str, *shared: Path | str, workers: int = 3) -> Iterator[Cluster]:
    with ExitStack() as held:
        network = held.enter_context(Network(workers, shared))
        if engine == "spark":
            s3 = held.enter_context(S3(network))
            yield Cluster(network, held.enter_context(SparkStandalone(network, s3)), s3.url)
        else:
            hadoop = held.enter_context(Hadoop(network))
            service = hadoop if engine == "hadoop" else held.enter_context(SparkOnYarn(network, hadoop))
            yield Cluster(network, service, "hdfs:///work")
