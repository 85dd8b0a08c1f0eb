"""Samples text from a language model, a character at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from cnn_mr.datasets import stream
from cnn_mr.datasets.augmentation import unaugmented
from cnn_mr.models.inference import batched, finite
from cnn_mr.models.model import AnyModel
from cnn_mr.randomness import Draws, Purpose


def continuation(model: AnyModel, prompt: Sequence[int], length: int, temperature: float, seed: int) -> Iterator[int]:
    """Each character follows from as many before it as a window has. At a `temperature` of 0 it is the likeliest."""
    text, window, draws = list(prompt), model.graph.output.width, Draws(seed, Purpose.GENERATION)
    executor = model.executor(1, batch=1)
    for _ in range(length):
        context, labels = text[-(window - 1) :], np.zeros((1, window), np.int32)
        labels[0, : len(context)] = context
        block = stream.Block(None, lambda: np.zeros(0, np.uint8), np.arange(1), labels, unaugmented(1))
        [(_, scores, _)] = executor.score(model.values, batched(model, [block]), labelled=False)
        # Adding Gumbel noise and taking the largest draws from the softmax.
        noise = -np.log(-np.log((1 - draws.uniform(1, model.task.outputs)) / 2 * (1 - 2**-53)))
        text.append(int((finite(scores[0, :, len(context)]) + temperature * noise).argmax()))
        yield text[-1]
