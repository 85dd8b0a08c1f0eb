"""The network that `train` starts from: the one that the user names, or else the default for the data."""

import logging
from collections.abc import Callable
from dataclasses import replace

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.checkpoints.run import Run
from cnn_mr.checkpoints.seen import with_seen
from cnn_mr.commands.conventions import Sample, settled
from cnn_mr.commands.opening import open_model, open_to_use
from cnn_mr.commands.train_options import TrainOptions
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.labels import MASKS
from cnn_mr.errors import Error
from cnn_mr.graph.ops.layer import ALL
from cnn_mr.storage import Location
from cnn_mr.tasks import task_class
from cnn_mr.training.defaults import default_network
from cnn_mr.training.expectations import as_in_run, as_told, with_recipes_own
from cnn_mr.training.for_masks import ForMasks
from cnn_mr.training.mask_defaults import TRUNK
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.recipe_file import BUILT_IN
from cnn_mr.training.request import Request

log = logging.getLogger(__name__)

HEAD_ALONE = Choice(subject="Layers", choice="the head alone", reason="that takes one pass", keys={"freeze": ALL})


def to_fine_tune(options: TrainOptions, run: Run | None = None) -> Pretrained | None:
    """A run has its weights, so it resumes without the hub, or the file, that they came from."""
    if not (init := options.init):
        if options.preprocessing:
            raise Error(
                "--preprocessing is for the ONNX file that --init names.\nOtherwise use --set preprocessing.KEY=VALUE."
            )
        return None
    place, begun = options.locate(init), run.latest().metadata if run and run.iterations else None
    if begun and begun.origin and begun.origin.name == str(place) and place.look().kind == "missing":
        return None
    model = (
        as_in_run(as_told(open_model(place), options.preprocessing, init), begun, run.folder) if run and begun else None
    )
    if not (begun and model and model.checkpoint.weights_sha256 == begun.init):  # `init` may mean another by now.
        model = open_to_use(init, options.storage, options.code, options.preprocessing)
    assert model
    return Pretrained(replace(model, checkpoint=with_seen(model.checkpoint, options.locate)), init)


def with_network(request: Request, dataset: DataSet, options: TrainOptions) -> Request:
    manifest = dataset.manifest
    if manifest.inputs.kind == MASKS:
        return _for_masks(request, dataset, options)
    if init := request.init:
        model = settled(with_recipes_own(init.model, request.stated), Sample(dataset, "train"), init.origin)
        is_grey = manifest.holds == "pixels" and not manifest.inputs.is_large and manifest.inputs.shape.channels != 3
        if is_grey and model.metadata.origin and model.metadata.inputs.is_large and not options.size:
            sides = manifest.inputs.shape[1:]
            log.info("The images are only %d×%d. Enlarged, as by --size 128, they would suit it better.", *sides)
        return replace(request, init=replace(init, model=model))
    if request.has_layers:
        return request
    name, inputs = default_network(manifest, options.size)
    if name in BUILT_IN:
        reason = f"it is the built-in one for {task_class(inputs.kind).summary(len(inputs.classes), inputs.shape)}"
        return replace(request, chosen=name).choosing(
            Choice(subject="Network", choice=f"the recipe {name}", reason=reason)
        )
    init = pretrained(name, options.locate, "To train without one, pass --recipe resnet --size 64.")
    reason = "these are photographs, where a pretrained network does far better than a new one"
    return with_pretrained(replace(request, chosen=name, init=init), reason)


def _for_masks(request: Request, dataset: DataSet, options: TrainOptions) -> Request:
    if init := request.init:
        model = settled(with_recipes_own(init.model, request.stated), Sample(dataset, "train"), init.origin)
        return replace(request, init=ForMasks(model, init.origin))
    if request.has_layers:
        return request
    init = pretrained(TRUNK, options.locate, "To train without one, pass --recipe unet.")
    reason = "it is light enough for large pictures on a CPU"
    choice = Choice(subject="Network", choice=f"a pyramid on {TRUNK}", reason=reason)
    return replace(request, chosen=TRUNK, init=ForMasks(init.model, TRUNK)).choosing(choice)


def with_pretrained(request: Request, reason: str) -> Request:
    request = request.choosing(Choice(subject="Network", choice=request.chosen, reason=reason))
    return request.choosing(HEAD_ALONE) if request.leaves_open("freeze") else request


def pretrained(name: str, locate: Callable[[str], Location], advice: str) -> Pretrained:
    try:
        return Pretrained(open_model(locate(name)), name)
    except Error as error:
        raise Error(f"{error} Pass it as --init, with --freeze all.\n{advice}") from error
