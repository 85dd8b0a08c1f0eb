"""One kernel's launch, and the streams that launches go on."""

import hashlib
import math
from typing import NamedTuple

from cnn_mr.backends.cuda.terms import Memory, Term
from cnn_mr.graph.tensors import Vector

WARP = 32
THREADS = 256
MAX_OPERANDS = 24
# The other two work beside the main one.
STREAMS = MAIN, AHEAD, BEHIND = range(3)


class Part(NamedTuple):
    """The `samples` of a `batch` that some launches take, after the first `skip`."""

    batch: int
    skip: int
    samples: int
    stream: int = MAIN

    def scratch(self, size: int) -> Vector:
        """For the next launch on the same stream. Few different sizes mean few vectors."""
        return Vector(f"partial sums {self.stream}", 1 << (size - 1).bit_length())


class Sharing(NamedTuple):
    """The last fields of `Operands`, in kernels/operands.cuh."""

    channels: int = 0
    area: int = 0
    items: int = 0
    lanes: int = 0
    splits: int = 1


class Operands(NamedTuple):
    memory: tuple[Memory, ...]
    numbers: tuple[float, ...]
    sizes: tuple[int, ...]


class Launch(NamedTuple):
    """`definition` is the line that makes a specialised kernel."""

    kernel: str
    blocks: int
    threads: int
    arguments: tuple[object, ...]
    definition: str = ""
    stream: int = MAIN
    shared_bytes: int = 0


class Wait(NamedTuple):
    """A `stream` goes on only when the launches that are so far on the `other` have ended."""

    stream: int
    other: int


def specialised(kernel: Term, part: Part, blocks: int, sharing: Sharing, threads: int = THREADS) -> Launch:
    memory, numbers = dict[Memory, int](), dict[float, int]()
    spelled = kernel.spelled(part.samples, memory, numbers)
    # A profiler shows the name.
    first = kernel.parameters[0]
    title = f"{kernel.name}_{first.name}" if isinstance(first, Term) else kernel.name
    name = f"{title}_{hashlib.sha256(spelled.encode()).hexdigest()[:12]}"
    operands = Operands(tuple(memory), tuple(numbers), (*part[:3], *sharing))
    return Launch(name, blocks, threads, (operands,), f"SPECIALISE({name}, {threads}, {spelled})", part.stream)


def by_item(kernel: str, blocks: int, items: int, *arguments: object) -> Launch:
    """One thread for each of a block's `items`, in whole warps. Past THREADS, a thread takes several."""
    return Launch(kernel, blocks, min(THREADS, math.ceil(items / WARP) * WARP), arguments)


def by_value(kernel: str, size: int, *arguments: object) -> Launch:
    """One thread for each of `size` values, which is its last argument."""
    return Launch(kernel, math.ceil(size / THREADS), THREADS, (*arguments, size))
