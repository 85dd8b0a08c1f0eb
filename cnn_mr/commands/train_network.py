"""The network that `train` starts from: the one that the user names, or else the default for the data."""

import logging
from dataclasses import replace

from cnn_mr.checkpoints.run import Run
from cnn_mr.checkpoints.seen import with_seen
from cnn_mr.commands.band_trial import suited_to_bands
from cnn_mr.commands.conventions import Sample, settled
from cnn_mr.commands.opening import open_model, open_to_use
from cnn_mr.commands.train_options import TrainOptions
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.tasks import task_class
from cnn_mr.training.defaults import default_network
from cnn_mr.training.expectations import as_in_run, as_told, with_recipes_own
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.recipe_file import BUILT_IN
from cnn_mr.training.request import Request

log = logging.getLogger(__name__)


def to_fine_tune(options: TrainOptions, run: Run) -> Pretrained | None:
    """A run has its weights, so it resumes without the hub, or the file, that they came from."""
    if not (init := options.init):
        if options.preprocessing:
            raise Error(
                "--preprocessing is for the ONNX file that --init names.\nOtherwise use --set preprocessing.KEY=VALUE."
            )
        return None
    place, begun = options.locate(init), run.latest().metadata if run.iterations else None
    if begun and begun.origin and begun.origin.name == str(place) and place.look().kind == "missing":
        return None
    model = as_in_run(as_told(open_model(place), options.preprocessing, init), begun, run.folder) if begun else None
    if not (begun and model and model.checkpoint.weights_sha256 == begun.init):  # `init` may mean another by now.
        model = open_to_use(init, options.storage, options.code, options.preprocessing)
    assert model
    return Pretrained(replace(model, checkpoint=with_seen(model.checkpoint, options.locate)), init)


def with_network(request: Request, dataset: DataSet, options: TrainOptions) -> Request:
    return suited_to_bands(_named_or_chosen(request, dataset, options), dataset)


def _named_or_chosen(request: Request, dataset: DataSet, options: TrainOptions) -> Request:
    manifest = dataset.manifest
    if init := request.init:
        model = settled(with_recipes_own(init.model, request.stated), Sample(dataset, "train"), init.origin)
        request = replace(request, init=replace(init, model=model))
    if request.init or request.has_layers:
        is_small = manifest.holds == "pixels" and not manifest.inputs.is_large
        resizing = request.init and request.init.model.metadata.inputs.resizing
        if is_small and resizing and resizing.crop and "preprocessing.size" not in request.overrides:
            sides = manifest.inputs.shape[1:]
            log.info("The images are only %d×%d. Enlarged, as by --size 128, they would suit it better.", *sides)
        return request
    name, inputs = default_network(manifest, options.size)
    if name in BUILT_IN:
        summary = task_class(inputs.kind).summary(len(inputs.classes), inputs.shape)
        log.info("Choosing the recipe %s, the built-in one for %s.", name, summary)
        return replace(request, chosen=name)
    head_alone = " Only its head is trained, which takes one pass. With --init, all layers are."
    log.info(
        "Choosing %s, since these are photographs, where a pretrained network does far better than a new one.%s",
        name,
        "" if "freeze" in request.stated else head_alone,
    )
    try:
        return replace(request, chosen=name, init=Pretrained(open_model(options.locate(name)), name))
    except Error as error:
        raise Error(
            f"{error} Pass it as --init, with --freeze all.\nTo train without one, pass --recipe resnet --size 64."
        ) from error
