"""What a `train` command says about the recipe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from cnn_mr.errors import Error
from cnn_mr.runtime.user_code import Sources, needed, read_modules
from cnn_mr.tasks.task import Task
from cnn_mr.training.overrides import merged, overridden
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.recipe import Recipe
from cnn_mr.training.recipe_file import BUILT_IN, parse_recipe, read_fields

# Stands for the key that the method calls its learning rate.
LEARNING_RATE = "--lr"


class GivenRecipe(NamedTuple):
    """`fields` have yet to be validated. A recipe that was read from a file has its `path`."""

    name: str
    fields: Mapping[str, Any]
    path: Path | None = None

    @classmethod
    def named(cls, name: str) -> "GivenRecipe":
        return cls(name, read_fields(name), None if name in BUILT_IN else Path(name))

    def for_task(self, task: Task) -> "GivenRecipe":
        """A built-in one leaves out augmentation that could make the labels untrue."""
        is_unsuited = self.name in BUILT_IN and not task.augments_by_default
        return self._replace(fields={**self.fields, "augmentation": {}}) if is_unsuited else self

    def completed_by(self, base: Callable[[], Mapping[str, Any]]) -> Recipe:
        """One without layers changes the keys that it names in `base`. Its `augmentation` stands for all of that."""
        if "layers" in self.fields:
            return parse_recipe(self.fields, self.name)
        whole = {name: value for name, value in self.fields.items() if name == "augmentation"}
        return parse_recipe(merged(base(), self.fields) | whole, self.name)


@dataclass(frozen=True)
class Request:
    """None means that it says nothing.

    `keys` are the recipe's keys that have a flag of the same name, `stop` those of its stopping rule, and `overrides`
    any others, as dotted keys.
    """

    recipe: GivenRecipe | None = None
    keys: Mapping[str, Any] = field(default_factory=dict)
    stop: Mapping[str, Any] = field(default_factory=dict)
    overrides: Mapping[str, Any] = field(default_factory=dict)
    stages: int | None = None
    init: Pretrained | None = None
    code: Sources = field(default_factory=dict)

    @property
    def has_network(self) -> bool:
        return bool(self.init or (self.recipe and "layers" in self.recipe.fields))

    @property
    def freeze(self) -> object:
        return (
            self.overrides.get("freeze")
            or self.keys.get("freeze")
            or (self.recipe and self.recipe.fields.get("freeze"))
        )

    @property
    def names_optimizer(self) -> bool:
        """Whether it gives the type of the mappers' optimiser."""
        section = self.recipe.fields.get("local_sgd") if self.recipe else None
        for given in (section, self.overrides.get("local_sgd")):
            inner = given.get("inner") if isinstance(given, Mapping) else None
            if isinstance(inner, str) or (isinstance(inner, Mapping) and "type" in inner):
                return True
        return not self.overrides.keys().isdisjoint(("local_sgd.inner", "local_sgd.inner.type"))

    def applied_to(self, recipe: Recipe) -> Recipe:
        applied = self._applied_to(recipe)
        if applied.chosen_codec.is_exact:
            return applied
        section = applied.chosen_method.section
        return self._applied_to(recipe.changed(**{section: recipe.sections()[section].for_lossy_codec()}))

    def _applied_to(self, recipe: Recipe) -> Recipe:
        fields, overrides = recipe.fields() | without_none(self.keys), dict(self.overrides)
        fields["pipeline"] = recipe.pipeline.with_stages(self.stages).fields()
        fields["stop"] |= without_none(self.stop)
        learning_rate = overrides.pop(LEARNING_RATE, None)
        applied = parse_recipe(overridden(fields, overrides), "the options")
        if learning_rate is None:
            return applied
        try:
            return parse_recipe(
                overridden(applied.fields(), {applied.chosen_method.learning_rate_key: learning_rate}), ""
            )
        except Error as error:
            raise Error(
                f"{applied.chosen_method.optimizer().type} has no learning rate for --lr to set.\n"
                "Choose another optimiser, as in --set full_batch.optimizer=adam."
            ) from error

    def code_for(self, recipe: Recipe, origin: object, known: Mapping[str, str]) -> Sources:
        """Giving a recipe file asks for the modules that it names and that lie beside it."""
        beside = []
        if (given := self.recipe) and given.path:
            parts = [*(recipe.layers if "layers" in given.fields else ()), *[recipe.loss] * ("loss" in given.fields)]
            named = dict.fromkeys(name for part in parts for name in part.user_modules())
            beside = [given.path.with_name(f"{name}.py") for name in named if name not in self.code]
            for path in (path for path in beside if not path.exists()):
                raise Error(
                    f"{given.name} names the module {path.stem}, but {path} does not exist.\nName it with --code."
                )
        for name in (name for name in self.code if name not in recipe.user_modules()):
            raise Error(f"--code gives {name}.py, but {origin} names no module {name}.")
        return needed({**read_modules(beside), **self.code}, recipe.user_modules(), origin, known)


def without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
