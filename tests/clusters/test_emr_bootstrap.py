"""The bootstrap action, with stand-ins for all that it downloads with."""

import os
import subprocess
import tarfile
from collections import Counter

import pytest

from cnn_mr.mapreduce.runners.emr import BOOTSTRAP

# Each command fails the first $FAILURES times that it is given.
FLAKY = 'echo "$0 $*" >>"$CALLS"; [ "$(grep -cxF -- "$0 $*" "$CALLS")" -gt "$FAILURES" ]'
FAKE_COMMANDS = {
    "sudo": 'exec "$@"',
    "dnf": FLAKY,
    "python3.11": f'{FLAKY} && {{ [ "$1" = -m ] || cp "$1" "$CNN_MR_NODE_DIR/built"; }}',
    "aws": f'{FLAKY} || {{ head -c 60 "$3"; exit 1; }}; cat "$3"',
    "sleep": "",
}


@pytest.fixture
def bootstrap(tmp_path):
    def run(failures):
        for name, text in FAKE_COMMANDS.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "launch.py").write_text("whole")
        with tarfile.open(tmp_path / "bundle", "w:gz") as bundle:
            bundle.add(tmp_path / "launch.py", "launch.py")
        (tmp_path / "vendor").write_text("0x10de\n")
        script = BOOTSTRAP.read_text().replace("/sys/bus/pci/devices/*", str(tmp_path))
        variables = {"PATH": f"{tmp_path}:{os.defpath}", "CALLS": tmp_path / "calls", "FAILURES": str(failures)}
        arguments = [tmp_path / "bundle", tmp_path / "node", "python3.11"]
        done = subprocess.run(["bash", "-c", script, "bootstrap", *arguments], env=variables, capture_output=True)
        return done.returncode, list(Counter((tmp_path / "calls").read_text().splitlines()).values())

    return run


def test_every_download_is_tried_again(bootstrap, tmp_path):
    # The compiler, Python, CuPy, the bundle, and the libraries that the launcher installs.
    assert bootstrap(failures=4) == (0, [5] * 5)
    assert {path.name: path.read_text() for path in (tmp_path / "node").iterdir()} == {"built": "whole"}


def test_a_download_that_keeps_failing_ends_the_action(bootstrap):
    assert bootstrap(failures=99) == (1, [5])
