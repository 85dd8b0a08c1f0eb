"""`load`: a trained network in this process, for arrays."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cnn_mr.commands import Code, StrPath, check_beam, open_model, require_images, runner_for
from cnn_mr.commands.arguments import checked
from cnn_mr.datasets.pixels import Target, as_array, converted
from cnn_mr.datasets.readers.arrays import as_samples
from cnn_mr.datasets.source import Images, Samples
from cnn_mr.errors import Error
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.cores import usable_cores
from cnn_mr.mapreduce.nodes import choose_backend
from cnn_mr.models import inference
from cnn_mr.models.model import AnyModel
from cnn_mr.models.resources import useful_threads
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.training.recipe import TrainingModel


class Classifier:
    """What `load` returns. Its methods take a batch of images, in any form of array that `prepare` does."""

    def __init__(self, model: AnyModel) -> None:
        self._model = model
        self.classes = list(model.metadata.inputs.classes)

    def probabilities(self, images: ArrayLike) -> NDArray[np.float32]:
        """A row for each image, in the order of `classes`. For texts it is [class, and then the blank][step]."""
        samples = self._samples(images)
        return np.concatenate(
            list(inference.probabilities(self._model, fitted_to(self._model, samples), len(samples.labels)))
        )

    @checked
    def predict(self, images: ArrayLike, *, beam: int = 1) -> list[str]:
        """Each image's likeliest class, or its text. That is read greedily, or with a `beam` of that many prefixes."""
        check_beam(beam, self._model.task, "this network")
        samples = self._samples(images)
        answers = inference.answers(self._model, fitted_to(self._model, samples), len(samples.labels), 1, beam)
        return [labels[0] for labels, _ in answers]

    def _samples(self, images: ArrayLike) -> Samples:
        try:
            array = as_array(images)
        except ValueError as error:
            raise Error("the array has images of different shapes.") from error
        if array.dtype.kind in "UO":
            raise Error("these are not arrays of pixels. For files, use cnn_mr.predict(checkpoint, paths).")
        shape = self._model.graph.input
        flat = array.ndim == 2 and array.shape[1] != shape.size
        if flat or (array.ndim == 3 and (array.shape[2] <= 4 < shape.width or array.shape == shape != (1, *shape[1:]))):
            raise Error(f"the array of shape {array.shape} looks like one image.\nPass a batch, such as [image].")
        return as_samples(array, None, "the array")


@checked
def load(
    checkpoint: StrPath,
    *,
    code: Code = (),
    backend: str = "auto",
    threads: int | None = None,
    conf_path: StrPath | None = None,
) -> Classifier:
    """Open a checkpoint, or a run's latest, to classify arrays."""
    model = open_model(Configuration(conf_path).storage.locate(checkpoint)).for_inference()
    require_images(model.task, checkpoint)
    return Classifier(model_here(model.with_code(read_modules(code), checkpoint, with_loss=False), backend, threads))


def model_here(model: TrainingModel, backend: str = "auto", threads: int | None = None) -> TrainingModel:
    """Set to compute in this process."""
    with runner_for("inline", Configuration(mrjob_args=["--no-conf"]), threads=threads) as here:
        model, _ = choose_backend(here, backend, model)
    return replace(model, threads=min(max(1, usable_cores() // model.stages), threads or useful_threads(model)))


def fitted_to(model: AnyModel, samples: Samples) -> Iterator[Images]:
    shape = model.graph.input
    if shape.channels not in (1, 3) and samples.shape != shape:
        raise Error(f"{samples.origin} has images of {samples.shape}, but the network takes {shape}.")
    return converted(samples, Target.of(shape))
