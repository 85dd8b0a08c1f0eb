"""The GPU that this process uses, and what it keeps there from one task to the next."""

import gc
import os
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.backend import Unavailable
from cnn_mr.backends.cuda import hardware, sharing
from cnn_mr.backends.cuda.compiler import Kernels
from cnn_mr.backends.cuda.launch import STREAMS
from cnn_mr.interrupts import uninterrupted

# Those that this process has opened, by CuPy, the stage and the thread that asked.
_devices: dict[tuple[Any, int, int], "Device"] = {}


def import_cupy() -> Any:
    try:
        with uninterrupted():
            import cupy
    except Exception as error:  # It makes folders and loads libraries, so it can fail in any way.
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            reason = "CuPy is not installed. It needs an NVIDIA GPU and the cuda12 or cuda13 extra"
        else:
            reason = f"CuPy does not load, so no GPU can be used ({_first_cause(error)})"
        raise Unavailable("cuda", reason) from error
    return cupy


def _first_cause(error: BaseException) -> str:
    """CuPy wraps it in a page of general advice."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(word for word in str(error).split() if word.strip('='))}"[:400]


def current(stage: int = 0) -> "Device":
    """Each stage of a pipeline takes its own seat at a GPU. It has streams of its own, for each calling thread."""
    if (key := (import_cupy(), stage, threading.get_ident())) not in _devices:
        _devices[key] = Device(*key[:2])
    if (device := _devices[key]).process != os.getpid():
        raise Unavailable("cuda", "this process was forked from one that had used the GPU. Start it with `spawn`")
    return device.selected()


@contextmanager
def reserved(size: int, stages: int) -> Iterator[None]:
    """For a task. It waits until each stage's GPU has `size` bytes that the host's other tasks have not reserved."""
    cupy, shares = None, Counter[str]()
    if size and hardware.has_driver():
        with suppress(Unavailable, RuntimeError):  # The task will say why there is no GPU.
            shares = sharing.shares_for(cupy := import_cupy(), size, stages)
    with sharing.holding(shares):
        yield
        if shares:
            _free_memory(cupy, stages)


def _free_memory(cupy: Any, stages: int) -> None:
    """CuPy would keep a task's memory for this process, which may now be idle for long."""
    gc.collect()  # Cycles hold the buffers.
    for stage in range(stages):
        if (device := _devices.get((cupy, stage, threading.get_ident()))) and device.process == os.getpid():
            device.selected()
            cupy.get_default_memory_pool().free_all_blocks()


class Device:
    def __init__(self, cupy: Any, stage: int) -> None:
        self.cupy, self.process = cupy, os.getpid()
        try:
            self.number = sharing.gpu_of(cupy, stage)
            self.selected()
            self.streams = [cupy.cuda.Stream(non_blocking=True) for _ in STREAMS]
            self.compute, self._copies = self.streams[0], cupy.cuda.Stream(non_blocking=True)
        except RuntimeError as error:
            raise Unavailable("cuda", f"no usable GPU was found ({error})") from error
        properties = cupy.cuda.runtime.getDeviceProperties(self.number)
        self.name, self.capability = str(properties["name"].decode()), (properties["major"], properties["minor"])
        self._downloads: list[tuple[Any, NDArray[Any]]] = []
        self._resident: dict[Hashable, Any] = {}
        self._pinned, self._landing = np.empty(0, np.uint8), cupy.empty(0, "uint8")
        self._consumed = self.compute.record()
        try:
            self.kernels = Kernels(cupy, self.selected)
        except Exception as error:  # A missing NVRTC, an old driver and an unknown GPU all raise different types.
            raise Unavailable("cuda", f"CuPy could not compile the kernels ({error})") from error

    def selected(self) -> "Device":
        """CUDA keeps one choice of GPU for each thread, and a thread may deal with several stages."""
        self.cupy.cuda.Device(self.number).use()
        return self

    def versions(self) -> str:
        driver, compiler = self.cupy.cuda.runtime.driverGetVersion(), self.cupy.cuda.nvrtc.getVersion()
        numbers = *self.capability, driver // 1000, driver % 1000 // 10, *compiler, self.cupy.__version__
        return "compute capability {}.{}, a driver for CUDA {}.{}, NVRTC {}.{}, CuPy {}".format(*numbers)

    def download(self, array: Any) -> Callable[[], NDArray[Any]]:
        """Queue a copy to the host. The result waits for that alone, and not for the work that has followed it."""
        pinned = np.frombuffer(self.cupy.cuda.alloc_pinned_memory(array.nbytes), array.dtype, array.size)
        array.get(stream=self.compute, out=pinned, blocking=False)
        arrived = self.compute.record()
        # If its result is never asked for, the pinned memory must still be nobody else's until the copy has ended.
        self._downloads = [*(download for download in self._downloads if not download[0].done), (arrived, pinned)]

        def collect() -> NDArray[Any]:
            arrived.synchronize()
            return pinned.copy()

        return collect

    def upload(self, key: Hashable, read: Callable[[], NDArray[np.uint8]]) -> Callable[[Any], None]:
        """Start bringing a block of images over, beside the computing. The result copies it into an array, in turn.

        Blocks stay on the device while three quarters of it are free. The others pass through one landing buffer.
        """
        block = self._resident.get(key)
        if block is None:
            images = read().ravel()
            self._copies.synchronize()  # The last upload may still be reading the pinned buffer.
            if images.size > self._pinned.size:
                self._pinned = np.frombuffer(self.cupy.cuda.alloc_pinned_memory(images.size), np.uint8, images.size)
            self._pinned[: images.size] = images
            with self._copies:
                self._copies.wait_event(self._consumed)
                if key is not None and self._has_room_for(images.size):
                    block = self._resident[key] = self.cupy.empty(images.size, "uint8")
                else:
                    if images.size > self._landing.size:
                        self._landing = self.cupy.empty(images.size, "uint8")
                    block = self._landing[: images.size]
                block.set(self._pinned[: images.size], stream=self._copies)
        arrived = self._copies.record()

        def deliver(to: Any) -> None:
            self.compute.wait_event(arrived)
            to.data.copy_from_device_async(block.data, block.size, self.compute)
            self._consumed = self.compute.record()

        return deliver

    def _has_room_for(self, size: int) -> bool:
        free, total = self.cupy.cuda.runtime.memGetInfo()
        return bool(free - size > total * 3 // 4)
