"""A weight for each class, which several losses take."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from cnn_mr.descriptions import NonNegative, Positive
from cnn_mr.errors import Error
from cnn_mr.graph.losses.loss import Loss
from cnn_mr.graph.tensors import Vector


def _keys_as_text(value: Any) -> Any:
    """YAML reads the class 7 as a number."""
    return {str(key): weight for key, weight in value.items()} if isinstance(value, dict) else value


KeysAsText = BeforeValidator(_keys_as_text)
Given = Positive | tuple[NonNegative, ...] | dict[str, NonNegative]


class ClassWeighted(Loss):
    """`alpha` is one weight for all classes, one for each in order, some by name, or from the class counts."""

    alpha: Annotated[Given | Literal["balanced"], KeysAsText] = 1.0

    def resolved(self, counts: Mapping[str, int]) -> Self:
        match self.alpha:
            case dict(named):
                if unknown := [name for name in named if name not in counts]:
                    raise Error(f"loss.alpha names the class `{unknown[0]}`, which the data set does not have.")
                each = tuple(named.get(name, 1.0) for name in counts)
            case tuple(each):
                if len(each) != len(counts):
                    raise Error(f"loss.alpha has {len(each)} numbers, but there are {len(counts)} classes.")
            case str():
                each = self._from_counts(list(counts.values()))
            case _:
                each = (self.alpha,) * len(counts)
        if not any(weight * count for weight, count in zip(each, counts.values(), strict=True)):
            raise Error("loss.alpha gives every training sample a weight of zero.")
        # What belongs to classes stays under their names, so that it cannot be applied to others by mistake.
        by_name = isinstance(self.alpha, dict | str)
        return self.changed(alpha=dict(zip(counts, each, strict=True)) if by_name else each)

    def constants(self) -> dict[Vector, NDArray[np.float64]]:
        assert isinstance(self.alpha, tuple | dict), "a run's recipe is resolved"
        each = list(self.alpha.values() if isinstance(self.alpha, dict) else self.alpha)
        return {Vector("alpha", len(each)): np.array(each)}

    @property
    def follows_class_shares(self) -> bool:
        [weights] = self.constants().values()
        return not np.ptp(weights)

    def _from_counts(self, counts: Sequence[int]) -> tuple[float, ...]:
        """Every class weighs the same in all, and the mean over the samples stays 1."""
        even = sum(counts) / sum(map(bool, counts))
        return tuple(even / count if count else 1.0 for count in counts)
