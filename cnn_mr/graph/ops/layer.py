"""An entry of a recipe's `layers`. It is one op, or shorthand for several."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer

from cnn_mr.descriptions import Description
from cnn_mr.graph.tensors import Shape

# The names of the image, and of everything but the head.
INPUT, ALL = "input", "all"
# The kind of the first of two nodes whose product stands for one matrix.
FACTOR = "factor"


class Value(NamedTuple):
    """A node's output, while a graph is being built."""

    name: str
    shape: Shape


class Builder(Protocol):
    classes: int

    def add(self, op: Any, *inputs: Value, kind: str = "") -> Value:
        """Append a node for an `Op`. It is named after its `kind`, which by default is the op's type."""


def _checked_id(name: Any) -> Any:
    if name in (INPUT, ALL):
        raise ValueError(f"should be a name other than `{INPUT}` and `{ALL}`")
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,63}", name)):
        raise ValueError("should be a letter, followed by up to 63 letters, digits, dots, dashes or underscores")
    return name


_OneOrSeveral = BeforeValidator(lambda names: [names] if isinstance(names, str) else names)


class Layer(Description):
    """`id` names its output. `from` lists its inputs; without it, the input is the layer before it."""

    # It takes two or more inputs. Any other layer takes one.
    joins: ClassVar[bool] = False

    type: str
    id: Annotated[str | None, BeforeValidator(_checked_id)] = None
    sources: Annotated[tuple[str, ...] | None, _OneOrSeveral, Field(alias="from")] = None

    @abstractmethod
    def build(self, graph: Builder, inputs: Sequence[Value]) -> Value:
        """Add its ops to the graph. The last one gives its output."""

    def user_modules(self) -> list[str]:
        """The Python modules that it needs."""
        return []

    def rank_key(self, kind: str) -> str | None:
        """The key that would store the matrix of its node of this `kind` as two factors, unless that is set already."""
        return None

    @model_serializer(mode="wrap")
    def _without_unused_wiring(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        wiring = ("id", "from", "sources")
        return {key: value for key, value in serialize(self).items() if value is not None or key not in wiring}
