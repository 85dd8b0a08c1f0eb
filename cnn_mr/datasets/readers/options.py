"""What the user has said about how to read a source."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from cnn_mr.datasets.labels import TAGS, VALUES, tags_in
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.source import DEFAULT_KIND, Picture, Samples
from cnn_mr.errors import Error

KINDS = {"classification": DEFAULT_KIND, "multi-label": TAGS, "regression": VALUES}


@dataclass(frozen=True)
class Reading:
    """A column is given by its name, or its number from 1.

    `known` are the classes of the model that the source is for. Without `needs_labels`, a source may have none. A list
    that names pictures in several splits' folders means those of `split`.
    """

    file_column: str | None = None
    label_column: Sequence[str] = ()
    group_column: str | None = None
    label_pattern: str | None = None
    task: str | None = None
    encoding: str | None = None
    bits: int | None = None
    known: Sequence[str] = ()
    needs_labels: bool = True
    split: str = "train"

    def __post_init__(self) -> None:
        if self.task not in (None, *KINDS):
            raise Error(f"--task must be classification, multi-label or regression, not `{self.task}`.")
        if self.bits is not None and not 8 <= self.bits <= 16:
            raise Error(f"--bits must be from 8 to 16, not {self.bits}.")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError) as error:
            raise Error(f"--encoding `{self.encoding}` is unknown.\nName one such as cp1251, gbk or cp932.") from error
        try:
            if self.label_pattern is not None and not re.compile(self.label_pattern).groups:
                raise Error(r"--label-pattern needs brackets around the label, as in '^(.+)_\d+\.'.")
        except (re.error, OverflowError, RecursionError) as error:
            raise Error(f"--label-pattern is not a regular expression ({error}).") from error

    @property
    def kind(self) -> str | None:
        return KINDS[self.task] if self.task else None

    def for_model(self, inputs: Inputs) -> Self:
        """What the user leaves open is as it was for the model's own data."""
        task = self.task or (inputs.kind if inputs.kind in (TAGS, VALUES) else None)
        return replace(self, task=task, bits=self.bits or inputs.bits, known=inputs.classes)

    def beside(self, training: Samples | list[Picture], split: str) -> Self:
        """For the source of another split, whose cells may not show what separates tags."""
        if self.kind != TAGS or isinstance(training, Samples):
            return replace(self, split=split)
        return replace(self, split=split, known=sorted({tag for own in training for tag in tags_in(own.label)}))

    def flags(self, *names: str) -> list[str]:
        """Those of these options, or of all, that are given."""
        names = names or ("file_column", "label_column", "group_column", "label_pattern", "task", "encoding", "bits")
        return [f"--{name.replace('_', '-')}" for name in names if getattr(self, name)]

    def require_fitting(self, inputs: Inputs, dataset: object) -> None:
        """A data set has been read already, and can only be told what it knows."""
        flags = self.column_flags + self.flags("label_pattern", "encoding")
        flags += self.flags("task") * (self.kind != inputs.kind) + self.flags("bits") * (self.bits != inputs.bits)
        for flag in flags if not self.known else ():
            raise Error(f"{dataset} is a data set, which {flag} cannot change.\nPrepare its source again.")

    @property
    def column_flags(self) -> list[str]:
        return self.flags("file_column", "label_column", "group_column")


PLAIN = Reading()
