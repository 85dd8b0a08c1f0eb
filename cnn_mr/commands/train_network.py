"""The network that `train` chooses if the user names none."""

import logging
from dataclasses import replace

from cnn_mr.commands import open_model
from cnn_mr.commands.runner_options import RunnerChoice
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.errors import Error
from cnn_mr.graph.ops.layer import ALL
from cnn_mr.graph.tensors import Shape
from cnn_mr.tasks import task_for
from cnn_mr.training.defaults import PRETRAINED
from cnn_mr.training.overrides import merged
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.request import GivenRecipe, Request

log = logging.getLogger(__name__)


def with_network(
    request: Request, manifest: Manifest, choice: RunnerChoice, size: tuple[int, int] | None = None
) -> Request:
    """Where it names no network, one is chosen, by the data and the input's `size` alone."""
    task, shape = task_for(manifest.inputs), manifest.inputs.shape
    if request.has_network:
        is_small = manifest.holds == "pixels" and not manifest.inputs.is_large
        resizing = request.init and request.init.model.metadata.inputs.resizing
        if is_small and resizing and resizing.crop and "preprocessing.size" not in request.overrides:
            log.info("The images are only %d×%d. Enlarged, as by --size 128, they would suit it better.", *shape[1:])
        return request
    inputs = manifest.inputs
    if size and not (manifest.holds == "photographs" and inputs.is_large):  # A source would be stretched to it.
        inputs = inputs.changed(shape=(shape := Shape(shape.channels, *size)))
        task = task_for(inputs)
    if task.takes_photographs and shape.channels in (1, 3) and inputs.is_large:
        return _pretrained(request, choice)
    best = GivenRecipe.named(task.default_recipe).for_task(task)
    log.info(
        "Choosing the recipe %s, the built-in one for %s.", best.name, task.summary(len(manifest.inputs.classes), shape)
    )
    given = request.recipe
    return replace(request, recipe=given._replace(fields=merged(best.fields, given.fields)) if given else best)


def _pretrained(request: Request, choice: RunnerChoice) -> Request:
    is_open = request.freeze is None and "freeze" not in (
        *request.overrides,
        *(request.recipe.fields if request.recipe else ()),
    )
    log.info(
        "Choosing %s, since these are photographs, where a pretrained network does far better than a new one.%s",
        PRETRAINED,
        " Only its head is trained, which takes one pass. With --init, all layers are." * is_open,
    )
    try:
        init = Pretrained(open_model(choice.locate(PRETRAINED)), PRETRAINED)
    except Error as error:
        raise Error(
            f"{error} Pass it as --init, with --freeze all.\nTo train without one, pass --recipe resnet --size 64."
        ) from error
    return replace(request, init=init, keys={**request.keys, "freeze": ALL} if is_open else request.keys)
