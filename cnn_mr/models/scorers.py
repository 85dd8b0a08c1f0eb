"""Executors that are kept from one forward pass to the next, with their plans, buffers and weights."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from cnn_mr.datasets.source import Images
from cnn_mr.models import inference
from cnn_mr.models.model import AnyModel
from cnn_mr.runtime.executor import Executor
from cnn_mr.tasks.task import Scores


class Scorers:
    """One for each size of batch, and for each thread that asks at the same time. A copy begins with none."""

    def __init__(self, model: AnyModel) -> None:
        self._model, self._batch_for = model, lru_cache(model.batch_to_score)
        # By the process too, since a forked one lacks their threads.
        self._idle: dict[tuple[int, ...], list[Executor]] = defaultdict(list)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model,)

    def outputs(self, images: Iterable[Images], samples: int) -> Iterator[Scores]:
        batch = self._batch_for(samples)
        # A GPU's executor works on the streams of the thread that made it.
        thread = threading.get_ident() if self._model.metadata.backend == "cuda" else 0
        idle = self._idle[os.getpid(), thread, batch]
        try:
            executor = idle.pop()
        except IndexError:
            executor = self._model.executor(sys.maxsize if batch == self._batch_for(sys.maxsize) else batch, batch)
        yield from inference.outputs(self._model, images, executor)
        idle.append(executor)
