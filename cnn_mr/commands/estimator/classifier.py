"""The estimator. A fitted one holds its checkpoint's bytes, and so needs no folder."""

import logging
import secrets
from dataclasses import replace
from functools import cached_property
from inspect import Parameter, Signature, unwrap
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from cnn_mr.checkpoints import file
from cnn_mr.commands.dataframes import PandasFrame
from cnn_mr.commands.estimator.frames import Columns, source_of
from cnn_mr.commands.estimator.inputs import BadInput, Labels, as_pictures, as_squares, of_one_size_or_saved
from cnn_mr.commands.load import Classifier as LoadedModel
from cnn_mr.commands.load import load
from cnn_mr.commands.opening import open_to_use
from cnn_mr.commands.train import train
from cnn_mr.commands.train_options import TrainOptions
from cnn_mr.datasets.readers.options import Reading, ReadingOptions
from cnn_mr.storage.temporary import temporary_folder

log = logging.getLogger(__name__)

_KEYWORDS = {
    name: Parameter(name, Parameter.KEYWORD_ONLY, default=None if field.is_required() else field.default)
    for name, field in TrainOptions.model_fields.items()
    if name not in ("dataset", "dry_run")
}
_SIGNATURE = Signature([Parameter("self", Parameter.POSITIONAL_OR_KEYWORD), *_KEYWORDS.values()])


class FitOptions(TrainOptions):
    @property
    def reading(self) -> Reading:
        """scikit-learn has split the pictures already, so one in a folder called `test` is for training too."""
        return super().reading.changed(splits_by_folders=False)


class Classifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier of images. Its parameters are the keywords of `train`, and `out` is optional.

    X is an array of images or of flattened squares, a list or Series of paths or images, or a DataFrame with a
    column of pictures or with a column for each pixel. y has a class for each, or a row of 0 and 1 for tags.

    A fitted one has `classes_`, `result_` (what `train` returned), `model_` (what `load` would), `checkpoint_` (the
    bytes of a checkpoint's file) and `run_` (the run's folder, or None without `out`).
    """

    # Pickles name the public class, and so outlast a move of this file.
    __module__ = "cnn_mr"
    # The `out` of the estimator that this is a clone of, and the one that it was last fitted with.
    _inherited_out: object = None
    _used_out: object = None

    def __init__(self, **options: Any) -> None:
        given = _SIGNATURE.bind(self, **options)
        given.apply_defaults()
        for name, value in given.kwargs.items():
            setattr(self, name, value)

    # scikit-learn reads the parameters from here.
    __init__.__signature__ = _SIGNATURE  # type: ignore[attr-defined]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Without `y`, the labels are a DataFrame's own."""
        with temporary_folder() as folder:
            # X is no source yet, but the parameters are checked before it is read.
            keywords = {name: getattr(self, name) for name in _KEYWORDS} | {"out": self.out or folder / "run"}
            options = self._apart(FitOptions.checked(dataset="X", **keywords))
            columns = Columns(X, options.reading) if isinstance(X, PandasFrame) else None
            pictures = self._as_images(columns.pictures() if columns else X, reset=True)
            labels = Labels.of(self._labels_in(X) if y is None else y, options.task)
            if len(pictures) != len(labels.given):
                raise BadInput(f"X has {len(pictures):,} samples, but y has {len(labels.given):,}.")
            pictures = of_one_size_or_saved(pictures, folder)
            source = source_of(pictures, labels.given, columns.groups() if columns else {}, options.reading)
            result = unwrap(train)(options.changed(task=labels.task, **source))
            checkpoint = open_to_use(options.out, options.storage, options.code).checkpoint
            file.write(replace(checkpoint, optimizer={}, carried={}), path := folder / "model.h5")
            self.checkpoint_ = path.read_bytes()
        self.classes_, self.result_, self.run_ = labels.classes, result, options.out if self.out else None
        self._names, self._has_tags, self._used_out = labels.names, labels.are_tags, self.out
        self._file_column = columns.files if columns else None
        self.model_ = self._loaded()
        return self

    def _apart(self, options: FitOptions) -> FitOptions:
        """A clone trains beside `out` and never in it, since many may be fitted at once and in any order."""
        is_refitted = self.out == self._used_out and not (options.resume or options.overwrite)
        if not self.out or not (self.out == self._inherited_out or is_refitted):
            return options
        suffix = secrets.token_hex(4)
        out = f"{options.out.rstrip('/')}-{suffix}"
        log.info("%s is for another fit, so this run is in %s.", options.out, out)
        return options.changed(out=out, tensorboard=options.tensorboard and f"{options.tensorboard}/{suffix}")

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """A row for each image, in the order of `classes_`."""
        images = self._to_predict(X)
        columns = dict(zip(map(str, self.model_.classes), self.model_.probabilities(images).T, strict=True))
        # A class is unknown to the model if all its pictures were skipped.
        found = np.column_stack([columns.get(name, np.zeros(len(images))) for name in self._names]).astype(np.float64)
        if self._has_tags:
            return found
        # Some losses give each class a probability of its own, but scikit-learn's metrics need a sum of 1.
        found = np.maximum(found, np.finfo(np.float64).tiny)
        return np.asarray(found / found.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> NDArray[Any]:
        """Each image's likeliest class, or its row of 0 and 1 for the tags."""
        check_is_fitted(self)
        if not self._has_tags:
            return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])
        answers = [set(map(str, tags)) for tags in self.model_.predict(self._to_predict(X))]
        return np.array([[name in tags for name in self._names] for tags in answers], int)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. Without `y`, the labels are a DataFrame's own."""
        return float(super().score(X, self._labels_in(X) if y is None else y, sample_weight))

    def _reading(self) -> Reading:
        return Reading.checked(**{name: getattr(self, name) for name in ReadingOptions.model_fields})

    def _labels_in(self, X: Any) -> Any:
        if not isinstance(X, PandasFrame):
            raise BadInput("a Classifier requires y to be passed, but the target y is None.")
        return Columns(X, self._reading()).labels()

    def _to_predict(self, X: Any) -> Any:
        check_is_fitted(self)
        pictures = Columns(X, self._reading(), self._file_column).pictures() if isinstance(X, PandasFrame) else X
        return self._as_images(pictures, reset=False)

    def _as_images(self, X: Any, reset: bool) -> Any:
        """Only flat rows have a number of features."""
        if reset and hasattr(self, "n_features_in_"):
            del self.n_features_in_
        if isinstance(pictures := as_pictures(X), np.ndarray) and pictures.ndim == 2:
            return as_squares(validate_data(self, pictures, reset=reset, ensure_all_finite=False))
        return pictures

    @cached_property
    def model_(self) -> LoadedModel:
        return self._loaded()

    def _loaded(self) -> LoadedModel:
        with temporary_folder() as folder:
            (path := folder / "model.h5").write_bytes(self.checkpoint_)
            return load(path, code=self.code, backend=self.backend, threads=self.threads)

    def __getstate__(self) -> dict[str, Any]:
        """The model is loaded again on first use, for the machine that it is then on."""
        return {name: value for name, value in super().__getstate__().items() if name != "model_"}

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        clone._inherited_out = self.out
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "checkpoint_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = tags.classifier_tags.multi_label = True
        return tags
