"""A plain text, cut into windows for a language model. Each character is the label of those before it."""

import unicodedata
from pathlib import Path

import numpy as np

from cnn_mr.datasets.identities import identity_of_text
from cnn_mr.datasets.labels import StoredLabels, alphabet_of, numbered
from cnn_mr.datasets.manifest import SPLITS, Inputs
from cnn_mr.datasets.readers.encodings import encoding_of_file, not_text, note_if_guessed
from cnn_mr.datasets.source import Labels, Rows
from cnn_mr.datasets.writer import Contents
from cnn_mr.errors import Error, os_errors
from cnn_mr.graph.tensors import Shape

DEFAULT_WINDOW, MAX_WINDOW = 200, 1000
MAX_BYTES = 2**28


def read(path: Path, given_encoding: str | None = None) -> str:
    with os_errors(f"read {path}"):
        if path.stat().st_size > MAX_BYTES:
            raise Error(f"{path} is past the limit of {MAX_BYTES:,} bytes for a text.")
        encoding = encoding_of_file(path, given_encoding)
        try:
            text = path.read_text(encoding).removeprefix("\ufeff")
        except UnicodeError:
            text = "\0"
    if "\0" in text:
        raise not_text(path, encoding)
    note_if_guessed(path, encoding, given_encoding, [text])
    return unicodedata.normalize("NFC", text)


def cut(
    origin: object, texts: dict[str, str], window: int, holdout: float | None, validation: float | None
) -> tuple[Contents, dict[str, Rows]]:
    """Splits are taken from the end, whole: a window from amid the training text would be easier than new text."""
    texts = dict(texts)
    for split, fraction in (("test", holdout), ("validation", validation)):
        if fraction:
            rest, kept = texts["train"], round(len(texts["train"]) * (1 - fraction))
            texts["train"], texts[split] = rest[:kept], rest[kept:]
    for split, text in texts.items():
        if len(text) < window:
            raise Error(
                f"{origin} has {len(text):,} characters for the {split} split, too few for a window of {window}.\n"
                "Use a longer text, or a smaller --window."
            )
    alphabet = alphabet_of(list(texts.values()), origin)
    if len(alphabet) < 2:
        raise Error(f"{origin} has only one character, over and over.")
    windows = {split: _windows(numbered(texts[split], alphabet), window) for split in SPLITS if split in texts}
    ends = np.cumsum([len(labels) for labels in windows.values()])
    channels = len(alphabet)
    inputs = Inputs(
        kind="language",
        shape=Shape(channels, 1, window),
        mean=(0,) * channels,
        deviation=(1,) * channels,
        classes=alphabet,
    )
    rows = dict(zip(windows, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    labels = np.concatenate(list(windows.values()))
    spelt = np.array(list(map(ord, alphabet)), "<u4")
    known = np.array([identity_of_text(spelt[row].tobytes().decode("utf-32-le")) for row in labels], np.uint64)
    return Contents(inputs, StoredLabels(labels, alphabet), np.column_stack([known] * 3)), rows


def _windows(labels: Labels, size: int) -> Labels:
    """The last reaches back into the one before it, so that no character is left out."""
    starts = np.minimum(np.arange(0, len(labels), size), len(labels) - size)
    return np.asarray(np.lib.stride_tricks.sliding_window_view(labels, size)[starts])
