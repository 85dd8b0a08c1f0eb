"""What the two native layouts share: the library, the threads, the memory, and how calls become a program."""

import ctypes
import struct
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from cnn_mr.backends.backend import Backend, Replay
from cnn_mr.backends.native import library
from cnn_mr.backends.native.fusion import with_relus
from cnn_mr.backends.native.lanes import whole_lanes
from cnn_mr.backends.native.memory import CACHE_LINE, aligned_zeros, lent_to
from cnn_mr.backends.native.team import Stretch, Team
from cnn_mr.graph.calls import Call
from cnn_mr.graph.tensors import Buffer, Slice, Tensor, Vector


class LibraryBackend(Backend):
    def __init__(self, threads: int = 1, instruction_set: str | None = None, folder: Path = library.INSTALLED) -> None:
        self._team, self._folder = Team(threads), folder
        self._instruction_set = instruction_set or library.usable_instruction_sets(folder)[0]
        self._library = library.load(folder, self._instruction_set)
        self._arrays: dict[Buffer | Vector, NDArray[Any]] = {}

    def describe(self) -> str:
        return self._instruction_set

    def write(self, vector: Vector | Slice, values: NDArray[Any]) -> None:
        self._array(vector)[: values.size] = values.ravel()

    def read(self, vector: Vector | Slice) -> NDArray[Any]:
        return self._array(vector)[: vector.size].copy()

    def bind(self, calls: Sequence[Call], parts: int = 1) -> Replay:
        # The program is each call's kernel address and size, then its struct: see kernels/library.cpp.
        self._borrow(calls)
        tables: list[NDArray[Any]] = []
        instructions = self._instructions(calls, tables)
        encoded = [struct.pack("=Qq", self._address(call), len(fields)) + fields for call, fields in instructions]
        program, sizes = ctypes.create_string_buffer(b"".join(encoded)), (ctypes.c_int64(1), ctypes.c_int64(1))
        well_formed = self._library.measure(program, len(encoded), *map(ctypes.byref, sizes))
        assert well_formed, "a call's fields do not match its struct"
        barrier, shared = aligned_zeros(2 * CACHE_LINE, "uint8"), aligned_zeros(sizes[0].value, "uint8")
        private = [aligned_zeros(sizes[1].value, "uint8") for _ in range(self._team.threads)]
        memory = [[array.ctypes.data_as(ctypes.c_void_p) for array in (barrier, shared, mine)] for mine in private]

        def work(stretch: Stretch, thread: int, kept_alive: object = tables) -> None:
            self._library.replay(program, len(encoded), *memory[thread], ctypes.byref(stretch), thread)

        return self._team.replay_of(work, len(encoded))

    def copy(self, source: Tensor | Vector, to: Self, target: Tensor | Vector) -> None:
        to._array(target)[...] = self._array(source)

    def _borrow(self, calls: Sequence[Call]) -> None:
        """The shared buffers, which are written before they are read."""
        shared = (tensor.shared for call in calls for tensor in call.tensors())
        missing = [buffer for buffer in dict.fromkeys(shared) if buffer and buffer not in self._arrays]
        arrays = lent_to(self, [self._floats(buffer) for buffer in missing])
        self._arrays.update(zip(missing, arrays, strict=True))

    @abstractmethod
    def _instructions(self, program: Sequence[Call], tables: list[NDArray[Any]]) -> Iterator[tuple[Call, bytes]]:
        """Each kernel's call and struct. Arrays that only the structs point to are added to `tables`."""

    def _floats(self, memory: Tensor | Buffer) -> int:
        return whole_lanes(memory.batch) * (memory.shape if isinstance(memory, Tensor) else memory).size

    def _ordinary_instructions(self, program: Sequence[Call]) -> Iterator[tuple[Call, bytes]]:
        """For the kernels that have samples in the lanes."""
        return ((call, self._pack((*vars(call).values(), *more))) for call, more in with_relus(program))

    def _address(self, call: Call) -> int | None:
        return ctypes.cast(getattr(self._library, f"run_{type(call).__name__}"), ctypes.c_void_p).value

    def _pack(self, value: object) -> bytes:
        """Every field takes 8 bytes, so the C structs have no padding."""
        match value:
            case Tensor():
                return self._pack((self._array(value).ctypes.data, value.batch, *value.shape))
            case Vector() | Slice():
                return self._pack((self._array(value).ctypes.data, value.size))
            case tuple():
                return b"".join(map(self._pack, value))
            case _:
                return struct.pack("=d" if isinstance(value, float) else "=q", value)

    def _array(self, memory: Tensor | Vector | Slice) -> NDArray[Any]:
        if isinstance(memory, Slice):
            return self._array(memory.vector)[memory.start :]
        if isinstance(memory, Tensor):
            if (buffer := memory.buffer) not in self._arrays:
                self._arrays[buffer] = aligned_zeros(max(self._floats(buffer), self._floats(memory)), "float32")
            return self._arrays[buffer][: self._floats(memory)]
        if memory not in self._arrays:
            self._arrays[memory] = aligned_zeros(whole_lanes(memory.size), memory.dtype)
        return self._arrays[memory]
