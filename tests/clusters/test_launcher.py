"""What a node does with the bundle, without a cluster around it."""

import os
import subprocess
import sys
from functools import cache

import imagecodecs
import numpy as np
import PIL
import pytest
import tifffile

from cnn_mr.datasets import tiffs
from cnn_mr.mapreduce.jobs import probe
from cnn_mr.mapreduce.jobs.base import Context
from cnn_mr.mapreduce.machine import Node
from cnn_mr.mapreduce.node import bundle

WIRE = probe.ProbeJob.wire_for(None)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """Packing and unpacking take seconds, so tests share the bundles that are alike."""

    @cache
    def folder_for(python, packed, _platform):
        folder = tmp_path_factory.mktemp("bundle")
        bundle.pack(archive := folder.with_suffix(".tar.gz"), python and [python], packed)
        subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
        return folder

    return folder_for


@pytest.fixture
def launch(unpacked, tmp_path):
    def run(python, packed=False, attempt=3, script=probe.__file__, **environment):
        if not (tmp_path / "cnn-mr").exists():
            (tmp_path / "cnn-mr").symlink_to(unpacked(python, packed, sys.platform))
        environment |= {"CNN_MR_NODE_DIR": str(tmp_path), "mapreduce_task_attempt_id": f"attempt_1_1_m_0_{attempt}"}
        (tmp_path / "given").write_bytes(b"{}\n" + WIRE.write("", (Context(), probe.Probe("auto"))))
        command = ["sh", "cnn-mr/launch.sh", script, "--mapper", "--given=given"]
        return subprocess.run(
            command, input="0\tnull\n", cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )

    return run


def reported(done):
    assert done.returncode == 0
    return WIRE.read(done.stdout.encode())


def test_a_node_without_python_says_so(launch):
    assert "no Python (tried no-such-python)" in reported(launch("no-such-python"))[1]


@pytest.mark.slow
def test_the_bundle_has_the_codecs_for_every_picture_that_can_be_read(launch, bare_python, tmp_path):
    launch("no-such-python")
    values = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    for compression in tiffs.COMPRESSIONS:
        options = {"compression": compression, "photometric": "minisblack", "planarconfig": "separate"}
        tifffile.imwrite(tmp_path / f"picture-{compression.name}", values.T, **options)
    tifffile.imwrite(tmp_path / "picture-floats", values[..., 0] / 255, compression="lzw", predictor=True)
    (tmp_path / "picture-png").write_bytes(imagecodecs.png_encode(values * np.uint16(257)))
    script = (
        "import pathlib; from cnn_mr.datasets.pixels import Target, decode\n"
        "for path in pathlib.Path().glob('picture-*'): print(type(decode(path, Target())).__name__)"
    )
    done = subprocess.run(
        [bare_python, "-c", script], cwd=tmp_path, env={"PYTHONPATH": "cnn-mr/site"}, capture_output=True
    )
    assert done.stdout.split() == [b"ndarray"] * (len(tiffs.COMPRESSIONS) + 2), done.stderr
    assert sum(path.stat().st_size for path in tmp_path.glob("cnn-mr/site/imagecodecs*/*")) < 16e6


def test_a_mac_and_a_node_without_pip_get_one_message(launch, bare_python, monkeypatch):
    with monkeypatch.context() as on_a_mac:
        on_a_mac.setattr(sys, "platform", "darwin")
        key, message = reported(launch(bare_python))
    assert key == "error"
    assert all(part in message for part in ("on darwin", "No module named pip", "--environment"))


def test_a_node_that_installs_its_own_libraries_asks_for_the_drivers_pillow(launch, bare_python, monkeypatch, tmp_path):
    (tmp_path / "pip.py").write_text("import sys; sys.exit(' '.join(sys.argv))")
    with monkeypatch.context() as on_a_mac:
        on_a_mac.setattr(sys, "platform", "darwin")
        _, message = reported(launch(bare_python))
    assert f"pillow=={PIL.__version__}" in message


@pytest.mark.parametrize("has_cnn_mr", [True, False])
def test_a_packed_environment_must_hold_the_same_cnn_mr(launch, bare_python, tmp_path, has_cnn_mr):
    (tmp_path / "environment").symlink_to(sys.prefix if has_cnn_mr else os.path.dirname(os.path.dirname(bare_python)))
    _, value = reported(launch(None, packed=True))
    assert isinstance(value, Node) if has_cnn_mr else "does not hold the same cnn-mr" in value


def test_a_probe_reports_an_unfit_node_on_its_first_attempt(launch, bare_python, tmp_path):
    (tmp_path / "broken.py").write_text("1 / 0")
    assert reported(launch(bare_python, attempt=0, script="broken.py", cnn_mr_report_at_once="true"))[0] == "error"


def test_a_slow_task_reports_status_and_its_error_is_retried_before_it_is_emitted(launch, bare_python, tmp_path):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(0.5)\n1 / 0")
    first = launch(bare_python, attempt=0, script="slow.py", mapreduce_task_timeout="200")
    assert (first.returncode, first.stdout) == (1, "")
    assert "reporter:status:" in first.stderr
    assert reported(launch(bare_python, script="slow.py")) == (
        "error",
        "a task failed with ZeroDivisionError: division by zero",
    )


def test_a_task_maps_no_memory_for_each_of_the_nodes_cores(launch, bare_python, tmp_path):
    (tmp_path / "threads.py").write_text("import os, numpy\nraise Exception(len(os.listdir('/proc/self/task')))")
    # The task's own thread, and the one that reports its status.
    assert reported(launch(bare_python, script="threads.py", OPENBLAS_NUM_THREADS="64"))[1].endswith("Exception: 2")
