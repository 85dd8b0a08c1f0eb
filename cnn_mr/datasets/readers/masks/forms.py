"""Finds the form of a source's masks, and whether they are what it should teach."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.readers.masks import files
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples


class Form(NamedTuple):
    name: str
    find: Callable[[Source], Any]
    read: Callable[[Source, Any], Samples]


FORMS = [Form("mask files", files.find, files.read)]


def read(source: Source) -> Samples | None:
    if source.reading.kind in (None, MASKS):
        for form in FORMS:
            if found := form.find(source):
                return form.read(source, found)
    return None
