"""Reads recipes, and explains what is wrong with one."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.descriptions import Description
from cnn_mr.errors import Error, os_errors
from cnn_mr.models.model import model_from
from cnn_mr.training.recipe import Recipe, TrainingModel
from cnn_mr.training.yaml_limits import SafeLoader, check_yaml
from cnn_mr.upgrade import upgraded

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}
MAX_BYTES = 2**20


class _Loader(SafeLoader):  # type: ignore[misc, valid-type]
    """PyYAML would let the last of two equal keys win in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return dict(super().construct_mapping(node, deep))


# PyYAML's older standard takes 1e-2 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$"), list("-+0123456789")
)


def read_fields(name: str) -> dict[str, Any]:
    """`name` is a built-in recipe or a file, which holds a recipe's keys or just a list of layers."""
    path = BUILT_IN.get(name, Path(name))
    if not path.exists():
        raise Error(f"{name} is neither a file nor a built-in recipe ({', '.join(BUILT_IN)}).")
    with os_errors(f"read {path}"), path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise Error(f"{path} is too large for a recipe (the limit is 1 MiB).")
    fields = read_yaml(content, path)
    if not isinstance(fields, list | dict):
        raise Error(f"{path} is not a recipe: it should hold keys such as `layers`, or a list of layers.")
    return upgraded("recipe", {"layers": fields} if isinstance(fields, list) else fields)


def read_yaml(content: bytes | str, path: object) -> Any:
    check_yaml(content, path)
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Error(f"{path}{line} is not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise Error(f"{path} is not UTF-8 text ({str(error).splitlines()[0]}).") from error
    except (AttributeError, LookupError, OverflowError, ValueError) as error:
        raise Error(f"{path} is not valid YAML: {error}.") from error


def parse_recipe(fields: Mapping[str, Any], origin: str) -> Recipe:
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        # A mistyped key also shows as a missing one, which says less.
        problem = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise Error(f"{origin}: {_explain(problem, error.errors(), fields)}") from error


def model_of(checkpoint: Checkpoint) -> TrainingModel:
    return model_from(checkpoint, parse_recipe(checkpoint.metadata.recipe, "the checkpoint's recipe"))


def _explain(problem: ErrorDetails, all_problems: list[ErrorDetails], fields: Any) -> str:
    place = _place(problem, fields)
    match problem["type"]:
        case "extra_forbidden" | "invalid_key":
            key = str(problem["loc"][-1])
            inside = f" in {'.'.join(place[:-1])}" if place[:-1] else ""
            if "custom" in problem["loc"][:-1]:
                return f"unknown key `{key}`{inside}.\nThe class's own keywords go under `options`."
            return f"unknown key `{key}`{inside}.{_suggest(key, _known_keys(problem))}"
        case "union_tag_invalid":
            tag, tags = problem["ctx"]["tag"], problem["ctx"]["expected_tags"].replace("'", "").split(", ")
            return f"unknown type `{tag}` in {'.'.join(place)}.{_suggest(tag, tags)}"
        case "union_tag_not_found":
            example = {"loss": "cross_entropy", "inner": "adamw", "optimizer": "lbfgs"}.get(place[-1], "conv")
            return f"{'.'.join(place)} needs a `type`, as in {{type: {example}, …}}."
        case "missing" if isinstance(problem["loc"][-1], str):
            return f"{'.'.join([*place, problem['loc'][-1]])} is missing."
        case "model_type" | "model_attributes_type":
            return f"{'.'.join(place)} should hold keys and values."
        case "too_long" if place == ["layers"]:
            return f"there are {len(fields['layers']):,} layers, past the limit of {problem['ctx']['max_length']:,}."
    # A key that takes several forms has a problem for each. The one that got furthest says most.
    forms = [form for form in all_problems if ".".join(_place(form, fields)).startswith(".".join(place))]
    problem = max(forms, key=lambda form: len("".join(_place(form, fields))))
    message = problem["msg"].removeprefix("Input ").removeprefix("Value error, ").replace("valid tuple", "list")
    message = message.partition(", unable")[0]
    words = [form["ctx"]["expected"] for form in forms if form["type"] == "literal_error" and form is not problem]
    if words and isinstance(problem["input"], str):
        message += f" or {words[0]}"
    found = f", not `{problem['input']}`" if isinstance(problem["input"], str | int | float) else ""
    return f"{'.'.join(_place(problem, fields))} {message[0].lower()}{message[1:]}{found}."


def _place(problem: ErrorDetails, fields: Any) -> list[str]:
    """The keys that lead to the problem, without pydantic's names for the members of unions. Lists count from 1."""
    place: list[str] = []
    for step in problem["loc"]:
        if isinstance(fields, list) and isinstance(step, int) and step < len(fields):
            place[-1] += f"[{step + 1}]"
            fields = fields[step]
        elif isinstance(fields, dict) and step in fields:
            place.append(str(step))
            fields = fields[step]
    return place


def _known_keys(problem: ErrorDetails) -> list[str]:
    """Those of the description that the unknown key was given to."""
    model: Any = Recipe
    for step in problem["loc"][:-1]:
        if step in model.model_fields:
            annotation = model.model_fields[step].annotation
            model = annotation if isinstance(annotation, type) and issubclass(annotation, Description) else model
        elif isinstance(step, str):
            model = next(kind for kind in _descendants(Description) if step in _types(kind))
    return [field.alias or name for name, field in model.model_fields.items()]


def _descendants(base: type[Description]) -> list[type[Description]]:
    return [kind for child in base.__subclasses__() for kind in (child, *_descendants(child))]


def _types(model: type[Description]) -> tuple[str, ...]:
    return getattr(model.model_fields["type"].annotation, "__args__", ()) if "type" in model.model_fields else ()


def _suggest(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"\nDid you mean `{close[0]}`?" if close else f"\nThe choices are: {', '.join(known)}."
