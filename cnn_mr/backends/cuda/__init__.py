"""The GPU back end: CUDA kernels launched through CuPy, with tensors as [sample][channel][row][column]."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.backend import Backend, Mark, Precision, Replay, Unavailable
from cnn_mr.backends.cuda import device
from cnn_mr.backends.cuda.grids import MAIN, Launch
from cnn_mr.backends.cuda.launches import launches
from cnn_mr.graph.calls import Call
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.tensors import Buffer, Slice, Tensor, Vector


class CudaBackend(Backend):
    """Everything is queued on one stream, and only `read` waits for it. A graph may branch to others within itself."""

    def __init__(self, threads: int = 1, stage: int = 0) -> None:
        self._device = device.current(stage)
        self._arrays: dict[Buffer | Vector, Any] = {}

    @property
    def _stream(self) -> Any:
        return self._device.selected().compute

    def describe(self) -> str:
        return str(self._device.cupy.cuda.runtime.getDeviceProperties(self._device.number)["name"].decode())

    def suited_to(self, precision: Precision, graph: Graph | None = None) -> Self:
        if precision != "float32":
            raise Unavailable("cuda", f"it has no kernels for {precision}")
        return self

    def memory(self) -> int:
        return int(self._device.cupy.cuda.runtime.memGetInfo()[1])

    def devices(self) -> int:
        return int(self._device.cupy.cuda.runtime.getDeviceCount())

    def write(self, vector: Vector | Slice | Tensor, values: NDArray[Any]) -> None:
        array = self._array(vector)
        array[: values.size].set(np.ascontiguousarray(values, array.dtype).ravel(), stream=self._stream)

    def write_tensor(self, tensor: Tensor, values: NDArray[Any]) -> None:
        self.write(tensor, values)

    def read_tensor(self, tensor: Tensor) -> NDArray[Any]:
        return self.read(tensor).reshape(tensor.batch, *tensor.shape)

    def stage(self, vector: Vector, key: Hashable, read: Callable[[], NDArray[np.uint8]]) -> Callable[[], None]:
        deliver = self._device.selected().upload(key, read)
        return lambda: deliver(self._array(vector))

    def read(self, vector: Vector | Slice | Tensor) -> NDArray[Any]:
        return np.asarray(self._array(vector).get(stream=self._stream))

    def bind(self, calls: Sequence[Call], parts: int = 1) -> Replay:
        return self.capture(launches(calls, parts))

    def capture(self, sequence: Iterable[Launch]) -> Replay:
        """One CUDA graph. Nothing may compile, allocate or wait during a capture, so all that is done first."""
        sequence = list(sequence)
        module = self._device.selected().module("\n".join(sorted({launch.definition for launch in sequence})).strip())
        bound = [
            (module.get_function(launch.kernel), (launch.blocks,), (launch.threads,), self._arguments(launch.arguments))
            for launch in sequence
        ]
        # A stream joins the capture by waiting for one that is in it, and all must be waited for before it ends.
        streams, captured = self._device.streams, {MAIN}
        self._stream.begin_capture()
        try:
            for launch, (kernel, grid, block, arguments) in zip(sequence, bound, strict=True):
                for earlier in sorted(captured.intersection(launch.after)):
                    streams[launch.stream].wait_event(streams[earlier].record())
                captured.add(launch.stream)
                with streams[launch.stream]:
                    kernel(grid, block, arguments)
        finally:
            for branch in sorted(captured - {MAIN}):
                self._stream.wait_event(streams[branch].record())
            graph = self._stream.end_capture()

        def replay(times: int) -> None:
            for _ in range(times):
                graph.launch(self._stream)

        return replay

    def for_stage(self, number: int) -> Self:
        return type(self)(stage=number)

    def copy(self, source: Tensor | Vector, to: Self, target: Tensor | Vector) -> None:
        values, place = self._array(source), to._array(target)
        place.data.copy_from_device_async(values.data, values.nbytes, self._stream)

    def mark(self) -> Mark:
        return self._stream.record(self._device.selected().cupy.cuda.Event())  # Its own events keep no time.

    def origin(self) -> Mark:
        return self.mark()  # Two devices' events cannot be compared, so the stages' timelines are only about aligned.

    def wait_for(self, mark: Mark) -> None:
        self._stream.wait_event(mark)

    def seconds(self, start: Mark, end: Mark) -> float:
        end.synchronize()
        return float(self._device.cupy.cuda.get_elapsed_time(start, end) / 1000)

    def _arguments(self, value: object) -> tuple[Any, ...]:
        """CuPy would pass Python's numbers as 64 bits, whatever the kernel declares."""
        match value:
            case Tensor() | Vector() | Slice():
                return (self._array(value),)
            case tuple():
                return tuple(argument for item in value for argument in self._arguments(item))
            case float():
                return (np.float32(value),)
            case int():
                return (np.int32(value),)
        raise TypeError(value)

    def _array(self, memory: Tensor | Vector | Slice) -> Any:
        if isinstance(memory, Slice):
            return self._array(memory.vector)[memory.span]
        if isinstance(memory, Tensor):
            buffer = memory.buffer
            return self._allocated(buffer, buffer.batch * buffer.size, "float32")[: memory.batch * memory.shape.size]
        return self._allocated(memory, memory.size, memory.dtype)

    def _allocated(self, key: Buffer | Vector, size: int, dtype: str) -> Any:
        if key not in self._arrays:
            with self._stream:  # Or the zeros could arrive after the first write.
                self._arrays[key] = self._device.cupy.zeros(size, dtype)
        return self._arrays[key]
