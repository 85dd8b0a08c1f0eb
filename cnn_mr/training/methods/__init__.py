"""How mappers and reducers share the training. A new method is registered here."""

from typing import Any, Literal

from cnn_mr.descriptions import Description
from cnn_mr.training.methods.full_batch import FullBatch, FullBatchSettings
from cnn_mr.training.methods.local_sgd import LocalSgd, LocalSgdSettings
from cnn_mr.training.methods.method import Method
from cnn_mr.training.methods.ring import Ring

METHODS: dict[str, type[Method[Any]]] = {"local-sgd": LocalSgd, "ring": Ring, "full-batch": FullBatch}


class MethodKeys(Description):
    """The recipe's choice of method, and each `section` of settings that a method reads."""

    method: Literal[*METHODS] = "local-sgd"  # type: ignore[valid-type]
    local_sgd: LocalSgdSettings = LocalSgdSettings()
    full_batch: FullBatchSettings = FullBatchSettings()

    @property
    def chosen_method(self) -> Method[Any]:
        method = METHODS[self.method]
        return method(getattr(self, method.section))
