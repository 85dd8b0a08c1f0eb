"""What the user has said about how to read a source."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, PlainValidator

from cnn_mr.datasets.labels import MASKS, TAGS, VALUES, Targets
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.readers.picture_options import PictureOptions
from cnn_mr.datasets.source import DEFAULT_KIND, class_name
from cnn_mr.errors import Error
from cnn_mr.options import Count, Flag, Switch, Text, as_list, as_text, flag_for

KINDS = {"classification": DEFAULT_KIND, "multi-label": TAGS, "regression": VALUES, "segmentation": MASKS}


class NoColumns(Error):
    """Among several sources, the options may be meant for the others."""


def _as_column(value: object) -> str:
    is_number = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return as_text(str(value) if is_number else value, "a column's name or number")


def _as_mask_label(value: object) -> int | str:
    is_number = isinstance(value, int | np.integer) and not isinstance(value, bool)
    text = class_name(as_text(str(value) if is_number else value, "a whole number or a class's name"))
    return int(text) if re.fullmatch("-?[0-9]{1,10}", text) else text


def _known_encoding(name: str) -> str:
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError) as error:
        raise Error(f"--encoding `{name}` is unknown.\nName one such as cp1251, gbk or cp932.") from error
    return name


def _with_a_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise Error(f"--label-pattern is not a regular expression ({error}).") from error
    if not groups:
        raise Error(r"--label-pattern needs brackets around the label, as in '^(.+)_\d+\.'.")
    return pattern


Column = Annotated[str, PlainValidator(_as_column)]
Columns = Annotated[tuple[Column, ...], BeforeValidator(as_list)]
MaskLabels = Annotated[tuple[Annotated[int | str, PlainValidator(_as_mask_label)], ...], BeforeValidator(as_list)]
Encoding = Annotated[Text, AfterValidator(_known_encoding)]
Pattern = Annotated[Text, AfterValidator(_with_a_group)]


class ReadingOptions(PictureOptions):
    """Every command that reads a source has these."""

    task: Annotated[Literal[*KINDS] | None, Flag(f"What the labels are: {', '.join(KINDS)}.", "T")] = None  # type: ignore[valid-type]
    file_column: Annotated[Column | None, Flag("The column of pictures, by name or by number from 1.", "C")] = None
    label_column: Annotated[Columns, Flag("The column of labels. Repeat it for several.", "C")] = ()
    group_column: Annotated[Column | None, Flag("Keep each patient, site or video of it in one split.", "C")] = None
    no_groups: Annotated[Switch, Flag("Do not group pictures by a column such as patient_id.")] = False
    label_pattern: Annotated[Pattern | None, Flag("Find labels in file names, within its brackets.", "REGEX")] = None
    class_level: Annotated[Count | None, Flag("The level of folders that has the classes, from 1.", "N")] = None
    ignore_label: Annotated[
        MaskLabels, Flag("A mask's value or class to leave out of training and scoring. Repeat it for several.", "N")
    ] = ()
    encoding: Annotated[Encoding | None, Flag("Of text, if the one that is detected is wrong.", "E")] = None
    skip_bad: Annotated[Switch, Flag("Leave out broken pictures and rows with no label, and list them.")] = False

    @property
    def reading(self) -> "Reading":
        return Reading.model_construct(**self.keywords(ReadingOptions))


class Reading(ReadingOptions):
    """`known` are the classes of the model that the source is for. Without `needs_labels`, a source may have none.

    A list that names pictures in several splits' folders means those of `split`. If it `splits_by_folders`, a picture
    that it names in a folder such as `val` belongs to that split.
    """

    known: Sequence[str] = ()
    needs_labels: bool = True
    split: str = "train"
    splits_by_folders: bool = True
    # As another source has shown.
    tags_have_spaces: bool = False

    @property
    def kind(self) -> str | None:
        return KINDS[self.task] if self.task else None

    @property
    def allows_masks(self) -> bool:
        """Whether nothing asks for other labels."""
        return self.kind == MASKS or not (self.kind or self.known or self.class_level or self.label_pattern)

    def for_model(self, inputs: Inputs) -> Self:
        """What the user leaves open is as it was for the model's own data."""
        task = self.task or (inputs.kind if inputs.kind in (TAGS, VALUES, MASKS) else None)
        return self.changed(task=task, known=inputs.classes)

    def beside(self, training: Targets, split: str) -> Self:
        """For the source of another split, whose few cells may not show what its labels are, or what separates tags."""
        known = sorted({TAGS: training.tags, DEFAULT_KIND: filter(None, training.distinct)}.get(training.kind, ()))
        if training.kind == VALUES and training.at(0):
            known = list(training.at(0).names)
        if training.legend:
            known = list(training.legend.names)
        return self.changed(
            task=MASKS if training.kind == MASKS else self.task,
            split=split,
            known=self.known or known,
            splits_by_folders=self.splits_by_folders and split == "train",
        )

    def flags(self, *names: str) -> list[str]:
        """Those of these options, or of all, that are given."""
        names = names or tuple(name for name in ReadingOptions.model_fields if name not in ("skip_bad", "no_groups"))
        return [flag_for(name) for name in names if getattr(self, name)]

    def require_fitting(self, inputs: Inputs, dataset: object) -> None:
        """A data set has been read already, and can only be told what it knows."""
        flags = self.column_flags + self.flags("no_groups", "label_pattern", "class_level", "encoding")
        flags += self.flags("ignore_label")
        if self.kind != inputs.kind:
            flags += self.flags("task")
        if not self.levels(inputs.levels).is_like(inputs.levels):
            flags += self.flags("range", "bits", "bands")
        if flags and not self.known:
            raise Error(f"{dataset} is a data set, which {flags[0]} cannot change.\nPrepare its source again.")

    def refuse_columns(self, origin: object) -> None:
        if flags := self.column_flags + self.flags("label_pattern"):
            raise NoColumns(
                f"{origin} has no {'names' if 'pattern' in flags[0] else 'table'} for {flags[0]} to apply to."
            )

    @property
    def column_flags(self) -> list[str]:
        return self.flags("file_column", "label_column", "group_column")


PLAIN = Reading.model_construct()
