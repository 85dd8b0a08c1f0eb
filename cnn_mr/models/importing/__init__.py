"""Networks that were trained elsewhere: timm's families, from a model hub or a folder, and ONNX files."""

import hashlib
import re
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from cnn_mr.checkpoints.checkpoint import Origin
from cnn_mr.checkpoints.run import CHECKPOINTS
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.errors import Error, os_errors
from cnn_mr.interrupts import uninterrupted
from cnn_mr.models.importing import hub
from cnn_mr.models.importing.imported import PERHAPS_THROUGH_ONNX, Imported
from cnn_mr.models.importing.timm import CONFIG, WEIGHTS, read_timm
from cnn_mr.storage import Location
from cnn_mr.storage.location import Listing

_PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".pth.tar")


def import_model(place: Location, found: Listing) -> tuple[Imported, Origin] | None:
    """None unless it is another program's model. `found` is what lies there."""
    name, lowered = str(place), str(place).lower()
    if found.kind == "missing":
        if re.fullmatch(r"\w+\.\w+_in\d+k", name):
            raise Error(f"{name} does not exist.\nDid you mean `timm/{name}`?")
        return _from_timm(name, lambda file: hub.fetch(name, file), on_hub=True) if hub.is_name(name) else None
    if found.kind == "file" and lowered.endswith(_PICKLES):
        raise _pickled(place)
    if found.kind == "file" and lowered.endswith(".keras"):
        raise Error(
            f"{place} is in Keras's own format, which cnn-mr does not read.\nA convolutional classifier can be given "
            'as a file from model.export(path, format="onnx"), if it has only the layers in docs/reference/limits.md.'
        )
    with Workspace() as workspace:
        if found.kind == "file" and lowered.endswith(".onnx"):
            path = workspace.fetch(place)
            imported = _from_onnx(path, name)
            return imported, Origin(name=name, sha256=_digest(path), expectation=imported.expectation)
        if found.kind == "file" and lowered.endswith(".safetensors"):
            return _from_timm(name, lambda file: workspace.fetch(place if file == WEIGHTS else place.parent / file))
        if WEIGHTS in found.names or (CONFIG in found.names and CHECKPOINTS not in found.names):
            pickles = [file for file in found.names if file.lower().endswith(_PICKLES)]
            if pickles and WEIGHTS not in found.names:
                raise _pickled(place / min(pickles))
            return _from_timm(name, lambda file: workspace.fetch(place / file))
    return None


def _from_timm(name: str, fetch: Callable[[str], Path], on_hub: bool = False) -> tuple[Imported, Origin]:
    paths: dict[str, Path] = {}
    imported = read_timm(lambda file: paths.setdefault(file, fetch(file)), name)
    revision = paths[WEIGHTS].parent.name if on_hub else None
    return imported, Origin(name=name, revision=revision, sha256=_digest(paths[WEIGHTS]))


def _from_onnx(path: Path, name: str) -> Imported:
    if not find_spec("onnx"):
        raise Error(f"{name} needs the onnx package.\nInstall cnn-mr with its `onnx` extra, or run: pip install onnx")
    with uninterrupted():
        from cnn_mr.models.importing.onnx import read_onnx

    return read_onnx(path, name)


def _digest(path: Path) -> str:
    with os_errors(f"read {path}"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _pickled(place: Location) -> Error:
    return Error(
        f"{place} is a pickle, which can run code, so cnn-mr never opens one.\n"
        f"{PERHAPS_THROUGH_ONNX} A timm model can also be given as a folder with {CONFIG} and {WEIGHTS}."
    )
