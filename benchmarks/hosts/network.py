"""Hosts in namespaces of their own, joined by a switch. Nothing is added to the machine's network."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Self

from benchmarks.hosts import keeper

CHECKOUT = Path(__file__).resolve().parents[2]
LINK = "eth0"
# These describe the machine's own clusters, accounts and folders.
_NOT_INHERITED = "AWS_", "HADOOP_", "YARN_", "SPARK_", "PYSPARK_", "MRJOB_", "TMPDIR", "PYTHONPATH"

Command = Sequence[object]


class Traffic(NamedTuple):
    received: int
    sent: int


class Namespaces:
    """A network stack, a host name and a disk, and the processes that run in them."""

    # A host's data folder as it sees it, and where its commands start.
    inside = Path("/var/tmp/host")

    def __init__(self, name: str, disk: Path, hosts_file: str, shared: Sequence[Path]) -> None:
        self.name, self._disk = name, disk
        self.environment = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(_NOT_INHERITED) and "proxy" not in key.lower()
        } | {"HF_HUB_OFFLINE": "1", "AWS_EC2_METADATA_DISABLED": "true"}
        self.folder = self.outside(self.inside)
        self.folder.mkdir(parents=True)
        for folder in map(self.outside, keeper.PRIVATE):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o1777)
        (disk / "etc").mkdir()
        (disk / "etc/hosts").write_text(hosts_file)
        self._started: list[subprocess.Popen[Any]] = []
        # In a session of its own, it outlives a Ctrl-C and can still end the others.
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", keeper.__file__, name, disk, *shared],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.pid = self._keeper.pid
        assert self._keeper.stdout
        if (said := self._keeper.stdout.readline()) != "ready\n":
            raise RuntimeError(f"{name} could not be made: {said}{self._keeper.communicate()[0]}")

    def outside(self, path: Path | str) -> Path:
        """Where the machine sees a path in this host's /tmp or /var/tmp. A relative one starts from `inside`."""
        return self._disk / (self.inside / path).relative_to("/")

    def start(self, command: Command, env: Mapping[str, str] | None = None, **popen: Any) -> subprocess.Popen[Any]:
        """`env` adds to `environment`, and `cwd` is as the host sees it. The pid is the command's own."""
        process = subprocess.Popen(**self._entered(command, env, popen))
        self._started.append(process)
        return process

    def run(
        self, command: Command, env: Mapping[str, str] | None = None, check: bool = True, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Waits for the command, and captures its output as text."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        done = subprocess.run(**self._entered(command, env, options), check=False)
        if check and done.returncode:
            words = " ".join(map(str, command))
            raise RuntimeError(f"`{words}` failed on {self.name} with status {done.returncode}:\n{done.stderr or ''}")
        return done

    def processes(self) -> list[int]:
        return keeper.residents(self.pid)

    def _entered(self, command: Command, env: Mapping[str, str] | None, options: dict[str, Any]) -> dict[str, Any]:
        if self._keeper.poll() is not None:  # Its pid may have gone to another process.
            raise RuntimeError(f"{self.name} is closed.")
        # Neither nsenter nor env forks.
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]
        enter += ["env", f"--chdir={self.inside / (options.pop('cwd', None) or '.')}"]
        return options | {"args": [*enter, *map(str, command)], "env": self.environment | dict(env or {})}

    def close(self) -> None:
        self._keeper.communicate("\n")
        for process in self._started:
            process.wait()


class Host(Namespaces):
    """Its one link goes to the switch's port of the same name."""

    def plug_in(self, switch: Namespaces, number: int, numbers: Iterable[int]) -> None:
        self._switch, self.address = switch, _address(number)
        peer = f"peer name {LINK} address {_hardware_address(number)} netns {self.pid}"
        _batch(
            switch,
            "ip",
            f"link add name {self.name} type veth {peer}",
            f"link set dev {self.name} master switch up",
            f"link set dev {self.name} type bridge_slave flood off",
        )
        # With fixed tables, no host counts another's frames, and no failed ARP request gives a cut away.
        _batch(switch, "bridge", f"fdb add {_hardware_address(number)} dev {self.name} master static")
        _batch(
            self,
            "ip",
            "link set dev lo up",
            f"address add {self.address}/24 dev {LINK}",
            f"link set dev {LINK} up",
            *(
                f"neighbour add {_address(other)} lladdr {_hardware_address(other)} dev {LINK} nud permanent"
                for other in numbers
                if other != number
            ),
        )

    def traffic(self) -> Traffic:
        """Bytes on the link so far. TCP's headers count once for up to 64 kB, since segments are not split."""
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        [counters] = (line.partition(":")[2].split() for line in lines if line.strip().startswith(f"{LINK}:"))
        return Traffic(int(counters[0]), int(counters[8]))

    def cut(self) -> None:
        """The switch drops all that comes from this host or goes to it, and tells no one."""
        _batch(self._switch, "bridge", f"link set dev {self.name} state 0")

    def mend(self) -> None:
        _batch(self._switch, "bridge", f"link set dev {self.name} state 3")

    def shape(self, bits_per_second: float | None) -> None:
        """Limits each direction to that rate. None lifts the limit."""
        for side, device in ((self, LINK), (self._switch, self.name)):
            if bits_per_second is not None:
                # The bucket holds 2 ms of traffic, and at least one unsplit segment.
                burst = max(round(bits_per_second / 8 * 0.002), 80_000)
                bucket = f"tbf rate {round(bits_per_second)}bit burst {burst} latency 100ms"
                _batch(side, "tc", f"qdisc replace dev {device} root {bucket}")
            elif "tbf" in side.run(["tc", "qdisc", "show", "dev", device]).stdout:
                _batch(side, "tc", f"qdisc delete dev {device} root")


class Network:
    """A context with the hosts `driver`, `storage` and `worker1` to `workerN`.

    Each has its own /tmp, /var/tmp and /dev/shm, and the rest of the file system is the machine's. The checkout, this
    Python, Java, $CNN_MR_DATA, $HF_HOME and the `shared` folders stay readable even if they lie in /tmp or /var/tmp.
    """

    def __init__(self, workers: int = 3, shared: Iterable[Path | str] = ()) -> None:
        self._names = ["driver", "storage", *(f"worker{number + 1}" for number in range(workers))]
        self._shared = _hidden([*_needed_everywhere(), *shared])

    def __enter__(self) -> Self:
        if reason := unavailable():
            raise RuntimeError(reason)
        numbers = dict(enumerate(self._names, 1))
        hosts_file = "127.0.0.1 localhost\n" + "".join(f"{_address(n)} {name}\n" for n, name in numbers.items())
        with ExitStack() as made:
            disks = Path(tempfile.mkdtemp(prefix="hosts-", dir=keeper.PRIVATE[-1]))
            made.callback(shutil.rmtree, disks)
            switch = Namespaces("switch", disks / "switch", hosts_file, [])
            made.callback(switch.close)
            _batch(switch, "ip", "link add name switch type bridge mcast_snooping 0", "link set dev switch up")
            self.hosts: list[Host] = []
            for number, name in numbers.items():
                self.hosts.append(host := Host(name, disks / name, hosts_file, self._shared))
                made.callback(host.close)
                host.plug_in(switch, number, numbers)
            self.driver, self.storage, *self.workers = self.hosts
            self.driver.environment["PYTHONPATH"] = str(CHECKOUT)
            self._made = made.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._made.close()

    def __getitem__(self, name: str) -> Host:
        return {host.name: host for host in self.hosts}[name]

    def traffic(self) -> dict[str, Traffic]:
        return {host.name: host.traffic() for host in self.hosts}


def unavailable() -> str | None:
    """Why this machine cannot make hosts, if it cannot."""
    if missing := [tool for tool in ("ip", "bridge", "tc", "nsenter", "unshare") if not shutil.which(tool)]:
        return f"hosts need iproute2 and util-linux, but {missing[0]} was not found"
    if subprocess.run(["unshare", "--net", "--mount", "--uts", "true"], capture_output=True, check=False).returncode:
        return "hosts need the right to make namespaces, which root has"
    return None


def _address(number: int) -> str:
    return f"10.77.0.{number}"


def _hardware_address(number: int) -> str:
    return f"02:00:00:00:00:{number:02x}"


def _batch(place: Namespaces, tool: str, *lines: str) -> None:
    place.run([tool, "-batch", "-"], input="\n".join([*lines, ""]))


def _needed_everywhere() -> list[Path | str]:
    folders: list[Path | str] = [CHECKOUT, sys.prefix, sys.base_prefix]
    folders += filter(None, map(os.environ.get, ("JAVA_HOME", "CNN_MR_DATA", "HF_HOME")))
    return folders + ([Path(java).resolve().parents[1]] if (java := shutil.which("java")) else [])


def _hidden(folders: Iterable[Path | str]) -> list[Path]:
    """Those that a host's own folders would cover, parents first."""
    paths = {path for folder in folders for path in (Path(os.path.abspath(folder)), Path(folder).resolve())}
    return sorted(path for path in paths if path.is_dir() and any(top in path.parents for top in keeper.PRIVATE))
