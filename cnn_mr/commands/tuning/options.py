"""The options of `tune`, and the trials that its `--try` spells out."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field

from cnn_mr.commands.options import TextsOrDict
from cnn_mr.commands.train_options import TrainOptions, as_json
from cnn_mr.datasets.folds import MAX_FOLDS
from cnn_mr.errors import Error
from cnn_mr.options import Address, Callback, Count, Flag, Keyword, Number, Switch, flag_for
from cnn_mr.training.overrides import parse_settings
from cnn_mr.training.recipe import Recipe
from cnn_mr.training.recipe_file import read_yaml

# Flags of `train` and dotted keys of the recipe, with their values.
Settings = dict[str, Any]

# Each run holds a lock, and so an open file.
MAX_RUNS = 500
USUAL_BUDGET = 8.0
_FLAGS = ["recipe", "init", "shards", *(name for name, flag in TrainOptions.declared().items() if flag.sets)]


class TuneOptions(TrainOptions):
    out: Annotated[Address, Flag("The folder for the trials.", "STUDY")]
    try_: Annotated[
        TextsOrDict,
        Flag(
            "Values for a flag of `train` or a key of the recipe, as in lr=1e-4,3e-4 or freeze=all,none. "
            "Repeat it to try every combination.",
            "KEY=V1,V2",
        ),
    ] = ()
    folds: Annotated[
        Count | None, Field(ge=2, le=MAX_FOLDS), Flag("Judge each trial by cross-validation in so many folds.", "K")
    ] = None
    budget: Annotated[
        Number | None,
        Field(ge=1),
        Flag(f"Allow N times the arithmetic of the first trial. Default without --try: {USUAL_BUDGET:g}.", "N"),
    ] = None
    resume: Annotated[Switch, Flag("Go on with the study in --out, if there is one.")] = False
    dry_run: Annotated[Switch, Flag("Say what it would try and cost, and touch nothing.")] = False
    progress: Annotated[Callback, Keyword("Is given the status, in the form of the result, after each round.")] = None

    def grid(self) -> list[Settings]:
        """Every combination. With nothing to try, that is the default run."""
        tried: dict[str, list[Any]] = {}
        for key, values in self.try_.items() if isinstance(self.try_, Mapping) else map(_parsed, self.try_):
            if self._key_of(key) in map(self._key_of, tried):
                raise Error(f"--try has {key} twice.\nGive its values together, with commas between them.")
            if self._key_of(key) in self.overrides or (_keyword(key) in _FLAGS and getattr(self, _keyword(key))):
                raise Error(f"{key} is both set and tried.\nLeave out one of the two.")
            if not (checked := [_checked(key, value) for value in _listed(values)]):
                raise Error(f"--try has no value for {key}.")
            tried[key] = list({repr(value): value for value in checked}.values())
        if (runs := math.prod(map(len, tried.values())) * (1 + (self.folds or 0))) > MAX_RUNS:
            raise Error(f"that would be {runs:,} runs, with the folds, and the limit is {MAX_RUNS}.\nTry fewer values.")
        return [dict(zip(tried, values, strict=True)) for values in itertools.product(*tried.values())]

    def for_trial(self, settings: Settings) -> TrainOptions:
        """Those of the `train` that gives the same weights."""
        flags = {_keyword(key): value for key, value in settings.items() if _keyword(key) in _FLAGS}
        keys = {key: value for key, value in settings.items() if _keyword(key) not in _FLAGS}
        stated = self.set if isinstance(self.set, Mapping) else parse_settings(self.set)
        return self.changed(**{name: _as_option(name, value) for name, value in flags.items()}, set={**stated, **keys})

    def _key_of(self, key: str) -> str:
        return (self.declared()[_keyword(key)].sets if _keyword(key) in _FLAGS else "") or key


def in_words(settings: Settings) -> str:
    return ", ".join(f"{key}={_spelt(value)}" for key, value in settings.items()) or "the default"


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:g}" if isinstance(value, float) else json.dumps(value)


def _keyword(key: str) -> str:
    return key.replace("-", "_")


def _parsed(text: str) -> tuple[str, Any]:
    """A recipe's values are YAML, in which a list or a section may have commas of its own."""
    key, _, values = (part.strip() for part in text.partition("="))
    if not (key and values):
        raise Error(f"--try takes KEY=V1,V2, as in lr=1e-4,3e-4, not `{text}`.")
    if _keyword(key := key.removeprefix("--")) in _FLAGS:
        listed = values[1:-1] if values.startswith("[") and values.endswith("]") else values
        return key, list(filter(None, map(str.strip, listed.split(","))))
    return key, read_yaml(f"[{values}]", f"the values of --try {key}")


def _listed(values: Any) -> Iterable[Any]:
    return values if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else [values]


def _checked(key: str, value: Any) -> Any:
    """In the form of JSON."""
    if (keyword := _keyword(key)) not in _FLAGS:
        if key.partition(".")[0].partition("[")[0] not in Recipe.model_fields:
            flags = ", ".join(flag_for(name)[2:] for name in _FLAGS)
            raise Error(
                f"--try cannot vary `{key}`.\nIt takes a key of the recipe, such as local_sgd.epochs, or: {flags}."
            )
        return as_json(value)
    try:
        value = _as_option(keyword, value)
    except Error as error:
        raise Error(f"in --try {key}=V1,V2: {error}") from error
    if keyword == "size" and value:
        return value[0] if value[0] == value[1] else "{}x{}".format(*value)
    return as_json(value)


def _as_option(keyword: str, value: Any) -> Any:
    return getattr(TrainOptions.checked(dataset="source", out="run", **{keyword: value}), keyword)
