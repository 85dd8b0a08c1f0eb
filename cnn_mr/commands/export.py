"""`export`: a checkpoint as an ONNX model."""

from importlib.util import find_spec
from typing import Any

from cnn_mr.checkpoints.run import files_read
from cnn_mr.commands import StrPath
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.opening import open_to_use
from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.storage.outputs import Kind, Output, head_of

# Its `producer_name` is the file's second field.
MODEL = Kind("an ONNX model", lambda path: head_of(path)[2:].startswith(b"\x12\x06cnn-mr"))


@checked
def export(
    checkpoint: StrPath, out: StrPath, *, overwrite: bool = False, conf_path: StrPath | None = None
) -> dict[str, Any]:
    """Write a model that takes float32 N×C×H×W pixel values from 0 to 255, and gives each class's probability.

    For texts and language the result is N×classes×steps, and for regression it has the quantities themselves.
    """
    if not find_spec("onnx"):
        raise Error("export needs the onnx package.\nInstall cnn-mr with its `onnx` extra, or run: pip install onnx")
    with uninterrupted():
        from cnn_mr.models.onnx import as_onnx

    storage = Configuration(conf_path).storage
    output = Output(storage.locate(out), files_read(storage.locate(checkpoint)), overwrite)
    output.require_room_for(MODEL)
    model = open_to_use(checkpoint, storage)
    try:
        exported = as_onnx(model)
    except Error as error:
        raise Error(f"{checkpoint} {error}") from error
    output.write(MODEL, exported)
    inputs = model.metadata.inputs
    return {
        "out": str(out),
        "iteration": model.metadata.iteration,
        "shape": list(inputs.shape),
        "classes": list(inputs.classes),
    }
