"""What differs between runs, in a few short settings."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from cnn_mr.training.recipe import TrainingModel

Settings = dict[str, Any]
# Keys of the recipe that the main settings say, or that change no weight.
_SAID = "layers", "freeze", "learning_rate", "batch", "method", "seed", "stop", "preprocessing", "pipeline"


def differences(models: Sequence[TrainingModel], samples: Mapping[str, tuple[int, int]]) -> list[Settings]:
    """`samples` has the number and a hash of the training samples, by the fingerprints of the data sets that remain.

    A network, a method and a number of shards bring many defaults along.
    Those count only if the user has set them, or the runs are alike.
    """
    data = [samples.get(model.metadata.fingerprint, (0, model.metadata.fingerprint)) for model in models]
    main, others = list(map(_main, models, (count for count, _ in data))), list(map(_others, models))
    _tell_apart(main, "network", [model.recipe.layers for model in models], "{} (variant {})")
    _tell_apart(main, "data", data, "{} (set {})")
    telling = {key for model in models for key in model.metadata.overrides}
    for (first, ours), (second, theirs) in combinations(zip(main, others, strict=True), 2):
        if all(first.get(key) == second.get(key) for key in ("network", "trains", "method", "shards")):
            telling |= {key for key in ours.keys() & theirs.keys() if ours[key] != theirs[key]}
    sections = tuple(f"{key}." for key in telling)
    told = ({key: value for key, value in row.items() if f"{key}.".startswith(sections)} for row in others)
    rows = [own | rest for own, rest in zip(main, told, strict=True)]
    # Another program's model has no settings of training, which makes no difference between the others.
    keys = differing([{key: row[key] for key in ("network", "size")} for row in rows])
    keys += differing([row for row, model in zip(rows, models, strict=True) if model.metadata.fingerprint])
    return [{key: row.get(key) for key in keys} for row in rows]


def differing(rows: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]


def in_words(value: Any) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:g}"
        case list() | tuple():
            return ", ".join(map(in_words, value))
        case dict():
            return ", ".join(f"{key} {in_words(inner)}" for key, inner in value.items())
    return str(value)


def _main(model: TrainingModel, samples: int) -> Settings:
    metadata, recipe, shape = model.metadata, model.recipe, model.metadata.inputs.shape
    origin = metadata.origin and metadata.origin.name
    network = {
        "network": metadata.network or origin or f"{len(model.graph.nodes)} layers",
        "size": f"{shape.height}×{shape.width}" if model.task.takes_images else shape.width,
    }
    if not metadata.fingerprint:  # Another program has trained it.
        return network
    return network | {
        "trains": {None: "all layers", "all": "head"}.get(recipe.freeze, f"after {recipe.freeze}"),
        "lr": dict(_flat(recipe.fields())).get(recipe.chosen_method.learning_rate_key),
        "batch": recipe.batch,
        "method": recipe.method,
        "iterations": metadata.iteration,
        "shards": metadata.shards,
        "seed": recipe.seed,
        "data": f"{samples:,} samples" if samples else "gone",
    }


def _others(model: TrainingModel) -> Settings:
    if not model.metadata.fingerprint:
        return {}
    recipe, inputs = model.recipe, model.metadata.inputs
    flat = dict(_flat({key: value for key, value in recipe.fields().items() if key not in _SAID}))
    flat.pop(recipe.chosen_method.learning_rate_key, None)
    resizing = dict(_flat(inputs.resizing.fields(), "preprocessing.")) if inputs.resizing else {}
    layers = {key: value for key, value in model.metadata.overrides.items() if key.startswith(("layers.", "layers["))}
    return flat | resizing | layers


def _flat(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]


def _tell_apart(rows: Sequence[Settings], key: str, contents: Sequence[object], pattern: str) -> None:
    """Numbers the different contents that have the same words."""
    named = [(row, row[key], content) for row, content in zip(rows, contents, strict=True) if key in row]
    for row, words, content in named:
        kinds = list(dict.fromkeys(other for _, name, other in named if name == words))
        if len(kinds) > 1:
            row[key] = pattern.format(words, kinds.index(content) + 1)
