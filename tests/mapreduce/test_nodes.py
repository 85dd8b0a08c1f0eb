"""A GPU that cannot be used is never passed over in silence."""

import sys

import pytest

import cnn_mr
from cnn_mr.backends.cuda import hardware
from cnn_mr.mapreduce.jobs.probe import warn_of_idle_gpus
from cnn_mr.mapreduce.machine import Node

# This is how CuPy reports a library that it cannot load.
WRAPPED = """
try:
    raise ImportError("libcudart.so.13: cannot open shared object file")
except ImportError as cause:
    raise ImportError(f"\\n{'=' * 64}\\nFailed to import CuPy.\\n{'=' * 64}\\n") from cause
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def machine(cupy, vendor="0x10de", kind="0x030200"):
        (tmp_path / "pci/0000:00:1e.0").mkdir(parents=True)
        (tmp_path / "pci/0000:00:1e.0/vendor").write_text(f"{vendor}\n")
        (tmp_path / "pci/0000:00:1e.0/class").write_text(f"{kind}\n")
        (tmp_path / "cupy.py").write_text(cupy)
        monkeypatch.setattr(hardware, "PCI_DEVICES", tmp_path / "pci")
        monkeypatch.setattr(hardware, "DEVICE_FILES", tmp_path)
        monkeypatch.setattr(hardware, "has_driver", lambda: False)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "cupy", raising=False)

    return machine


@pytest.mark.parametrize(
    ("cupy", "cause"),
    [
        (WRAPPED, "ImportError: libcudart.so.13: cannot open"),
        ("raise PermissionError(13, 'Permission denied', '/mnt/cache')", "Permission denied: '/mnt/cache'"),
        ("raise ValueError('numpy.dtype size changed')", "ValueError: numpy.dtype size changed"),
        ("raise ModuleNotFoundError(name='cupy')", "CuPy is not installed"),
    ],
    ids=["library", "cache", "numpy", "missing"],
)
def test_an_unusable_gpu_is_warned_of_with_the_true_cause(machine, dataset, recipe, tmp_path, caplog, cupy, cause):
    machine(cupy)
    assert cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, iterations=1)["backend"] != "cuda"
    assert cause in cnn_mr.doctor()["nodes"][0]["missing"]["cuda"]
    warnings = [message for message in caplog.messages if "has an NVIDIA GPU that cannot be used" in message]
    assert [cause in warning and "==" not in warning for warning in warnings] == [True, True]


@pytest.mark.parametrize(("vendor", "kind"), [("0x8086", "0x030000"), ("0x10de", "0x040300")])
def test_without_an_nvidia_gpu_cupy_is_not_even_imported(machine, finished_run, tmp_path, caplog, vendor, kind):
    machine(f"open({str(tmp_path / 'imported')!r}, 'w').close()\nraise ImportError", vendor, kind)
    cnn_mr.load(finished_run)
    assert (caplog.messages, (tmp_path / "imported").exists()) == ([], False)


def test_a_gpu_is_warned_of_if_another_node_has_none(caplog):
    with_gpu = Node("a", "3.11", 1, True, {"cuda": "A10G"}, {}, {}, {})
    warn_of_idle_gpus([with_gpu])
    assert not caplog.messages
    warn_of_idle_gpus([with_gpu, Node("b", "3.11", 1, False, {}, {"cuda": "it has no NVIDIA GPU"}, {}, {})])
    [warning] = caplog.messages
    assert warning.startswith("a has an NVIDIA GPU")
    assert warning.endswith("on b, it has no NVIDIA GPU.")
