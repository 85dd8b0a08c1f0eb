"""Kernels and buffers, three times over: `cuda`, `native` and `numpy`."""

from cnn_mr.backends.backend import Backend, Precision, Unavailable
from cnn_mr.backends.cuda import CudaBackend
from cnn_mr.backends.native import NativeBackend
from cnn_mr.backends.native.choice import native_for
from cnn_mr.backends.native.memory import release as release_memory
from cnn_mr.backends.numpy import NumpyBackend
from cnn_mr.graph.graph import Graph

# Fastest first.
BACKENDS: dict[str, type[Backend]] = {"cuda": CudaBackend, "native": NativeBackend, "numpy": NumpyBackend}


def backend_named(name: str, threads: int = 1, precision: Precision = "float32", graph: Graph | None = None) -> Backend:
    """In the layout that suits the `graph`. May raise `Unavailable`."""
    if name == "native":
        return native_for(graph, threads, precision)
    if name == "numpy":
        return NumpyBackend(threads, precision=precision)
    if precision != "float32":
        raise Unavailable(name, f"it has no kernels for {precision}")
    return BACKENDS[name](threads)


__all__ = ["BACKENDS", "Backend", "Precision", "Unavailable", "backend_named", "release_memory"]
