"""What a `train` command says about the recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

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
    """`overrides` are dotted keys of the recipe. `chosen` names the default network, if the user has named none."""

    recipe: GivenRecipe = field(default_factory=GivenRecipe)
    overrides: Mapping[str, Any] = field(default_factory=dict)
    init: Pretrained | None = None
    code: Sources = field(default_factory=dict)
    chosen: str = ""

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
