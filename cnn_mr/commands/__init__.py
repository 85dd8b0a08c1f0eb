"""One function for each command. Each returns what `--json` prints."""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature, get_annotations
from keyword import iskeyword
from typing import Any, TypeVar

from cnn_mr.options import Options

Given = TypeVar("Given", bound=Options)
Result = TypeVar("Result")


def command(function: Callable[[Given], Result]) -> Callable[..., Result]:
    """Makes it take the fields of its `options`, which are checked before anything is read or written."""
    model = options_of(function)
    parameters = [
        Parameter(
            name, Parameter.POSITIONAL_OR_KEYWORD, default=Parameter.empty if field.is_required() else field.default
        )
        if field.is_required() or field.kw_only is False
        else Parameter(name, Parameter.KEYWORD_ONLY, default=field.default)
        for name, field in model.model_fields.items()
    ]
    signature = Signature(sorted(parameters, key=lambda parameter: parameter.kind))

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Result:
        keywords = {name + "_" * iskeyword(name): value for name, value in keywords.items()}
        return function(model.checked(**signature.bind(*arguments, **keywords).arguments))

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def options_of(function: Callable[[Given], Any]) -> type[Given]:
    model: type[Given] = get_annotations(function)["options"]
    return model
