"""The file that says what a data set holds."""

import hashlib
import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, SerializerFunctionWrapHandler, ValidationError, model_serializer

from cnn_mr.datasets.labels import MASKS, TAGS, VALUES, Label, Numbers, Tags, Targets
from cnn_mr.datasets.levels import AS_STORED, Levels
from cnn_mr.datasets.resizing import LEAST_SIDE, Resizing
from cnn_mr.datasets.source import DEFAULT_KIND, Labels, LabelType
from cnn_mr.descriptions import Description
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape
from cnn_mr.storage.versions import check_format
from cnn_mr.upgrade import upgraded

FORMAT_VERSION = 3
SPLITS = ("train", "validation", "test")

# Fills up a text's row of labels.
NO_LABEL = -1
# In a row of tags, this less a tag's number says that the tag is unknown.
FIRST_UNKNOWN = -2

Holding = Literal["pixels", "photographs", "tiles", "features"]
# Their samples are files of any size.
FILES = ("photographs", "tiles")


def shard_name(number: int) -> str:
    return f"shard-{number:05d}.h5"


class Inputs(Description):
    """What a network trained on a data set takes and tells apart. Pixels enter as (pixel − mean) / deviation.

    `kind` names the task. Where a label is a row of characters, those are the classes.
    Without `resizing`, pictures are stretched, and a data set of pixels must have the `shape` already.
    `levels` say how a picture's bands and values become pixels. In regression the classes are the targets' names,
    and the network learns (value − mean) / deviation, for each pair of the `units`.
    Classes and tags are stored as text, and `label_type` is what the source had.
    If masks were files, `mask_values` has the value in them of each class. Some values and names were `ignored`.
    """

    kind: str = DEFAULT_KIND
    shape: Shape
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    classes: tuple[str, ...]
    resizing: Resizing | None = None
    levels: Levels = AS_STORED
    units: tuple[tuple[float, float], ...] = ()
    label_type: LabelType = "str"
    mask_values: tuple[int, ...] = ()
    ignored_values: tuple[int, ...] = ()
    ignored_names: tuple[str, ...] = ()

    @model_serializer(mode="wrap")
    def _only_for_masks(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return _without_empty(serialise(self), "mask_values", "ignored_values", "ignored_names")

    @property
    def is_large(self) -> bool:
        """Whether its images have a photograph's size."""
        return min(self.shape[1:]) >= LEAST_SIDE

    def as_given(self, name: str) -> str | int | bool:
        """A class or a tag, in the type that the source had."""
        if self.label_type == "str":
            return name
        return name == "True" if self.label_type == "bool" else int(Decimal(name))

    def spelt(self, labels: Iterable[int]) -> str:
        return "".join(self.classes[label] for label in labels if label != NO_LABEL)

    def targets_of(self, labels: Labels) -> Targets:
        """Stored labels, as a source gives them."""
        if labels.ndim == 1:
            return Targets(self.kind, self.classes, labels, self.label_type)
        rows: Iterable[Label] = map(self.spelt, labels.tolist())
        if self.kind == MASKS:
            rows = map(self._areas_in, labels.tolist())
        elif self.kind == VALUES:
            rows = (Numbers(self.classes, tuple(row)) for row in labels.tolist())
        elif self.kind == TAGS:
            rows = map(self._tags_in, labels.tolist())
        return Targets.of(self.kind, rows, self.label_type)

    def _areas_in(self, label: list[list[int]]) -> str:
        """A tile's label has only the pixels of each class."""
        areas = sorted((self.classes[number], pixels) for number, pixels in label if number != NO_LABEL)
        return ", ".join(f"{name} {pixels}" for name, pixels in areas)

    def _tags_in(self, row: list[int]) -> Tags:
        unknown = (self.classes[FIRST_UNKNOWN - tag] for tag in row if tag <= FIRST_UNKNOWN)
        return Tags((self.classes[tag] for tag in row if tag >= 0), unknown)

    @property
    def scale(self) -> NDArray[np.float64]:
        return 1 / np.array(self.deviation, np.float64)

    @property
    def offset(self) -> NDArray[np.float64]:
        return -np.array(self.mean, np.float64) / np.array(self.deviation, np.float64)


class ShardEntry(Description):
    """It `holds` images of one shape, picture files, or what a network's frozen layers make of either."""

    samples: dict[str, int]
    sha256: str
    holds: Holding = "pixels"


class Splitting(Description):
    """How `prepare` was asked to divide the samples. None keeps the source's own split.

    Images are divided `by` their content, and a running text by its order.
    """

    seed: int
    holdout: float | None
    validation: float | Literal["auto"] | None
    by: Literal["order", "content"] = "order"


class Manifest(Description):
    """`class_counts` count characters where those are the classes, and pixels of masks.

    `steps` is what CTC needs for the longest text. Each split's tiles are of so many `pictures`.
    `aspect` is the training pictures' median width over height.
    Features have a hash of all that they were `made_from`. `tag_columns` are as in `Targets`.
    So many of the source's samples were `left_out`, as copies of those in another of its splits.
    """

    format: str = "cnn-mr data set"
    format_version: int = FORMAT_VERSION
    inputs: Inputs
    class_counts: dict[str, tuple[int, ...]]
    shards: tuple[ShardEntry, ...] = Field(min_length=1)
    named: bool = False
    steps: int = 1
    splitting: Splitting | None = None
    names_sha256: str | None = None
    made_from: str | None = None
    aspect: float = 1
    tag_columns: tuple[str, ...] = ()
    left_out: int = 0
    pictures: dict[str, int] = Field(default_factory=dict)
    # Only `upgraded` sets these, and they are not stored.
    has_checksum: bool = Field(True, exclude=True)
    has_picture_metadata: bool = Field(False, exclude=True)

    @model_serializer(mode="wrap")
    def _only_for_masks(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return _without_empty(serialise(self), "pictures")

    @classmethod
    def decode(cls, content: bytes, path: object, may_be_edited: bool = False) -> "Manifest":
        try:
            fields = json.loads(content)
            check_format(path, "data set", fields.get("format"), fields.get("format_version"), FORMAT_VERSION)
            values = {name: value for name, value in fields.items() if name != "sha256"}
            current = upgraded("data set", fields)
            checksum, manifest = current.pop("sha256", None), cls.model_validate(current)
            as_written = _typed(values, manifest.model_dump(mode="json"))
        except (ValueError, AttributeError) as error:
            cause = "fields are missing or wrong" if isinstance(error, ValidationError | AttributeError) else error
            raise Error(f"{path} is damaged ({cause}).\nPrepare the data set again.") from error
        if manifest.has_checksum and not may_be_edited and checksum != _checksum(as_written):
            raise Error(
                f"{path} has been edited or damaged (its checksum does not match).\nPrepare the data set again."
            )
        return manifest

    def encode(self) -> bytes:
        fields = self.model_dump(mode="json") | {"format_version": FORMAT_VERSION}
        return json.dumps(fields | {"sha256": _checksum(fields)}, indent=1, ensure_ascii=False).encode()

    def describes_the_same_as(self, other: "Manifest") -> bool:
        """Whichever release wrote each."""
        history: Any = {
            "format_version": True,
            "splitting": True,
            "names_sha256": True,
            "aspect": True,
            "tag_columns": True,
            "left_out": True,
            "inputs": {"label_type": True, "levels": {"basis"}},
        }
        return self.model_dump(exclude=history) == other.model_dump(exclude=history)

    @property
    def fingerprint(self) -> str:
        """Equal for data sets with the same classes and the same samples in the same places."""
        content = [self.inputs.shape, self.inputs.classes, [shard.sha256 for shard in self.shards]]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    @property
    def holds(self) -> Holding:
        return self.shards[0].holds

    @property
    def shard_names(self) -> list[str]:
        return [shard_name(number) for number in range(len(self.shards))]

    def samples(self, split: str) -> int:
        return sum(shard.samples.get(split, 0) for shard in self.shards)


def _without_empty(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names or value}


def _typed(stored: Any, validated: Any) -> Any:
    """The stored keys, with their validated values. A tool may have written 1.0 as 1."""
    if isinstance(stored, dict) and isinstance(validated, dict):
        return {name: _typed(value, validated.get(name, value)) for name, value in stored.items()}
    if isinstance(stored, list) and isinstance(validated, list) and len(stored) == len(validated):
        return list(map(_typed, stored, validated))
    return validated


def _checksum(fields: dict[str, Any]) -> str:
    """Of the values, so that a tool may lay the file out in another way."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
