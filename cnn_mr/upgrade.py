"""Brings what an earlier format stored to today's form, as it is opened. No other code knows an old name or format."""

import re
from collections.abc import Mapping
from typing import Any, Literal

Kind = Literal["recipe", "checkpoint", "data set", "predictions"]

# Each old key of a recipe, with the sections that had it. Dropout's `rate` was never renamed.
_RENAMED = [
    (r"layers\.\d+", "maps", "channels"),
    (r"local_sgd", "passes", "epochs"),
    (r"local_sgd\.inner|local_sgd\.outer|full_batch\.optimizer", "rate", "learning_rate"),
]
_BITS = [None, *range(8, 17)]


def upgraded(kind: Kind, stored: Mapping[str, Any]) -> dict[str, Any]:
    """`stored` has yet to be validated, and what is malformed in it is left for that to find.

    A field that was only added needs nothing here: its default is what the earlier formats meant.
    """
    fields = dict(stored)
    if kind in ("checkpoint", "data set") and isinstance(inputs := fields.get("inputs"), dict):
        fields["inputs"] = _with_levels(inputs)
    match kind:
        case "recipe":
            fields = _renamed(stored, "")
        case "checkpoint":
            fields["recipe"] = _with_full_steps(_renamed(fields.get("recipe"), ""))
            overrides = dict(fields.get("overrides", {}))
            fields["overrides"] = dict(_override(key, value) for key, value in overrides.items())
        case "data set" if fields["format_version"] < 3:
            fields["has_picture_metadata"] = fields["shards"][0].get("holds") == "photographs"
            fields["has_checksum"] = fields["format_version"] > 1 or "sha256" in fields
        case "predictions":  # None means that it is not known.
            fields = {"network": None, "checksums": None} | fields
    return fields


def as_hashed(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Stored hashes are of a model's inputs with `bits` in the place of the levels, wherever that says as much."""
    levels = inputs["levels"]
    same = [bits for bits in _BITS if _levels_of(bits) in (levels, levels["range"] or levels | {"basis": "format"})]
    return dict(("bits", same[0]) if name == "levels" and same else (name, value) for name, value in inputs.items())


def _with_full_steps(recipe: Any) -> Any:
    """A short batch took a full step then."""
    if isinstance(recipe, dict) and isinstance(local_sgd := recipe.get("local_sgd"), dict):
        local_sgd.setdefault("scale_short_batches", False)
    return recipe


def _with_levels(inputs: dict[str, Any]) -> dict[str, Any]:
    if inputs.get("bits") not in _BITS or "levels" in inputs:
        return inputs
    return {name: value for name, value in inputs.items() if name != "bits"} | {
        "levels": _levels_of(inputs.get("bits"))
    }


def _levels_of(bits: int | None) -> dict[str, Any]:
    """No range was measured then. Without --bits, each picture went by its format, however dark that left it."""
    return {"range": [[0, 2**bits - 1]] if bits else [], "bands": [], "basis": "format"}


def _new_name(section: str, key: object) -> Any:
    return next((new for sections, old, new in _RENAMED if key == old and re.fullmatch(sections, section)), key)


def _renamed(value: Any, section: str, depth: int = 0) -> Any:
    """As plain dicts and lists. A key that is there under both names keeps the old one, and is refused."""

    def inner(key: object, item: Any) -> Any:
        return _renamed(item, f"{section}.{key}".removeprefix("."), depth + 1) if depth < 3 else item

    if isinstance(value, Mapping):
        names = {key: name for key in value if (name := _new_name(section, key)) not in value}
        return {names.get(key, key): inner(key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(number, item) for number, item in enumerate(value, 1)]
    return value


def _override(key: str, value: object) -> tuple[str, object]:
    key = "learning_rate" if key == "--lr" else key.replace("[", ".").replace("]", "")
    section, dot, last = key.rpartition(".")
    return section + dot + _new_name(section, last), _renamed(value, key)
