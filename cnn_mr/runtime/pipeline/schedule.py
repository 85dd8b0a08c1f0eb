"""The order in which a stage takes micro-batches forward and backward. It never depends on timing."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, Protocol, TypeVar

Direction = Literal["forward", "backward"]


class _MicroBatch(Protocol):
    @property
    def ends_batch(self) -> bool: ...


Item = TypeVar("Item", bound=_MicroBatch)


class Schedule(NamedTuple):
    """If it `drains`, a batch is finished before the next is begun. If it `alternates`, so do the directions."""

    drains: bool
    alternates: bool = True

    def depth(self, stage: int, stages: int, micro_batches: int) -> int:
        """How many micro-batches a stage holds between their forward and backward passes."""
        depth = stages - stage if self.alternates else micro_batches
        return min(depth, micro_batches) if self.drains else depth

    def order(self, items: Iterable[Item], depth: int) -> Iterator[tuple[Direction, Item]]:
        held: deque[Item] = deque()
        for item in items:
            yield "forward", item
            held.append(item)
            while len(held) >= (1 if self.drains and item.ends_batch else depth):
                yield "backward", held.popleft()
        for item in held:
            yield "backward", item


CONTINUOUS = Schedule(drains=False)
INTERMITTENT = Schedule(drains=True)
