"""The native back end for photographs, with channels in the SIMD lanes, as [sample][row][column][channel]."""

import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.backend import Precision, Replay
from cnn_mr.backends.native import library
from cnn_mr.backends.native.base import LibraryBackend
from cnn_mr.backends.native.channels_last import calls
from cnn_mr.backends.native.channels_last.arithmetic import Arithmetic, usable
from cnn_mr.backends.native.channels_last.layout import Type, is_channels_last, pitch, pitch_of, room
from cnn_mr.backends.native.channels_last.narrowing import in_bfloat16
from cnn_mr.backends.native.channels_last.scheduling import scheduled
from cnn_mr.backends.native.channels_last.sweep import Band, Sweep, band_places, reusable
from cnn_mr.backends.native.channels_last.translation import Translation
from cnn_mr.backends.native.lanes import read_lanes, whole_lanes, write_lanes
from cnn_mr.graph.buffers import assign_buffers
from cnn_mr.graph.calls import Call
from cnn_mr.graph.plan import Plan
from cnn_mr.graph.tensors import Buffer, Slice, Tensor, Vector

FEW_SAMPLES, BATCH_TO_SCORE = 2, 16
# For a picture this large, packing a layer's weights takes little of the time, and keeping them much of the memory.
PIXELS_TO_PACK_AGAIN = 2**20


class _Preparations(Call):
    """Calls that read only weights, and so run only after those have been written."""

    calls: tuple[Call, ...]

    def mapped(self, change: Callable[[Any], Any]) -> Self:
        return type(self)(tuple(call.mapped(change) for call in self.calls))


class ChannelsLastBackend(LibraryBackend):
    def __init__(
        self,
        threads: int = 1,
        instruction_set: str | None = None,
        folder: Path = library.INSTALLED,
        precision: Precision = "float32",
        arithmetic: Arithmetic | None = None,
    ) -> None:
        """Without an `arithmetic`, it takes the processor's fastest for that `precision`."""
        super().__init__(threads, instruction_set, folder)
        self._arithmetic = usable(self._library, precision)[-1] if arithmetic is None else arithmetic
        # The preparations whose results are up to date, by the vectors that they read.
        self._prepared: dict[Vector, set[object]] = {}

    def describe(self) -> str:
        return " with ".join(filter(None, [super().describe(), str(self._arithmetic)]))

    def batch_to_score(self, samples: int, batch: int) -> int:
        """Samples that a batch lacks cost nothing, but then the threads would have too few items."""
        return 1 if samples <= FEW_SAMPLES else min(batch, BATCH_TO_SCORE)

    def for_stage(self, number: int) -> Self:
        return type(self)(self._team.threads, self._instruction_set, self._folder, arithmetic=self._arithmetic)

    def compiled(self, plan: Plan, *stretches: Sequence[Call]) -> list[list[Call]]:
        threads, own = self._team.threads, self._arithmetic
        real, whole = (Arithmetic.FLOAT32, own) if own.precision == "int8" else (own, Arithmetic.PAIRS)
        translated = Translation(stretches, plan.cursor, threads, real, whole).stretches
        if own.precision == "bfloat16":
            translated = in_bfloat16(translated)
        found = scheduled(translated, plan.cursor, threads)
        trains = any(plan.gradient in _vectors(call) for stretch in stretches for call in stretch)
        if not trains and plan.graph.input.area < PIXELS_TO_PACK_AGAIN:
            found = [_with_preparations_apart(stretch) for stretch in found]
        return assign_buffers(found, room, reusable)

    def bind(self, calls: Sequence[Call], parts: int = 1) -> Replay:
        if not calls or not isinstance(first := calls[0], _Preparations):
            return super().bind(calls)
        prepare, replay = super().bind(first.calls), super().bind(calls[1:])
        vectors = {vector for call in first.calls for vector in _vectors(call)}
        token = object()  # A replay refers to the back end, and that cycle would keep the buffers from the next task.

        def prepared_replay(times: int) -> None:
            if not all(token in self._prepared.get(vector, ()) for vector in vectors):
                prepare(1)
                for vector in vectors:
                    self._prepared.setdefault(vector, set()).add(token)
            replay(times)

        return prepared_replay

    def write(self, vector: Vector | Slice, values: NDArray[Any]) -> None:
        self._prepared.pop(vector.vector if isinstance(vector, Slice) else vector, None)
        super().write(vector, values)

    def write_tensor(self, tensor: Tensor, values: NDArray[Any]) -> None:
        if is_channels_last(tensor):
            self._planes(tensor)[...] = values
        else:
            write_lanes(self._array(tensor), tensor, values)

    def read_tensor(self, tensor: Tensor) -> NDArray[Any]:
        return self._planes(tensor).copy("K") if is_channels_last(tensor) else read_lanes(self._array(tensor), tensor)

    def _planes(self, tensor: Tensor) -> NDArray[Any]:
        channels, height, width = tensor.shape
        pixels = self._array(tensor).reshape(tensor.batch, height, width, -1)
        return pixels[..., :channels].transpose(0, 3, 1, 2)

    def _floats(self, memory: Tensor | Buffer) -> int:
        if isinstance(memory, Buffer):
            return memory.batch * memory.size
        return memory.batch * room(memory) if is_channels_last(memory) else super()._floats(memory)

    def _instructions(self, program: Sequence[Call], tables: list[NDArray[Any]]) -> Iterator[tuple[Call, bytes]]:
        for call in program:
            if isinstance(call, Sweep):
                yield call, self._sweep(call, tables)
            elif isinstance(call, calls.Kernel):
                yield call, self._fields(call, self._maps)
            else:
                yield from self._ordinary_instructions([call])

    def _sweep(self, sweep: Sweep, tables: list[NDArray[Any]]) -> bytes:
        tiling, job = sweep.tiling, sweep.tiling.job
        rows, channels = zip(tiling.largest(far=False), tiling.largest(far=True), strict=True)

        def apart(band: Band) -> int:
            return pitch(channels[band.far], band.type)

        places, floats = band_places(sweep, lambda band: whole_lanes(rows[band.far] * band.shape.width * apart(band)))

        def maps(value: Tensor | Band | None) -> tuple[int, ...]:
            if isinstance(value, Band):
                return 0, places[value], job.batch, *value.shape, apart(value), value.type
            return self._maps(value)

        def table(content: bytes, size: int) -> tuple[int, int]:
            tables.append(np.frombuffer(content, np.int64).copy())
            return tables[-1].ctypes.data, size

        steps = b"".join(
            struct.pack("=Qqq", self._address(step), len(fields), swapped) + fields
            for step, swapped in zip(sweep.calls, sweep.swapped, strict=True)
            for fields in [self._fields(step, maps)]
        )
        operands = dict.fromkeys(sweep.operands())
        stored = [(value, far) for value, far in operands if isinstance(value, Tensor) and is_channels_last(value)]
        streamed = self._pack(tuple((self._maps(tensor), far) for tensor, far in stored))
        ends = np.cumsum([0, *map(len, tiling.tasks)], dtype=np.int64)
        contents = (steps, len(steps)), (tiling.items.tobytes(), len(tiling.items)), (ends.tobytes(), len(ends))
        vectors = (table(*content) for content in (*contents, (streamed, len(stored))))
        return self._pack((sweep.cursor, *vectors, job.batch, job.near.height, job.far.height, floats))

    def _fields(self, call: Call, maps: Callable[[Any], tuple[int, ...]]) -> bytes:
        values = vars(call).values()
        return self._pack(tuple(maps(value) if isinstance(value, Tensor | Band | None) else value for value in values))

    def _maps(self, tensor: Tensor | None) -> tuple[int, ...]:
        if not tensor:
            return (0,) * 8
        return self._array(tensor).ctypes.data, 0, tensor.batch, *tensor.shape, pitch_of(tensor), Type.of(tensor.dtype)


def _vectors(call: Call) -> set[Vector]:
    return {value.vector for value in vars(call).values() if isinstance(value, Slice)}


def _with_preparations_apart(stretch: Sequence[Call]) -> list[Call]:
    kinds = calls.PackFilters, calls.FixedCoefficients
    preparations = tuple(call for call in stretch if isinstance(call, kinds))
    others = [call for call in stretch if not isinstance(call, kinds)]
    return [_Preparations(preparations), *others] if preparations else others
