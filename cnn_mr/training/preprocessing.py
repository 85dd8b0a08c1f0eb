"""A recipe's `preprocessing`: how the network's input differs from what the data set or the model to fine-tune has."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.pixels import parse_size
from cnn_mr.datasets.resizing import Crop, Filter, Resizing
from cnn_mr.descriptions import Count, Description, Positive
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape


def _sides(size: Any) -> Any:
    try:
        return size if size == "auto" else parse_size(size)
    except Error as error:
        raise ValueError(str(error).removeprefix("--size ").partition(", not")[0].rstrip(".")) from None


def _shares(given: Any) -> Any:
    values = [given] if isinstance(given, int | float) else given
    if isinstance(values, list | tuple) and any(isinstance(value, int | float) and value > 1 for value in values):
        raise ValueError("should be on a scale of 0 to 1 (divide it by 255)")
    return values


class Preprocessing(Description):
    """`mean` and `deviation` are on a scale of 0 to 1. `crop` and `filter` are as in `Resizing`."""

    size: Annotated[tuple[Count, Count] | Literal["auto"], BeforeValidator(_sides)] = "auto"
    crop: Crop | Literal["auto"] | None = "auto"
    filter: Filter | Literal["auto"] = "auto"
    mean: Annotated[tuple[float, ...] | Literal["auto"], BeforeValidator(_shares)] = "auto"
    deviation: Annotated[tuple[Positive, ...] | Literal["auto"], BeforeValidator(_shares)] = "auto"

    def applied_to(self, inputs: Inputs) -> Inputs:
        channels, given = inputs.shape.channels, {name: value for name, value in self if value != "auto"}
        for name in given.keys() & {"mean", "deviation"}:
            if len(values := given.pop(name)) not in (1, channels):
                raise Error(f"preprocessing.{name} has {len(values)} numbers, but the input has {channels} channels.")
            inputs = inputs.changed(**{name: tuple(255 * value for value in values) * (channels // len(values))})
        shape = Shape(channels, *given.pop("size", inputs.shape[1:]))
        if shape == inputs.shape and not given:
            return inputs
        return inputs.changed(shape=shape, resizing=(inputs.resizing or Resizing()).changed(**given))
