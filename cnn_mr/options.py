"""How a command declares an option: as one field, from which its flag, its keyword and its reference all come."""

import os
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, ValidationError
from pydantic_core import ErrorDetails

from cnn_mr.descriptions import Description
from cnn_mr.errors import Error

# What a value must be, by the type of pydantic's error, or by that type's first word.
_TYPES = {"int": "a whole number", "float": "a number", "tuple": "a list", "callable": "a function", "value": "{error}"}
_LIMITS = {
    "greater_than": "more than {gt:,.12g}",
    "greater_than_equal": "{ge:,.12g} or more",
    "less_than": "less than {lt:,.12g}",
    "less_than_equal": "{le:,.12g} or less",
    "finite_number": "a finite number",
    "literal_error": "{expected}",
}


@dataclass(frozen=True)
class Flag:
    """`value` stands for the value in --help. A flag that changes the recipe `sets` one of its dotted keys."""

    help: str
    value: str = ""
    short: str = ""
    sets: str = ""


class Argument(Flag):
    """On the command line it is given by its position. A `value` that ends in ... takes all that are left."""


class Keyword(Flag):
    """Only Python has it."""


class WrongType(Error, TypeError):
    """Whoever catches either gets it."""


class Options(Description):
    """Each field is annotated with its `Flag`."""

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """A value with only one meaning is converted, such as "3", NumPy's numbers, or a generator for a list."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise _refusal(error.errors()[0]) from None

    @classmethod
    def declared(cls) -> dict[str, Flag]:
        """A command's own come before those that it shares."""
        names = (name for base in cls.__mro__ for name in vars(base).get("__annotations__", ()))
        fields = {name: cls.model_fields[name] for name in names if name in cls.model_fields}
        return {name: flag for name, field in fields.items() for flag in field.metadata if isinstance(flag, Flag)}

    def keywords(self, *groups: type["Options"]) -> dict[str, Any]:
        """The values of these groups of options, to pass on."""
        return {name: getattr(self, name) for group in groups for name in group.model_fields}


def flag_for(keyword: str) -> str:
    return f"--{keyword.rstrip('_').replace('_', '-')}"


def _refusal(problem: ErrorDetails) -> Error:
    name, value, kind, context = str(problem["loc"][0]), problem["input"], problem["type"], problem.get("ctx", {})
    found = f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else reprlib.repr(value)
    if kind in _LIMITS:
        found = value if isinstance(value, str) else found
        return Error(f"{flag_for(name)} must be {_LIMITS[kind].format_map(context)}, not {found}.")
    wanted, _, advice = _TYPES.get(kind.partition("_")[0], "of another type").format_map(context).partition("\n")
    return WrongType(f"`{name}` must be {wanted}, not {found}. {advice}".strip())


def as_text(value: object, wanted: str = "a string") -> str:
    """pydantic's own check would refuse the name of a file that is not UTF-8. No option can hold a zero byte."""
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(wanted)
    return value


def as_address(value: object, wanted: str = "a path") -> str:
    return as_text(os.fspath(value) if isinstance(value, os.PathLike) else value, wanted)


def as_list(value: object) -> object:
    return () if value is None else [value] if isinstance(value, str | int | os.PathLike) else value


def _as_switch(value: object) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise ValueError("True or False")
    return bool(value)


def _as_number(value: object) -> object:
    if value is True or isinstance(value, bytes):
        raise ValueError("a number")
    return value


Switch = Annotated[bool, PlainValidator(_as_switch)]
Text = Annotated[str, PlainValidator(lambda value: as_text(value))]
# A local path, or an hdfs:// or s3:// address.
Address = Annotated[str, PlainValidator(lambda value: as_address(value))]
Addresses = Annotated[tuple[Address, ...], BeforeValidator(as_list)]
Integer = Annotated[int, BeforeValidator(_as_number)]
Number = Annotated[float, BeforeValidator(_as_number)]
Count = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_as_number)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_as_number)]
Fraction = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_as_number)]
Callback = Callable[..., Any] | None
