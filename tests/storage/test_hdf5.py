import signal
import subprocess
import sys

import pytest

from cnn_mr.storage import hdf5


def test_ctrl_c_takes_effect_at_the_next_check(tmp_path):
    passed = []

    def write():
        with hdf5.new_file(tmp_path / "a.h5") as (_, check):
            signal.raise_signal(signal.SIGINT)
            passed.append("the signal")
            check()
            passed.append("the check")

    with pytest.raises(KeyboardInterrupt):
        write()
    assert passed == ["the signal"]


SIGNALLED = """
import pathlib, signal, sys
from cnn_mr.storage import hdf5

signal.signal(signal.SIGHUP, signal.SIG_IGN)
with hdf5.new_file(pathlib.Path(sys.argv[1])) as (_, check):
    for name in sys.argv[2:]:
        signal.raise_signal(signal.Signals[name])
    print("the signal", flush=True)
    check()
    print("the check", flush=True)
"""


@pytest.mark.parametrize("names", [["SIGTERM"], ["SIGHUP", "SIGTERM"]], ids=["alone", "after an ignored hang-up"])
def test_sigterm_ends_a_program_without_a_handler_at_the_next_check(tmp_path, names):
    ended = subprocess.run(
        [sys.executable, "-c", SIGNALLED, tmp_path / "a.h5", *names], capture_output=True, text=True, check=False
    )
    assert (ended.returncode, ended.stdout) == (-signal.SIGTERM, "the signal\n")
