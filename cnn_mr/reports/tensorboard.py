"""Learning curves as TensorBoard's event files, written while a run trains."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from cnn_mr.checkpoints.checkpoint import Record
from cnn_mr.errors import Error, os_errors
from cnn_mr.interrupts import uninterrupted

_TAGS = {
    "loss": "loss/train",
    "validation_loss": "loss/validation",
    "validation_accuracy": "accuracy/validation",
    "validation_mean_iou": "mean_iou/validation",
    "seconds": "seconds",
}


@contextmanager
def curves_in(folder: str | os.PathLike[str] | None) -> Iterator[Callable[[Sequence[Record]], None]]:
    """A function to give the history to. It writes the figures that are new since its first call."""
    if folder is None:
        yield lambda _: None
        return
    try:
        with uninterrupted():
            from tensorboard.summary import Writer
    except ImportError as error:
        raise Error("--tensorboard needs the tensorboard package.\nRun: pip install tensorboard") from error
    if "://" in os.fspath(folder):
        raise Error(f"--tensorboard must be a local folder, not {folder}.")
    known: set[tuple[str, int]] | None = None

    def draw(history: Sequence[Record]) -> None:
        nonlocal known
        latest = history[-2:]
        figures = {(tag, record.iteration): getattr(record, name) for record in latest for name, tag in _TAGS.items()}
        figures = {key: value for key, value in figures.items() if value is not None}
        for tag, step in () if known is None else sorted(figures.keys() - known):
            writer.add_scalar(tag, figures[tag, step], step)
        known = set(figures)
        writer.flush()

    with os_errors(f"write {folder}"):
        writer = Writer(os.path.abspath(folder))
    with closing(writer):
        yield draw
