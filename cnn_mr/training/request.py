"""What a `train` command says about the recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.errors import Error
from cnn_mr.runtime.user_code import Sources, needed, read_modules
from cnn_mr.training.overrides import overridden
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.recipe import Recipe
from cnn_mr.training.recipe_file import BUILT_IN, read_fields


class GivenRecipe(NamedTuple):
    """`fields` have yet to be validated. A recipe that was read from a file has its `path`."""

    name: str = ""
    fields: Mapping[str, Any] = {}
    path: Path | None = None

    @classmethod
    def named(cls, name: str) -> "GivenRecipe":
        return cls(name, read_fields(name), None if name in BUILT_IN else Path(name))


@dataclass(frozen=True)
class Request:
    """`overrides` are dotted keys of the recipe. `chosen` names the default network, if the user has named none.

    The keys that `choices` set lie over the recipe, and under the overrides.
    """

    recipe: GivenRecipe = field(default_factory=GivenRecipe)
    overrides: Mapping[str, Any] = field(default_factory=dict)
    init: Pretrained | None = None
    code: Sources = field(default_factory=dict)
    chosen: str = ""
    choices: tuple[Choice, ...] = ()

    @property
    def name(self) -> str:
        """What messages call the recipe."""
        return self.recipe.name or (self.init.origin if self.init else self.chosen)

    @property
    def has_layers(self) -> bool:
        return "layers" in self.recipe.fields

    @cached_property
    def stated(self) -> dict[str, Any]:
        """All the keys that the user has set, in either way."""
        return overridden(self.recipe.fields, self.overrides)

    @property
    def chosen_keys(self) -> dict[str, Any]:
        return {key: value for choice in self.choices for key, value in choice.keys.items()}

    def leaves_open(self, key: str) -> bool:
        """Whether the data may decide a dotted key. A built-in recipe is no word of the user's."""
        stated = overridden({}, self.overrides) if self.recipe.name in BUILT_IN else self.stated
        section, _, name = key.partition(".")
        if section not in stated:
            return True
        if not name or (section == "augmentation" and self._states_augmentation):
            return False
        return isinstance(stated[section], Mapping) and name not in stated[section]

    @property
    def _states_augmentation(self) -> bool:
        """The whole of it."""
        is_in_a_file = "augmentation" in self.recipe.fields and self.recipe.name not in BUILT_IN
        return is_in_a_file or "augmentation" in self.overrides

    def choosing(self, choice: Choice) -> "Request":
        """In the place of any earlier choice on its subject."""
        choices = {earlier.subject: earlier for earlier in (*self.choices, choice)}
        return replace(self, choices=tuple(choices.values()))

    def code_for(self, recipe: Recipe, origin: object, known: Mapping[str, str]) -> Sources:
        """Giving a recipe file asks for the modules that it names and that lie beside it."""
        given, beside = self.recipe, []
        if given.path:
            parts = [*(recipe.layers if self.has_layers else ()), *([recipe.loss] if "loss" in given.fields else ())]
            named = dict.fromkeys(name for part in parts for name in part.user_modules())
            beside = [given.path.with_name(f"{name}.py") for name in named if name not in self.code]
        if path := next((path for path in beside if not path.exists()), None):
            raise Error(f"{given.name} names the module {path.stem}, but {path} does not exist.\nName it with --code.")
        if unused := next((name for name in self.code if name not in recipe.user_modules()), None):
            raise Error(f"--code gives {unused}.py, but {origin} names no module {unused}.")
        return needed({**read_modules(beside), **self.code}, recipe.user_modules(), origin, known)
