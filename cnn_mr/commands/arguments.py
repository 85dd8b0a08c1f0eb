"""Checks the arguments of a public function against its annotations, before anything is read or written."""

import functools
import inspect
import os
import reprlib
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from cnn_mr.commands.dataframes import DataFrame
from cnn_mr.commands.runner_options import DEFAULTS
from cnn_mr.errors import Error

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_NAMES: dict[object, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    os.PathLike: "a path",
    Callable: "a function",
    Sequence: "a list",
    Mapping: "a dict",
    tuple: "a pair",
    DataFrame: "a Spark DataFrame",
}
# Only the words that Python reads as they are meant. It would take "no" for true.
_SPELT_FLAGS = ("", "1", "y", "yes", "on", "true")


class WrongType(Error, TypeError):
    """Whoever catches either gets it."""


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A value with only one meaning is converted, such as NumPy's numbers, 3.0 for 3, or a generator for a list.

    The text of an `Annotated` parameter is added to its error. `**options` become the keywords that they stand for.
    """
    signature = _with_options(inspect.signature(function))

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        bound = signature.bind(*arguments, **keywords)
        for name, value in bound.arguments.items():
            annotation, advice = signature.parameters[name].annotation, ""
            if typing.get_origin(annotation) is Annotated:
                annotation, advice = typing.get_args(annotation)
            try:
                bound.arguments[name] = _converted(value, annotation)
            except (TypeError, ValueError, OverflowError):
                found = f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else reprlib.repr(value)
                raise WrongType(f"`{name}` must be {_described(annotation)}, not {found}. {advice}".strip()) from None
        return function(*bound.args, **bound.kwargs)

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def _with_options(signature: inspect.Signature) -> inspect.Signature:
    *parameters, last = signature.parameters.values()
    if last.kind is not last.VAR_KEYWORD:
        return signature
    for name, kind in typing.get_type_hints(*typing.get_args(last.annotation)).items():
        parameters.append(inspect.Parameter(name, last.KEYWORD_ONLY, default=DEFAULTS.get(name), annotation=kind))
    return signature.replace(parameters=parameters)


def _kind(annotation: Any) -> Any:
    return typing.get_origin(annotation) or annotation


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    return typing.get_args(annotation) if _kind(annotation) in (UnionType, typing.Union) else (annotation,)


def _converted(value: Any, annotation: Any) -> Any:
    if annotation in (ArrayLike, Any, inspect.Parameter.empty):  # The readers of arrays say what is wrong with one.
        return value
    for alternative in _alternatives(annotation):
        with suppress(TypeError, ValueError):
            return _as(value, _kind(alternative), typing.get_args(alternative))
    if isinstance(value, int | str) and not value and NoneType in _alternatives(annotation):  # `verbose and print`
        return None
    raise TypeError


def _as(value: Any, kind: Any, parts: tuple[Any, ...]) -> Any:
    is_text = isinstance(value, str | bytes)
    if kind is bool and (value.lower() in _SPELT_FLAGS if is_text else isinstance(value, Real | np.bool_ | None)):
        return bool(value)
    if kind in (int, float) and value is not True and (kind is float or is_text or int(value) == value):
        return kind(value)
    if kind is Sequence and isinstance(value, Iterable) and not (is_text and value):
        return [_converted(item, parts[0]) for item in value]
    if kind is tuple and isinstance(value, tuple | list):
        return tuple(_converted(item, part) for item, part in zip(value, parts, strict=True))
    if kind is os.PathLike and isinstance(value, os.PathLike):
        _as(os.fspath(value), str, ())
        return value
    if kind in (NoneType, Callable, Mapping, DataFrame) and isinstance(value, kind):
        return value
    if kind is str and isinstance(value, str) and "\0" not in value:  # No path or option can hold that.
        return value
    raise TypeError


def _described(annotation: Any) -> str:
    kinds = {_kind(alternative): typing.get_args(alternative) for alternative in _alternatives(annotation)}
    if os.PathLike in kinds:
        kinds.pop(str, None)
    names = {kind: _NAMES[kind] for kind in kinds if kind is not NoneType}
    if Sequence in names:
        names[Sequence] += f" of {_described(kinds[Sequence][0]).removeprefix('a ')}s"
    return " or ".join(names.values())
