"""Does what EMR would with the clusters and steps that moto only records."""

import os
import shlex
import subprocess
import sys
import threading

from moto.core import DEFAULT_ACCOUNT_ID
from moto.emr.models import emr_backends

from cnn_mr.mapreduce.runners.emr import NODE_FOLDER
from tests.clusters.conftest import HADOOP, as_another_user
from tests.samples import link_installed

# Only the commands that would change this machine or reach AWS are faked. pip gives the tests' own CuPy.
FAKE_COMMANDS = {
    "sudo": '#!/bin/sh\ncase "$*" in\n  install*) exec "$@" ;;\n'
    '  *"pip install"*cupy*) cp -a "$(dirname "$0")"/cupy/* "$(dirname "$1")"/../lib/*/site-packages ;;\nesac\n',
    "aws": f"#!{sys.executable}\nimport boto3, sys\nassert sys.argv[1:3] + sys.argv[4:] == ['s3', 'cp', '-']\n"
    "boto3.client('s3').download_fileobj(*sys.argv[3][5:].split('/', 1), sys.stdout.buffer)\n",
    # What it runs sees an NVIDIA device on the bus, with no driver, and has a /var/tmp of the node's own.
    "on-node": '#!/bin/sh\nexec unshare --mount sh -c \'mount --bind "$0/bus" /sys/bus && '
    'mount --bind "$0/var-tmp" /var/tmp && exec "$@"\' "$(dirname "$0")" "$@"\n',
}


def clusters():
    """moto's server cannot tell EMR's region from a loopback address, so this looks in all."""
    return [
        cluster
        for region in list(emr_backends[DEFAULT_ACCOUNT_ID].values())
        for cluster in list(region.clusters.values())
    ]


class Emr:
    """While active, gives each new step to `execute(cluster, step)`, which returns the step's final state, if any."""

    def __init__(self, execute):
        self._execute, self._done, self._error = execute, threading.Event(), None
        self._thread = threading.Thread(target=self._serve)

    def __enter__(self):
        self._thread.start()

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        if self._error:
            raise self._error

    def _serve(self):
        seen = set()
        while not self._done.wait(0.05):
            # moto lists a cluster while it is still making it, before it has any `steps`.
            steps = [(cluster, step) for cluster in clusters() for step in getattr(cluster, "steps", ())]
            for cluster, step in [(cluster, step) for cluster, step in steps if step.id not in seen]:
                seen.add(step.id)
                try:
                    step.state = self._execute(cluster, step) or step.state
                except Exception as error:
                    step.state, self._error = "FAILED", error


class OnLocalHadoop:
    """Runs the bootstrap actions and each step's own arguments. S3 is mirrored in HDFS, and /mnt in `folder`.

    As on EMR, tasks run as another user than the bootstrap actions do.
    """

    def __init__(self, aws, hdfs, folder):
        self._s3, self._mirror, self._folder = aws.client("s3"), hdfs / "s3", folder
        self._mirrored, self._bootstrapped = set(), set()

    def __call__(self, cluster, step):
        if cluster.id not in self._bootstrapped:
            self._bootstrapped.add(cluster.id)
            self._bootstrap(cluster)
        objects = {
            f"{bucket['Name']}/{item['Key']}"
            for bucket in self._s3.list_buckets()["Buckets"]
            for item in self._s3.list_objects_v2(Bucket=bucket["Name"]).get("Contents", ())
        }
        self._mirror.put({name: self._read(name) for name in objects - self._mirrored if "/output/" not in name})
        self._mirrored = objects

        assert (step.jar, step.args[0]) == ("command-runner.jar", "hadoop-streaming")
        assert len("".join(step.args)) <= 10_240
        arguments = [self._local(word).replace("s3://", f"{self._mirror}/") for word in step.args[1:]]
        for place in (place for place, word in enumerate(arguments, 1) if word in ("-mapper", "-reducer")):
            arguments[place] = f"{self._folder / 'on-node'} {self._folder / 'as-yarn'} {arguments[place]}"
        # An instance's role would give the tasks their keys.
        arguments += [
            word for name in os.environ if name.startswith("AWS_") for word in ("-cmdenv", f"{name}={os.environ[name]}")
        ]
        [streaming] = HADOOP.glob("lib/hadoop-streaming-*.jar")
        command = [HADOOP / "bin/hadoop", "jar", streaming, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert not done.returncode, done.stderr[-3000:]
        output = step.args[step.args.index("-output") + 1].removeprefix("s3://").rstrip("/")
        bucket, key = f"{output}/part-00000".split("/", 1)
        folder = self._mirror / output
        parts = ((folder / name).read() for name in folder.look().names if name.startswith("part-"))
        self._s3.put_object(Bucket=bucket, Key=key, Body=b"".join(parts))
        return "COMPLETED"

    def _read(self, name):
        bucket, key = name.removeprefix("s3://").split("/", 1)
        return self._s3.get_object(Bucket=bucket, Key=key)["Body"].read()

    def _local(self, argument):
        return argument.replace(NODE_FOLDER, str(self._folder / "mnt"))

    def _bootstrap(self, cluster):
        scripts = {
            f"action{i}": self._read(action.script_path).decode() for i, action in enumerate(cluster.bootstrap_actions)
        }
        # YARN gives a task its working folder, and the job's rights in HDFS.
        as_yarn = f'#!/bin/sh\nchown nobody . && HADOOP_USER_NAME=root exec {shlex.join(as_another_user())} "$@"\n'
        link_installed(self._folder / "cupy", "cupy-cuda13x", "cuda-pathfinder")
        (device := self._folder / "bus/pci/devices/0000:00:1e.0").mkdir(parents=True)
        (device / "vendor").write_text("0x10de\n")
        (device / "class").write_text("0x030200\n")
        (self._folder / "var-tmp").mkdir()
        (self._folder / "var-tmp").chmod(0o1777)
        for name, text in (FAKE_COMMANDS | {"as-yarn": as_yarn} | scripts).items():
            (self._folder / name).write_text(text)
            (self._folder / name).chmod(0o755)
        environment = os.environ | {"PATH": f"{self._folder}:{os.environ['PATH']}"}
        for name, action in zip(scripts, cluster.bootstrap_actions, strict=True):
            command = [self._folder / "on-node", self._folder / name, *map(self._local, action.args)]
            subprocess.run(command, env=environment, umask=0o077, check=True)
