"""Changes single keys of a recipe, before it is validated."""

import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any

from cnn_mr.errors import Error
from cnn_mr.training.recipe_file import read_yaml
from cnn_mr.training.yaml_limits import MAX_DEPTH


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """Each is KEY=VALUE, and the value is YAML."""
    parsed = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not (equals and key.strip() and value.strip()):
            raise Error(f"--set takes KEY=VALUE, as in local_sgd.epochs=2, not `{setting}`.")
        parsed[key.strip()] = read_yaml(value, f"the value of --set {key}")
    return parsed


def overridden(fields: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `overrides` are dotted, and count a list's items from 1. A new `type` is set first."""
    result = copy.deepcopy(dict(fields))
    for key in sorted(overrides, key=lambda key: (key.count("."), not key.endswith("type"))):
        *steps, last = re.split(r"[.\[]", key.replace("]", ""))
        if len(steps) >= MAX_DEPTH:
            raise Error(f"--set {key[:40]}… is nested past the limit of {MAX_DEPTH} levels.")
        place: Any = result
        for step in steps:
            index = _index(place, step, key)
            inner = place.get(index) if isinstance(place, dict) else place[index]
            if not isinstance(inner, dict | list):
                place[index] = {"type": inner} if isinstance(inner, str) else {}
            place = place[index]
        if last == "type" and isinstance(place, dict) and place.get(last) != overrides[key]:
            for name in place.keys() - {"id", "from"}:  # They were the other type's.
                del place[name]
        place[_index(place, last, key)] = copy.deepcopy(overrides[key])
    return result


def merged(fields: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` replaces keys one by one, and goes into sections to do so, unless it changes their `type`."""
    result = dict(fields)
    for key, value in given.items():
        section = result.get(key)
        if isinstance(section, Mapping) and isinstance(value, Mapping):
            is_same_type = value.get("type", section.get("type")) == section.get("type")
            value = merged(section, value) if is_same_type else value
        result[key] = value
    return result


def _index(place: Any, step: str, key: str) -> Any:
    if isinstance(place, dict):
        return step
    if isinstance(place, list) and step.isdecimal() and 1 <= int(step) <= len(place):
        return int(step) - 1
    raise Error(f"--set {key}: the recipe has no `{step}` there. A list's items count from 1.")
