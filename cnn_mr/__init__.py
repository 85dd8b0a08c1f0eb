"""Train convolutional networks as MapReduce jobs. These names, and the command line, are the whole public API."""

import threading as _threading
from importlib import import_module
from typing import TYPE_CHECKING

from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted

if TYPE_CHECKING:
    from cnn_mr.commands.compare import compare
    from cnn_mr.commands.compress import compress
    from cnn_mr.commands.demo import demo
    from cnn_mr.commands.diff import diff
    from cnn_mr.commands.doctor import doctor
    from cnn_mr.commands.estimator.classifier import Classifier as Classifier
    from cnn_mr.commands.evaluate import evaluate
    from cnn_mr.commands.explain import explain
    from cnn_mr.commands.export import export
    from cnn_mr.commands.generate import generate
    from cnn_mr.commands.inspect import inspect
    from cnn_mr.commands.load import load
    from cnn_mr.commands.predict import predict
    from cnn_mr.commands.prepare import prepare
    from cnn_mr.commands.report import report
    from cnn_mr.commands.train import train
    from cnn_mr.commands.tune import tune
else:
    # Threads that import one package's modules in different orders can be handed a module that is half made.
    _importing = _threading.RLock()

    # Each function is imported on first use. A task needs none, and the command line must first get ready for Ctrl-C.
    def __getattr__(name: str) -> object:
        if name not in (*__all__, "Classifier"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "estimator.classifier" if name == "Classifier" else name
        with uninterrupted(), _importing:
            return getattr(import_module(f"{__name__}.commands.{module}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


# `Classifier` is public too. It is not listed, since `import *` must work without scikit-learn.
__all__ = [
    "Error",
    "compare",
    "compress",
    "demo",
    "diff",
    "doctor",
    "evaluate",
    "explain",
    "export",
    "generate",
    "inspect",
    "load",
    "predict",
    "prepare",
    "report",
    "train",
    "tune",
]
