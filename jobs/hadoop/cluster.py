"""Starts and stops HDFS and YARN on this machine's loopback interface, with everything under build/hadoop/."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import escape

HERE = Path(__file__).resolve().parent
HOME = HERE.parents[1] / "build" / "hadoop"
HADOOP = HOME / "bin" / "hadoop"
SHARED_CLASSES = HOME / "classes.jsa"
NODE_MANAGER = "org.apache.hadoop.yarn.server.nodemanager.NodeManager"
DAEMONS = {
    "namenode": "org.apache.hadoop.hdfs.server.namenode.NameNode",
    "datanode": "org.apache.hadoop.hdfs.server.datanode.DataNode",
    "resourcemanager": "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager",
    "nodemanager1": NODE_MANAGER,
    "nodemanager2": NODE_MANAGER,
    "historyserver": "org.apache.hadoop.mapreduce.v2.hs.JobHistoryServer",
}


def fetch() -> None:
    HOME.mkdir(parents=True, exist_ok=True)
    for tool in ("javac", "mvn", "cc"):
        if not shutil.which(tool):
            sys.exit(f"error: {tool} was not found. The local Hadoop needs a JDK 17, Maven and a C compiler.")
    pom = HOME / "pom.xml"
    if not pom.exists() or pom.read_bytes() != (HERE / "pom.xml").read_bytes():
        print("Fetching Hadoop's jars")
        shutil.rmtree(HOME / "lib", ignore_errors=True)
        SHARED_CLASSES.unlink(missing_ok=True)
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={HOME / 'lib'}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", HERE / "pom.xml", *goal], check=True)
        shutil.copy(HERE / "pom.xml", pom)


def properties(settings: Mapping[str, object]) -> str:
    entry = "<property><name>{}</name><value>{}</value></property>\n"
    return "".join(entry.format(key, escape(str(value))) for key, value in settings.items())


def configure(folder: Path, home: Path, values: Mapping[str, str]) -> None:
    """Writes bin/, conf/ and mrjob.conf in `folder`, which Hadoop will know as `home`. `values` go into cluster.xml."""
    (folder / "bin").mkdir(exist_ok=True)
    shutil.copy(HERE / "hadoop", folder / "bin")
    shutil.copytree(HERE / "conf", folder / "conf", dirs_exist_ok=True)
    for pages in ("hdfs", "datanode"):  # HDFS wants these folders, but its web pages are not in Maven's jars.
        (folder / "conf/webapps" / pages).mkdir(parents=True, exist_ok=True)
    java = ["javac", "-nowarn", "-proc:none", "-cp", f"{HOME}/lib/*", "-d", str(folder / "conf")]
    subprocess.run([*java, HERE / "QuickLocalFs.java"], check=True)
    values = {
        "daemon": "client",  # Each daemon overrides this with a system property.
        "data": f"{home}/data/${{cluster.daemon}}",
        "logs": f"{home}/logs/containers/${{cluster.daemon}}",
        "classpath": f"{home}/conf,{HOME}/lib/*",
        # As in the `hadoop` command, which explains them.
        "java": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true -Xlog:disable "
        f"-XX:SharedArchiveFile={SHARED_CLASSES} -cp '{HOME}/lib/*':$CLASSPATH",
        **values,
    }
    settings = {f"cluster.{key}": value for key, value in values.items()}
    settings["fs.AbstractFileSystem.file.impl"] = "QuickLocalFs"
    (folder / "conf/cluster.xml").write_text(f"<configuration>\n{properties(settings)}</configuration>\n")
    [streaming] = HOME.glob("lib/hadoop-streaming-*.jar")
    options = {"hadoop_bin": [str(home / "bin/hadoop")], "hadoop_streaming_jar": str(streaming)}
    (folder / "mrjob.conf").write_text(json.dumps({"runners": {"hadoop": options}}, indent=2) + "\n")


def install() -> None:
    fetch()
    for folder in ("logs", "pids"):
        (HOME / folder).mkdir(exist_ok=True)
    if any(map(process_of, DAEMONS)):
        return
    addresses = dict.fromkeys(["namenode", "resourcemanager", "bind"], "127.0.0.1")
    configure(HOME, HOME, addresses | {"limit-virtual-memory": "true"})
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "loopback.c", "-o", HOME / "bin/loopback.so"], check=True)


def java_home() -> str:
    return os.environ.get("JAVA_HOME") or str(Path(shutil.which("java") or "java").resolve().parents[1])


def process_of(daemon: str) -> int | None:
    """A recorded number may since have gone to another program, so the command line must match too."""
    with suppress(OSError, ValueError):
        pid = int((HOME / "pids" / daemon).read_text())
        if f"{HOME}/conf".encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
            return pid
    return None


def launch(daemon: str, *arguments: str) -> subprocess.Popen[bytes]:
    environment = os.environ | {"JAVA_HOME": java_home()}
    options = f"-Dcluster.daemon={daemon}"
    options += "" if SHARED_CLASSES.exists() else f" -XX:DumpLoadedClassList={HOME}/logs/{daemon}.classes"
    environment |= {"HADOOP_OPTS": options, "LD_PRELOAD": str(HOME / "bin/loopback.so")}
    with (HOME / "logs" / f"{daemon}.log").open("ab") as log:
        process = subprocess.Popen(
            [HADOOP, DAEMONS[daemon], *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
        )
    (HOME / "pids" / daemon).write_text(str(process.pid))
    return process


def ask(port: int, path: str) -> str:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/{path}", timeout=10) as answer:
        return str(answer.read().decode())


def hdfs_is_ready() -> bool:
    state = json.loads(ask(19870, "jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState"))["beans"][0]
    return bool(state["NumLiveDataNodes"]) and state["FSState"] == "Operational"


def yarn_is_ready() -> bool:
    socket.create_connection(("127.0.0.1", 10020), 10).close()
    metrics = json.loads(ask(18088, "jmx?qry=Hadoop:service=ResourceManager,name=ClusterMetrics"))["beans"][0]
    return bool(metrics["NumActiveNMs"] >= 2)


def bring_up(daemons: list[str], ready: Callable[[], bool]) -> None:
    started = {daemon: launch(daemon) for daemon in daemons if not process_of(daemon)}
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        time.sleep(0.5)
        for daemon, process in started.items():
            if process.poll() is not None:
                stop()
                sys.exit(f"error: the {daemon} stopped. See {HOME}/logs/{daemon}.log.")
        with suppress(OSError, LookupError):
            if ready():
                return
    stop()
    sys.exit(f"error: Hadoop did not come up in 3 minutes. See {HOME}/logs/.")


def share_classes(lists: Iterable[Path]) -> None:
    """Most of a short-lived JVM's time goes into loading classes. From an archive of them it starts twice as fast."""
    lines = {line for path in lists for line in path.read_text().splitlines()}
    names = {line.split()[0] for line in lines if line[:1] not in "#@"}
    # Each of these would be generated anew in each JVM.
    lambdas = sorted(line for line in lines if line.startswith("@"))
    for part in ("common", "hdfs-client", "mapreduce-client-app", "mapreduce-client-core", "streaming"):
        with zipfile.ZipFile(next(HOME.glob(f"lib/hadoop-{part}-[0-9]*.jar"))) as jar:
            names |= {name.removesuffix(".class") for name in jar.namelist() if name.endswith(".class")}
    with tempfile.TemporaryDirectory(dir=HOME) as folder:
        listed, unfinished = Path(folder, "classes"), Path(folder, "archive")
        listed.write_text("\n".join([*sorted(names), *lambdas, ""]))
        options = ["-Xshare:dump", f"-XX:SharedClassListFile={listed}", f"-XX:SharedArchiveFile={unfinished}"]
        subprocess.run(["java", *options, "-cp", f"{HOME}/lib/*"], stdout=subprocess.DEVNULL, check=True)
        unfinished.rename(SHARED_CLASSES)


def start() -> None:
    """Starts whatever is not running. HDFS keeps its files from one start to the next."""
    install()
    if not (HOME / "data/namenode/dfs").exists() and launch("namenode", "-format", "-nonInteractive").wait():
        sys.exit(f"error: HDFS could not be formatted. See {HOME}/logs/namenode.log.")
    bring_up(list(DAEMONS)[:2], hdfs_is_ready)
    bring_up(list(DAEMONS)[2:], yarn_is_ready)
    if not SHARED_CLASSES.exists():
        # Between them, these two daemons load the RPC, HDFS, YARN and web classes that jobs need too.
        daemons = "historyserver", "nodemanager1"
        share_classes(path for daemon in daemons for path in HOME.glob(f"logs/{daemon}.classes"))
    print(f"Hadoop is up; YARN's page is http://127.0.0.1:18088. Use: -r hadoop -c {HOME / 'mrjob.conf'}")


def stop() -> None:
    # NodeManagers need the ResourceManager to end their containers. The others lose nothing if they are killed.
    nodes = [daemon for daemon, main in DAEMONS.items() if main == NODE_MANAGER]
    for daemons, patience in ((nodes, 20), (list(DAEMONS), 3)):
        for sign in (signal.SIGTERM, signal.SIGKILL):
            for pid in filter(None, map(process_of, daemons)):
                with suppress(ProcessLookupError):
                    os.kill(pid, sign)
            deadline = time.monotonic() + patience
            while any(map(process_of, daemons)) and time.monotonic() < deadline:
                time.sleep(0.1)


if __name__ == "__main__":
    {"start": start, "stop": stop}[sys.argv[1]]()
