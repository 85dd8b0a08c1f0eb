"""`explain`: where in each picture a network has found its answer."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import count, tee
from pathlib import PurePath
from typing import Annotated, Any

from PIL.PngImagePlugin import PngInfo

from cnn_mr.checkpoints.run import files_read
from cnn_mr.commands import command
from cnn_mr.commands.opening import model_here, open_for_answers
from cnn_mr.commands.options import ComputingOptions, Model, Overwrite, Preprocessing, StorageOptions
from cnn_mr.datasets.addresses import contents_at
from cnn_mr.datasets.dataset import dataset_at
from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.listing import HEAT_ENDING, HEAT_MAP
from cnn_mr.datasets.pixels import Target, decode_all
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.picture_options import PictureOptions
from cnn_mr.datasets.readers.unlabelled import to_predict
from cnn_mr.datasets.readers.workspace import Source, Workspace
from cnn_mr.datasets.samples import Pictures, Samples
from cnn_mr.datasets.source import Images, class_name
from cnn_mr.errors import Error
from cnn_mr.models.heat_maps import explained_cut, heat_maps
from cnn_mr.models.model import AnyModel
from cnn_mr.options import Address, Addresses, Argument, Flag, Text
from cnn_mr.reports.pictures import with_heat
from cnn_mr.storage import Local, Location
from cnn_mr.storage.outputs import Output


class ExplainOptions(ComputingOptions, PictureOptions, StorageOptions):
    checkpoint: Model
    images: Annotated[Addresses, Argument("Pictures, or folders, archives or lists of them.", "IMAGE...")]
    out: Annotated[Address, Flag("Where to write the heat maps.", "FOLDER")]
    label: Annotated[Text | None, Flag("The class to explain. Default: the answer.", "NAME")] = None
    preprocessing: Preprocessing = ()
    overwrite: Overwrite = False


@command
def explain(options: ExplainOptions) -> list[dict[str, Any]]:
    """Draw Grad-CAM heat maps of what has led to each picture's answer.

    Each result is what `predict` gives, with `heat_maps`. Each of those has the `label` that it explains, its file as
    `out`, and its `heat`, from 0 to 1, for each position of the feature maps of the `layer`.
    """
    checkpoint, label, storage = options.checkpoint, options.label, options.storage
    model = open_for_answers(checkpoint, storage, options.code, preprocessing=options.preprocessing)
    model = model.with_levels(options.levels(model.metadata.inputs.levels))
    if model.metadata.inputs.kind == MASKS:
        raise Error(
            f"{checkpoint} is for masks, which already show where each class was found.\nUse `predict` or `report`."
        )
    if not (cut := explained_cut(model.graph)) or not model.task.takes_images:
        raise Error(f"{checkpoint} makes no feature maps of pictures that could be explained.")
    model = model if label is None else model.for_labels([class_name(label)])
    if label is not None and (class_name(label) not in model.metadata.inputs.classes or model.graph.output.width > 1):
        raise Error(f"{checkpoint} has no class `{label}` to explain.\n`cnn-mr inspect --json` lists its classes.")
    places = list(map(storage.locate, options.images))
    # The maps in a local folder are no part of the input, since the readers pass over them.
    inputs = [place for place in places if not (isinstance(place, Local) and place.path.is_dir())]
    folder = Output(storage.locate(options.out), [*inputs, *files_read(storage.locate(checkpoint))], options.overwrite)
    if folder.place.kind() == "file":
        raise Error(f"{folder.place} exists, and is not a folder.\nChoose another --out.")
    if around := folder.input_around():
        raise Error(
            f"heat maps in {folder.place} would become part of the input {around}.\nChoose an --out outside it."
        )
    (mark := PngInfo()).add_text("Software", "cnn-mr")
    model, results = model_here(model, options.backend), []
    task, readout, layer = model.task, model.readout(), model.graph.nodes[cut - 1].name
    chosen = None if label is None else [task.focus_on(task.inputs.classes.index(class_name(label)))]

    with Workspace() as workspace:
        samples = _pictures(places, model, workspace)
        audience = workspace.readers([samples], folder.place)
        shown, given = tee(_decoded(samples.pictures, model))
        found = heat_maps(model, given, len(samples), lambda scores: chosen or task.foci(scores, readout))
        taken = {PurePath(path).name.lower() for path in samples.names}
        for path, image, (scores, maps) in zip(samples.names, shown, found, strict=True):
            drawn = []
            for name, heat in maps:
                file = _free_name(PurePath(path).stem + (f"-{name}" if len(maps) > 1 or label else ""), taken)
                with_heat(image, heat).save(content := io.BytesIO(), "PNG", pnginfo=mark)
                (folder / file).write(HEAT_MAP, content.getvalue(), audience)
                drawn.append({"label": name, "out": str(folder.place / file), "layer": layer, "heat": heat.tolist()})
            [answer] = task.answers(scores[None], readout)
            results.append({"input": path, **answer, "heat_maps": drawn})
    return results


def _pictures(places: Sequence[Location], model: AnyModel, workspace: Workspace) -> Samples:
    tables, reading = [], Reading(needs_labels=False).for_model(model.metadata.inputs)
    for place in places:
        samples = None if dataset_at(place) else to_predict(Source(workspace.listing(place), reading, workspace), None)
        if not (samples and samples.pictures.are_encoded.all()):
            raise Error(f"{place} holds no picture files.\nGive pictures, or folders, archives or lists of them.")
        tables.append(samples.without_labels())
    return Samples.joined(tables)


def _decoded(pictures: Pictures, model: AnyModel) -> Iterator[Images]:
    files = contents_at(pictures.addresses())
    for row, image in enumerate(decode_all(files, Target.of(model.metadata.inputs), model.threads)):
        if isinstance(image, str):
            raise Error(f"{pictures.shown(row)} {image}.")
        yield image


def _free_name(stem: str, taken: set[str]) -> str:
    stem = re.sub(r"[^\w.-]+", "_", stem).lstrip(".")[:60]
    names = (f"{stem}-{number}{HEAT_ENDING}" if number > 1 else stem + HEAT_ENDING for number in count(1))
    taken.add((name := next(name for name in names if name.lower() not in taken)).lower())
    return name
