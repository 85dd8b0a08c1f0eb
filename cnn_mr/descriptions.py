"""The base of everything that a recipe can name."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, field_validator


class Description(BaseModel):
    """Immutable settings. A description holds no arrays and knows no back end."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def filled_in(self, **values: Any) -> Self:
        """With these values for those of the fields that are `auto`."""
        return self.changed(**{name: value for name, value in values.items() if getattr(self, name) == "auto"})

    def changed(self, **values: Any) -> Self:
        """A copy with these values, which are not validated."""
        return self.model_copy(update=values)

    def fields(self) -> dict[str, Any]:
        """As they are stored."""
        return self.model_dump(mode="json", by_alias=True)


class UserClass(Description):
    """A class in a user's module, as `module.Class`, and the keywords that it is made with."""

    name: str
    options: dict[str, JsonValue] = Field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.name)  # Its options have no hash.

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name.count(".") != 1 or not all(map(str.isidentifier, name.split("."))):
            raise ValueError("should be a module and a class, such as my_layers.Swish")
        return name

    @property
    def module(self) -> str:
        return self.name.partition(".")[0]

    def user_modules(self) -> list[str]:
        return [self.module]


def _refuse_yes_and_no(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


_Number = BeforeValidator(_refuse_yes_and_no)
Count = Annotated[int, Field(ge=1, lt=2**31), _Number]
Whole = Annotated[int, Field(ge=0, lt=2**31), _Number]
Positive = Annotated[float, Field(gt=0), _Number]
NonNegative = Annotated[float, Field(ge=0), _Number]
Fraction = Annotated[float, Field(ge=0, lt=1), _Number]

# Lets a recipe say `relu` for `{type: relu}`.
NameAlone = BeforeValidator(lambda value: {"type": value} if isinstance(value, str) else value)
