"""`load`: a trained network in this process, for arrays."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.checkpoints.run import open_checkpoint
from cnn_mr.commands import Code, StrPath, check_beam, require_images, runner_for
from cnn_mr.commands.arguments import checked
from cnn_mr.datasets.pixels import Target, as_array, converted
from cnn_mr.datasets.readers.arrays import as_samples
from cnn_mr.datasets.source import Images, Samples
from cnn_mr.errors import Error
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.cores import usable_cores
from cnn_mr.mapreduce.nodes import choose_backend
from cnn_mr.training.model import Model, in_stages, with_code
from cnn_mr.training.user_code import read_modules


class Classifier:
    """What `load` returns. Its methods take a batch of images, in any form of array that `prepare` does."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.classes = list(model.facts.inputs.classes)

    def probabilities(self, images: ArrayLike) -> NDArray[np.float32]:
        """A row for each image, in the order of `classes`. For texts it is [class, and then the blank][step]."""
        samples = self._samples(images)
        return np.concatenate(list(self._model.predict(fitted_to(self._model, samples), len(samples.labels))))

    @checked
    def predict(self, images: ArrayLike, *, beam: int = 1) -> list[str]:
        """Each image's likeliest class, or its text. That is read greedily, or with a `beam` of that many prefixes."""
        check_beam(beam, self._model.facts.inputs, "this network")
        samples = self._samples(images)
        return [it[0] for it, _ in self._model.answers(fitted_to(self._model, samples), len(samples.labels), 1, beam)]

    def _samples(self, images: ArrayLike) -> Samples:
        try:
            array = as_array(images)
        except ValueError as error:
            raise Error("the array has images of different shapes.") from error
        if array.dtype.kind in "UO":
            raise Error("these are not arrays of pixels. For files, use cnn_mr.predict(checkpoint, paths).")
        shape = self._model.network.input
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
    loaded = in_stages(open_checkpoint(Configuration(conf_path).storage.locate(checkpoint)), 1)
    require_images(loaded.facts.inputs, checkpoint)
    return Classifier(model_here(with_code(loaded, read_modules(code), checkpoint, with_loss=False), backend, threads))


def model_here(checkpoint: Checkpoint, backend: str = "auto", threads: int | None = None) -> Model:
    with runner_for("inline", Configuration(mrjob_args=["--no-conf"]), threads=threads) as here:
        checkpoint, _ = choose_backend(here, backend, checkpoint)
    cores = max(1, usable_cores() // here.stages)
    return Model(checkpoint, min(cores, threads or Model(checkpoint).useful_threads()))


def fitted_to(model: Model, samples: Samples) -> Iterator[Images]:
    shape = model.network.input
    if shape.maps not in (1, 3) and samples.shape != shape:
        raise Error(f"{samples.origin} has images of {samples.shape}, but the network takes {shape}.")
    return converted(samples, Target.of(shape))
