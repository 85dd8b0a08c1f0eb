"""A JVM with Hadoop's classes, which this process starts once and calls through Py4J."""

import logging
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import Any

from cnn_mr.errors import Error, os_errors

FS = "org.apache.hadoop.fs"
# By default a client tries a dead host for a quarter of an hour.
IMPATIENT = {
    "ipc.client.connect.max.retries": 3,
    "ipc.client.connect.max.retries.on.timeouts": 1,
    "ipc.client.rpc-timeout.ms": 120_000,
    "dfs.client.failover.max.attempts": 6,
    # Closing a file waits this long at first for the name node to hear of its last block, and then twice as long.
    "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 10,
    "dfs.client.block.write.locateFollowingBlock.retries": 11,
    "yarn.resourcemanager.connect.max-wait.ms": 30_000,
    "yarn.resourcemanager.connect.retry-interval.ms": 10_000,
}
# By default a JVM maps over a gigabyte for classes and compiled code, and stacks for a collector on each core.
# A cluster's own options come first, and Java refuses to start with two collectors.
SMALL_JVM = ["-XX:CompressedClassSpaceSize=64m", "-XX:ReservedCodeCacheSize=64m"]
SMALL_JVM += ["-XX:-UseG1GC", "-XX:-UseParallelGC", "-XX:+UseSerialGC"]
NODE_HEAP_MB = 128

# It listens on loopback, asks for a secret, and ends when this process does.
_SERVER = ["py4j.GatewayServer", "--die-on-broken-pipe", "--enable-auth", "0"]
_starting, _started = threading.Lock(), dict[tuple[str, ...] | None, "HadoopClient"]()
# If the JVM dies, it would print a traceback for each object that Python lets go of.
logging.getLogger("py4j.java_gateway").setLevel(logging.CRITICAL)


class Refused(Error):
    """`kind` is the class of Java's exception."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message)
        self.kind = kind


@contextmanager
def java_errors(action: str) -> Iterator[None]:
    from py4j.protocol import Py4JError, Py4JJavaError

    with os_errors(action):
        try:
            yield
        except Py4JJavaError as error:
            thrown = error.java_exception
            if thrown.getClass().getSimpleName() == "UndeclaredThrowableException":  # It came through a proxy.
                thrown = thrown.getCause()
            cause = str(thrown.getMessage()).partition("; For more details")[0].partition("\n")[0]
            raise Refused(f"cannot {action}: {cause}", thrown.getClass().getSimpleName()) from None
        except Py4JError as error:
            raise Error(f"cannot {action}: Hadoop's client failed ({str(error).splitlines()[0]}).") from error


class HadoopClient:
    """`hadoop` is the cluster's own command. A node need not have one, and uses its container's class path."""

    def __init__(self, hadoop: tuple[str, ...] | None) -> None:
        from py4j.java_gateway import GatewayParameters, JavaGateway

        if not (jar := py4j_jar()) and hadoop:
            raise Error("Py4J's jar, through which cnn-mr calls Hadoop, was not found.\nRun: pip install py4j")
        command = [*hadoop, "jar", str(jar)] if hadoop else _java_on_a_node(jar)
        # Without Kerberos, a container runs as YARN's own user, who may not write in the folders of the job's.
        user = not hadoop and (os.environ.get("mapreduce_job_user_name") or os.environ.get("SPARK_USER"))  # noqa: SIM112
        environment = ({"HADOOP_USER_NAME": user} if user else {}) | os.environ
        # Its heap would start as a share of the machine's memory, and fill with garbage.
        environment["JAVA_TOOL_OPTIONS"] = f"-Xms32m {environment.get('JAVA_TOOL_OPTIONS', '')}"
        with os_errors(f"run {command[0]}"), tempfile.TemporaryFile() as log:
            # In its own session it outlasts Ctrl-C, and can still clear up.
            pipe = subprocess.PIPE
            server = subprocess.Popen(
                [*command, *_SERVER], stdin=pipe, stdout=pipe, stderr=log, env=environment, start_new_session=True
            )
            said = (line.strip().decode(errors="replace") for line in server.stdout or ())
            if not (port := next(filter(str.isdecimal, said), None)):
                log.seek(0)
                lines = log.read().decode(errors="replace").strip().splitlines()
                cause = next((line for line in lines if not line.startswith("Picked up")), None)
                raise Error(f"Hadoop's client did not start: {cause or f'exit status {server.wait()}'}")
        self._gateway = JavaGateway(gateway_parameters=GatewayParameters(port=int(port), auth_token=next(said)))
        self._server = server
        self._is_in_a_task = not hadoop and os.path.exists("job.xml")
        self._members: dict[str, Any] = {}

    @property
    def has_ended(self) -> bool:
        """It seems so in a forked process too, which could not share the connection."""
        return self._server.poll() is not None

    def __getitem__(self, name: str) -> Any:
        """A class or a static method. Finding it takes a call for each part of its name."""
        if name not in self._members:
            outer, _, last = name.rpartition(".")
            self._members[name] = getattr(self[outer] if outer else self._gateway.jvm, last)
        return self._members[name]

    def release(self, *objects: Any) -> None:
        """Py4J's objects are in cycles, so the JVM would keep a large one until Python next collects its garbage."""
        for reference in objects:
            self._gateway.detach(reference)

    def array_of(self, kind: str, *items: Any) -> Any:
        array = self._gateway.new_array(self[kind], len(items))
        array[:] = items
        return array

    @cached_property
    def settings(self) -> Any:
        settings = self["org.apache.hadoop.conf.Configuration"]()
        if self._is_in_a_task:
            settings.addResource(self[f"{FS}.Path"](os.path.abspath("job.xml")))
        for name, value in IMPATIENT.items():
            settings.set(name, str(value))
        return settings


def py4j_jar() -> str | None:
    """Py4J looks only beside itself and for its own version, but under spark-submit it is imported from Spark's zip."""
    import py4j.java_gateway

    if found := py4j.java_gateway.find_jar_path():
        return os.path.realpath(str(found))
    # The zip is in Spark's python/lib. Where YARN has copied it elsewhere, the installed package's jar will do.
    sparks = (folder / f"jars/py4j-{py4j.__version__}.jar" for folder in Path(py4j.__file__).resolve().parents)
    listed = (file for library in metadata.distributions(name="py4j") for file in library.files or ())
    installed = (str(file.locate()) for file in listed if file.suffix == ".jar")
    return next((os.path.realpath(jar) for jar in chain(map(str, sparks), installed) if os.path.exists(jar)), None)


def _java_on_a_node(py4j: str | None) -> list[str]:
    """Under YARN the class path is in the environment. Spark's own jars have Hadoop's client and Py4J's server."""
    java = os.path.join(os.environ["JAVA_HOME"], "bin/java") if "JAVA_HOME" in os.environ else "java"
    spark = os.environ.get("SPARK_HOME")
    places = [py4j, *map(os.environ.get, ("CLASSPATH", "HADOOP_CONF_DIR")), spark and str(Path(spark, "jars/*"))]
    options = [f"-Xmx{NODE_HEAP_MB}m", *SMALL_JVM, "-XX:TieredStopAtLevel=1"]
    return [java, *options, "-cp", os.pathsep.join(filter(None, places))]


def client_for(hadoop: tuple[str, ...] | None) -> HadoopClient:
    with _starting:
        if hadoop not in _started or _started[hadoop].has_ended:
            _started[hadoop] = HadoopClient(hadoop)
        return _started[hadoop]
