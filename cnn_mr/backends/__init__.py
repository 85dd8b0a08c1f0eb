"""Kernels and buffers, three times over: `cuda`, `native` and `numpy`."""

from cnn_mr.backends.backend import Backend, Precision, Unavailable
from cnn_mr.backends.cuda import CudaBackend
from cnn_mr.backends.native import NativeBackend
from cnn_mr.backends.native.memory import release as release_memory
from cnn_mr.backends.numpy import NumpyBackend

# Fastest first.
BACKENDS: dict[str, type[Backend]] = {"cuda": CudaBackend, "native": NativeBackend, "numpy": NumpyBackend}

__all__ = [
    "BACKENDS",
    "Backend",
    "CudaBackend",
    "NativeBackend",
    "NumpyBackend",
    "Precision",
    "Unavailable",
    "release_memory",
]
