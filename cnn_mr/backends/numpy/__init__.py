"""The reference back end: plain NumPy, with tensors as [sample][channel][row][column]."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.backend import Backend, Precision, Replay
from cnn_mr.backends.blas import one_thread
from cnn_mr.backends.numpy.bfloat16 import ROUNDING
from cnn_mr.backends.numpy.kernels import kernel_called
from cnn_mr.graph.calls import Call, unfused
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.tensors import Buffer, Slice, Tensor, Vector


class NumpyBackend(Backend):
    def __init__(self, threads: int = 1, real: str = "float32", precision: Precision = "float32") -> None:
        """`real="float64"` makes it an oracle for gradient checks."""
        self._real, self._precision = real, precision
        self._arrays: dict[Buffer | Vector, NDArray[Any]] = {}

    def describe(self) -> str:
        return f"NumPy {np.__version__}"

    def suited_to(self, precision: Precision, graph: Graph | None = None) -> Self:
        return type(self)(real=self._real, precision=precision)

    def write(self, vector: Vector | Slice, values: NDArray[Any]) -> None:
        self._array(vector)[: values.size] = values.ravel()

    def read(self, vector: Vector | Slice) -> NDArray[Any]:
        return self._array(vector).copy()

    def write_tensor(self, tensor: Tensor, values: NDArray[Any]) -> None:
        self._array(tensor)[...] = values

    def read_tensor(self, tensor: Tensor) -> NDArray[Any]:
        return self._array(tensor).copy()

    def bind(self, calls: Sequence[Call], parts: int = 1) -> Replay:
        bound = [
            partial(self._kernel(call), **{name: self._argument(value) for name, value in vars(call).items()})
            for call in unfused(calls)
        ]

        def replay(times: int) -> None:
            with one_thread, np.errstate(all="ignore"):  # The driver reports overflow.
                for kernel in bound * times:
                    kernel()

        return replay

    def for_stage(self, number: int) -> Self:
        return type(self)(real=self._real, precision=self._precision)

    def copy(self, source: Tensor | Vector, to: Self, target: Tensor | Vector) -> None:
        to._array(target)[...] = self._array(source)

    def _kernel(self, call: Call) -> Callable[..., None]:
        name = call.kernel_name()
        return (self._precision == "bfloat16" and ROUNDING.get(name)) or kernel_called(name)

    def _argument(self, value: object) -> object:
        return self._array(value) if isinstance(value, Tensor | Vector | Slice) else value

    def _array(self, memory: Tensor | Vector | Slice) -> NDArray[Any]:
        if isinstance(memory, Slice):
            return self._array(memory.vector)[memory.span]
        if isinstance(memory, Tensor):
            if (buffer := memory.buffer) not in self._arrays:
                self._arrays[buffer] = np.zeros(buffer.batch * buffer.size, self._real)
            return self._arrays[buffer][: memory.batch * memory.shape.size].reshape(memory.batch, *memory.shape)
        if memory not in self._arrays:
            self._arrays[memory] = np.zeros(memory.size, self._real if memory.dtype == "float32" else memory.dtype)
        return self._arrays[memory]
