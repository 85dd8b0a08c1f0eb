"""pip's PySpark with one executor of one core on each worker, under its own master or under YARN."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from benchmarks.hosts.hadoop import Hadoop
from benchmarks.hosts.network import Host, Network
from benchmarks.hosts.service import Daemon, Service

# These JVMs are short-lived and share the machine's cores, so they do without the optimising compiler.
_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true"
_SETTINGS = {
    "spark.driver.defaultJavaOptions": _JAVA,
    "spark.executor.defaultJavaOptions": _JAVA,
    "spark.executor.cores": 1,
    "spark.ui.enabled": "false",
    # Or the first executor to register would get all the shards.
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    # By default, each of these waits minutes for a host that has gone silent.
    "spark.worker.timeout": 20,
    "spark.network.timeout": "20s",
    "spark.network.timeoutInterval": "5s",
    "spark.executor.heartbeatInterval": "3s",
    "spark.rpc.io.connectionCreationTimeout": "5s",
    "spark.shuffle.io.connectionCreationTimeout": "5s",
    "spark.shuffle.io.maxRetries": 1,
    "spark.shuffle.io.retryWait": "1s",
}


def _spark_home() -> Path:
    found = importlib.util.find_spec("pyspark")
    if not found or not found.origin:
        raise RuntimeError("PySpark is not installed.")
    return Path(found.origin).parent


class _Spark(Service):
    master: str

    def _configure(self, settings: Mapping[str, object]) -> None:
        """The settings are the cluster's defaults, so -D overrides them."""
        lines = "".join(f"{key} {value}\n" for key, value in {**_SETTINGS, **settings}.items())
        for host in self.network.hosts:
            host.outside(self.home / "spark-defaults.conf").write_text(lines)
        self.environment |= {
            "SPARK_HOME": str(_spark_home()),
            "SPARK_CONF_DIR": str(self.home),
            "SPARK_LAUNCHER_OPTS": _JAVA,
            "PYSPARK_PYTHON": self._bare_python(),
        }
        self.flags = ["-r", "spark", "--spark-master", self.master]


class SparkStandalone(_Spark):
    """The master is on the storage host. An executor's logs are in its worker's `home`, under work/."""

    name = "spark"
    master = "spark://storage:7077"

    def _bring_up(self) -> None:
        workers = self.network.workers
        # Java takes classes from a shared archive only if the jars come before the folder of settings, in this order.
        jars = _spark_home() / "jars"
        class_path = ":".join(map(str, [*jars.glob("slf4j-api-*.jar"), jars / "*"]))
        self.environment["SPARK_DAEMON_CLASSPATH"] = class_path
        settings = {f"spark.{role}.extraClassPath": class_path for role in ("driver", "executor")}
        self._configure({"spark.cores.max": len(workers), "spark.master.rest.enabled": "false", **settings})
        # A worker that finds no master waits up to 15 seconds before it tries again.
        self._daemon("master", self.network.storage, "master.Master").wait_for("Successfully started service")
        offer = "--cores", 1, "--memory", "4g", "--work-dir", self.home / "work", self.master
        for daemon in [self._daemon(worker.name, worker, "worker.Worker", *offer) for worker in workers]:
            daemon.wait_for("Successfully registered")

    def _daemon(self, name: str, host: Host, main: str, *arguments: object) -> Daemon:
        command = [_spark_home() / "bin/spark-class", f"org.apache.spark.deploy.{main}", "--host", host.name]
        return self._launch(name, host, [*command, *arguments], {"SPARK_DAEMON_JAVA_OPTS": _JAVA})


class SparkOnYarn(_Spark):
    """It has no daemons of its own. Spark's jars and Python files are taken to be on every node already."""

    name = "spark-on-yarn"
    master = "yarn"

    def __init__(self, network: Network, hadoop: Hadoop) -> None:
        super().__init__(network, hadoop)
        self._memory_mb = hadoop.memory_mb

    def _bring_up(self) -> None:
        home, master_mb, heap_mb = _spark_home(), 1024, 1024
        self._configure(
            {
                "spark.yarn.jars": f"local:{home}/jars/*",
                "spark.yarn.am.extraJavaOptions": _JAVA,
                "spark.executor.instances": len(self.network.workers),
                # An executor leaves room for the application master but not for a second executor.
                "spark.executor.memory": f"{heap_mb}m",
                "spark.executor.memoryOverhead": f"{self._memory_mb - master_mb - heap_mb}m",
            }
        )
        archives = sorted(home.glob("python/lib/*.zip"))
        self.environment["PYSPARK_ARCHIVES_PATH"] = ",".join(f"local:{path}" for path in archives)
