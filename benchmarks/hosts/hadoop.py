"""HDFS and YARN. All of HDFS is on the storage host, so its every byte crosses a link and a cut worker loses none."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from benchmarks.hosts.network import Host, Network
from benchmarks.hosts.service import Daemon, Service
from jobs.hadoop import cluster

# By default, each of these waits minutes for a host that has gone silent.
_TIMEOUTS: dict[str, dict[str, object]] = {
    "core-site.xml": {
        "ipc.client.connect.timeout": 3000,
        "ipc.client.connect.max.retries.on.timeouts": 1,
        "ipc.client.rpc-timeout.ms": 20_000,
        "ipc.ping.interval": 10_000,
    },
    "yarn-site.xml": {"yarn.resourcemanager.connect.retry-interval.ms": 1000},
    "mapred-site.xml": {
        "yarn.app.mapreduce.client-am.ipc.max-retries-on-timeouts": 1,
        "mapreduce.reduce.shuffle.connect.timeout": 5000,
        "mapreduce.reduce.shuffle.read.timeout": 20_000,
        "mapreduce.reduce.shuffle.maxfetchfailures": 1,
        "mapreduce.reduce.shuffle.max-fetch-failures-notifications": 1,
    },
}
# Or the first worker to report takes all the tasks that fit.
_SPREAD = {"yarn.scheduler.capacity.per-node-heartbeat.multiple-assignments-enabled": "false"}


class Hadoop(Service):
    """`command` is the client and `conf` the file for -c, as every host sees them. A worker offers `memory_mb`."""

    name = "hadoop"

    def __init__(self, network: Network, *beside: Service, memory_mb: int = 3072) -> None:
        super().__init__(network, *beside)
        self.memory_mb = memory_mb
        self.command, self.conf = self.home / "bin/hadoop", self.home / "mrjob.conf"

    def _bring_up(self) -> None:
        cluster.fetch()
        self._configure()
        self.flags = ["-r", "hadoop", "-c", str(self.conf)]
        self.environment |= {
            "JAVA_HOME": cluster.java_home(),
            "HADOOP_CONF_DIR": str(self.home / "conf"),
            "PATH": f"{self.command.parent}:{os.environ['PATH']}",
        }
        storage, workers = self.network.storage, self.network.workers
        self._daemon("resourcemanager", storage, cluster.DAEMONS["resourcemanager"])
        format_hdfs = [self.command, cluster.DAEMONS["namenode"], "-format", "-nonInteractive"]
        storage.run(format_hdfs, self.environment | {"HADOOP_OPTS": "-Dcluster.daemon=namenode"})
        for name in ("namenode", "datanode", "historyserver"):
            self._daemon(name, storage, cluster.DAEMONS[name])
        for node in [self._daemon(worker.name, worker, cluster.NODE_MANAGER) for worker in workers]:
            node.wait_for("Registered with ResourceManager")
        self.daemons["datanode"].wait_for("Successfully sent block report")
        self.daemons["historyserver"].wait_for("Instantiated HistoryClientService")
        if not cluster.SHARED_CLASSES.exists():
            lists = (storage, "historyserver"), (workers[0], workers[0].name)
            cluster.share_classes(host.outside(self.home / f"{name}.classes") for host, name in lists)

    def _daemon(self, name: str, host: Host, main: str) -> Daemon:
        options = f"-Dcluster.daemon={name}"
        options += "" if cluster.SHARED_CLASSES.exists() else f" -XX:DumpLoadedClassList={self.home}/{name}.classes"
        return self._launch(name, host, [self.command, main], {"HADOOP_OPTS": options})

    def _configure(self) -> None:
        folder = self.network.driver.outside(self.home)
        # A daemon that is bound to every interface announces its host's name. Spark's JVMs map too much for the limit.
        values = {"namenode": "storage", "resourcemanager": "storage", "bind": "0.0.0.0"}
        cluster.configure(folder, self.home, values | {"limit-virtual-memory": "false"})
        for file, settings in _TIMEOUTS.items():
            _add(folder / "conf" / file, settings)
        _add(folder / "conf/capacity-scheduler.xml", _SPREAD)
        inherited = ["JAVA_HOME", "HADOOP_CONF_DIR", "PATH", "LANG", *self.environment]
        nodes = {"yarn.nodemanager.env-whitelist": ",".join(inherited)}
        _add(folder / "conf/yarn-site.xml", nodes | {"yarn.nodemanager.resource.memory-mb": self.memory_mb})

        conf = json.loads((folder / "mrjob.conf").read_text())
        # cnn-mr's client has a longer timeout of its own, which only a job's settings replace.
        timeout = {key: _TIMEOUTS["core-site.xml"][key] for key in ["ipc.client.rpc-timeout.ms"]}
        conf["runners"]["hadoop"] |= {"python_bin": [self._bare_python()], "jobconf": timeout}
        (folder / "mrjob.conf").write_text(json.dumps(conf, indent=2))

        for shared in (cluster.HOME / "lib", cluster.SHARED_CLASSES):
            (folder / shared.name).symlink_to(shared)
        for host in (self.network.storage, *self.network.workers):
            shutil.copytree(folder, host.outside(self.home), symlinks=True, dirs_exist_ok=True)


def _add(file: Path, settings: Mapping[str, object]) -> None:
    """Of two values for a property, Hadoop takes the later."""
    file.write_text(file.read_text().replace("</configuration>", f"{cluster.properties(settings)}</configuration>"))
