"""`Classifier`: `train` and `load` as a scikit-learn estimator. Nothing else in cnn-mr imports this package."""

from importlib.util import find_spec

from cnn_mr.errors import Error


class MissingExtra(Error, ImportError):
    """Whoever catches either gets it."""


if not find_spec("sklearn"):
    raise MissingExtra(
        "cnn_mr.Classifier needs scikit-learn.\n"
        "Install cnn-mr with its `sklearn` extra, or run: pip install scikit-learn"
    )
