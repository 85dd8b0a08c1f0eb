"""Assigns buffers by lifetime: once a tensor's last reader has run, another may take its memory."""

from bisect import bisect_left, insort_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from cnn_mr.graph.calls import Call, unfused
from cnn_mr.graph.tensors import Buffer, Tensor


def as_declared(call: Call, group: Call) -> list[Tensor]:
    return [getattr(call, field) for field in call.may_overwrite]


def assign_buffers(
    stretches: Sequence[Sequence[Call]],
    room: Callable[[Tensor], int] = lambda tensor: tensor.shape.size,
    reusable: Callable[[Call, Call], Iterable[Tensor]] = as_declared,
) -> list[list[Call]]:
    """Stretches of calls that run one after another, with their tensors in shared buffers.

    A tensor that is read before it is written keeps its own. `room` gives the values that one sample of a tensor takes.
    `reusable` gives the inputs whose buffer a call's output may take, within the group that the call is part of.
    """
    calls = [call for stretch in stretches for call in stretch]
    plain = unfused(calls)
    last_use = {tensor.name: number for number, call in enumerate(plain) for tensor in call.tensors()}
    pool, private, number = _FreeList(), set[str](), 0
    held: dict[str, int] = {}  # The buffer of each tensor that is alive.
    places: dict[str, int] = {}
    for group in calls:
        for call in group.parts():
            inputs = (tensor.name for tensor in reusable(call, group))
            dying = next((name for name in inputs if name in held and last_use[name] == number), None)
            for output in call.outputs():
                if output.name not in places and output.name not in private:
                    held[output.name] = places[output.name] = held.pop(dying) if dying else pool.take(room(output))
            private.update(tensor.name for tensor in call.tensors() if tensor.name not in places)
            number += 1
        for tensor in group.tensors():
            if tensor.name in held and last_use[tensor.name] < number:
                pool.give_back(held.pop(tensor.name))

    def placed(value: Any) -> Any:
        if not isinstance(value, Tensor) or value.name not in places:
            return value
        place = places[value.name]
        return replace(value, shared=Buffer(f"shared {place}", value.batch, pool.sizes[place]))

    return [[call.mapped(placed) for call in stretch] for stretch in stretches]


def buffers_of(calls: Iterable[Call]) -> set[Buffer]:
    return {tensor.buffer for call in calls for tensor in call.tensors()}


class _FreeList:
    def __init__(self) -> None:
        self.sizes: list[int] = []
        self._free: list[int] = []  # By size, and the latest of equals first.

    def take(self, size: int) -> int:
        """The smallest buffer that fits, or else the largest, which grows. Of equals, the latest is in the cache."""
        if not self._free:
            self.sizes.append(size)
            return len(self.sizes) - 1
        wanted = min(size, self.sizes[self._free[-1]])
        place = self._free.pop(bisect_left(self._free, wanted, key=self.sizes.__getitem__))
        self.sizes[place] = max(self.sizes[place], size)
        return place

    def give_back(self, place: int) -> None:
        insort_left(self._free, place, key=self.sizes.__getitem__)
