"""How stages hand each other work. Closing a queue wakes whoever waits on it, so a failure cannot leave a hang."""

from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import numpy as np

from cnn_mr.backends.backend import Backend, Mark
from cnn_mr.graph.tensors import Tensor

Item = TypeVar("Item")


class Closed(Exception):
    """Another stage has failed, or the caller has left."""


class Channel(Generic[Item]):
    """From one thread to one other."""

    def __init__(self) -> None:
        self._items: SimpleQueue[Any] = SimpleQueue()
        self._closed = False

    def put(self, item: Item) -> None:
        self._items.put(item)

    def get(self) -> Item:
        item: Item = self._items.get()
        if self._closed:
            raise Closed
        return item

    def close(self) -> None:
        self._closed = True
        self._items.put(None)


class CircularQueue:
    """`capacity` buffers in the receiver's memory, which go round from `_free` to `_filled` and back.

    A GPU is still at work when its thread hands a buffer on, so a mark goes with it for the other side to wait for.
    """

    def __init__(self, sender: Backend, receiver: Backend, name: str, like: Tensor, capacity: int) -> None:
        self._sender, self._receiver = sender, receiver
        self._free, self._filled = (Channel[tuple[Tensor, Mark]]() for _ in range(2))
        for number in range(capacity):
            buffer = Tensor(f"{name} in queue {number}", like.batch, like.shape)
            receiver.write_tensor(buffer, np.zeros((like.batch, *like.shape), np.float32))
            self._free.put((buffer, receiver.mark()))

    def send(self, tensor: Tensor) -> None:
        buffer, emptied = self._free.get()
        self._sender.wait_for(emptied)
        self._sender.copy(tensor, self._receiver, buffer)
        self._filled.put((buffer, self._sender.mark()))

    def receive(self, tensor: Tensor) -> None:
        buffer, filled = self._filled.get()
        self._receiver.wait_for(filled)
        self._receiver.copy(buffer, self._receiver, tensor)
        self._free.put((buffer, self._receiver.mark()))

    def close(self) -> None:
        self._free.close()
        self._filled.close()
