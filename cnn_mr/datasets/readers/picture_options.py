"""What the user has said about the values and the bands of pictures."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainValidator

from cnn_mr.datasets.levels import AS_STORED, MAX_BANDS, Levels, Range
from cnn_mr.errors import Error
from cnn_mr.options import Flag, Integer, Options


def _numbers(value: Any, wanted: str) -> list[float]:
    try:
        numbers = np.array(value.split(",") if isinstance(value, str) else value, float).ravel().tolist()
    except (TypeError, ValueError, OverflowError):
        raise ValueError(wanted) from None
    if not numbers or not all(map(math.isfinite, numbers)):
        raise ValueError(wanted)
    return list(numbers)


def _as_range(value: object) -> Range:
    numbers = _numbers(value, wanted := "a low and a higher number, such as 0,3000, or such a pair for each band")
    pairs = tuple(zip(numbers[::2], numbers[1::2], strict=False))
    if len(numbers) % 2 or len(pairs) > MAX_BANDS or not all(1e-300 < high - low < math.inf for low, high in pairs):
        raise ValueError(wanted)
    return pairs


def _as_bands(value: object) -> tuple[int, ...]:
    numbers = _numbers(value, wanted := f"up to {MAX_BANDS} bands' numbers, counted from 1, such as 4,3,2")
    if len(numbers) > MAX_BANDS or not all(number.is_integer() and 1 <= number < 2**31 for number in numbers):
        raise ValueError(wanted)
    return tuple(map(int, numbers))


class PictureOptions(Options):
    """Every command that reads pictures has these."""

    range: Annotated[
        Annotated[Range, PlainValidator(_as_range)] | None,
        Flag("The values of black and white. Default: measured on the training pictures.", "LOW,HIGH"),
    ] = None
    bands: Annotated[
        Annotated[tuple[int, ...], PlainValidator(_as_bands)] | None,
        Flag("The bands or pages to take, from 1. Default: all, or the model's.", "4,3,2"),
    ] = None
    bits: Annotated[Integer | None, Field(ge=8, le=16), Flag("How many of their 16 bits pictures use.", "N")] = None

    def levels(self, known: Levels = AS_STORED) -> Levels:
        """What the user leaves open is as it is `known`."""
        if self.range and self.bits:
            raise Error("--bits and --range both say what is white.\nPass only one.")
        given = Levels.up_to(2**self.bits - 1) if self.bits else AS_STORED
        if self.range:
            given = known if self.range == known.range and not known.top else Levels(range=self.range, basis="user")
        return given.changed(bands=self.bands or ()).over(known)
