"""scikit-learn takes a second to import, so only the tests that use it do."""

import inspect
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cnn_mr
from tests.samples import write_pictures

RECIPE = {"layers": [{"type": "dense", "units": "classes"}], "local_sgd": {"epochs": 20}, "stop": {"iterations": 1}}
NUMBERS = np.random.default_rng(0).integers(0, 3, 120)
NAMES = np.array(["top", "trouser", "shoe"])[NUMBERS]
# Noise, with a white row that tells the class.
IMAGES = np.random.default_rng(1).integers(0, 128, (120, 7, 7), np.uint8)
IMAGES[np.arange(120), 2 * NUMBERS] = 255


def classifier(**options):
    return cnn_mr.Classifier(**{"recipe": RECIPE, "threads": 1} | options)


def sha256(fitted):
    return fitted.result_["weights_sha256"]


@pytest.fixture(scope="module")
def fitted():
    return classifier().fit(IMAGES, NAMES)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Some lie in a folder called `test`."""
    folder = tmp_path_factory.mktemp("paths")
    names = write_pictures(folder, IMAGES, ["train"] * 90 + ["test"] * 30)
    return [str(folder / name) for name in names]


def test_its_parameters_are_the_keywords_of_train():
    keywords = inspect.signature(cnn_mr.train).parameters
    defaults = {name: keywords[name].default for name in keywords.keys() - {"dataset", "out", "dry_run"}}
    assert cnn_mr.Classifier().get_params() == {"out": None, **defaults}
    assert repr(cnn_mr.Classifier(lr=0.1).set_params(seed=2)) == "Classifier(lr=0.1, seed=2)"
    with pytest.raises(TypeError, match="rate"):
        cnn_mr.Classifier(rate=0.1)


def test_it_gets_the_weights_of_train_and_leaves_no_folder(tmp_path, monkeypatch):
    expected = cnn_mr.train((IMAGES, NAMES), tmp_path / "run", recipe=RECIPE)["weights_sha256"]
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    fitted = classifier().fit(IMAGES, NAMES)
    assert (sha256(fitted), fitted.run_, os.listdir(temporary)) == (expected, None, [])
    copy = pickle.loads(pickle.dumps(fitted))
    assert list(copy.predict(IMAGES)) == cnn_mr.load(tmp_path / "run").predict(IMAGES)
    assert copy.score(IMAGES, NAMES) == 1
    (tmp_path / "model.h5").write_bytes(copy.checkpoint_)
    assert cnn_mr.inspect(tmp_path / "model.h5")["weights_sha256"] == expected


@pytest.mark.parametrize("classes", [["10", "9", "2"], [10.0, -1.0, 2.0], ["Cat", "cat", "null"]], ids=str)
def test_classes_keep_their_type_and_come_in_scikit_learns_order(classes):
    y = np.array(classes)[NUMBERS]
    fitted = classifier().fit(IMAGES, y)
    assert fitted.classes_.tolist() == sorted(classes)
    assert fitted.predict(IMAGES).dtype == y.dtype
    assert (fitted.classes_[fitted.predict_proba(IMAGES).argmax(axis=1)] == y).mean() == 1


def test_rows_and_frames_of_pixels_are_their_images(fitted):
    frame = pd.DataFrame(IMAGES.reshape(120, -1)).add_prefix("pixel").assign(label=NAMES)
    assert sha256(flat := classifier().fit(frame)) == sha256(fitted)
    expected = fitted.predict_proba(IMAGES)
    for X in (frame.iloc[:, ::-1], frame.drop(columns="label"), IMAGES.reshape(120, -1).tolist(), list(IMAGES)):
        assert np.array_equal(flat.predict_proba(X), expected)
    assert flat.score(frame) == fitted.score(IMAGES, NAMES)


def test_a_frames_labels_and_splits_play_no_part_beside_y(paths):
    listed = classifier(validation=0).fit(pd.Series(paths, index=range(120, 0, -1)), NAMES)
    frame = pd.DataFrame({"label": NAMES[::-1], "path": paths, "split": ["test", "train"] * 60})
    framed = classifier(validation=0).fit(frame, NAMES)
    assert sha256(framed) == sha256(listed)
    contents = pd.DataFrame({"image": [{"bytes": Path(path).read_bytes()} for path in paths]})
    for X in (frame, frame[["path"]], frame[["path"]].to_numpy(), contents, list(map(Image.open, paths)), IMAGES):
        assert np.array_equal(framed.predict_proba(X), listed.predict_proba(paths))


def test_all_paths_are_trained_on_and_a_frames_patients_stay_together(paths, tmp_path):
    frame = pd.DataFrame({"path": paths, "patient_id": np.arange(120) // 12, "diagnosis": NAMES})
    fitted = classifier(out=tmp_path / "run", label_column="diagnosis", validation=0.2).fit(frame)
    assert fitted.result_["validation_samples"] in (24, 36)
    assert (
        fitted.result_["validation_samples"] + cnn_mr.inspect(tmp_path / "run/dataset")["splits"]["train"]["samples"]
        == 120
    )
    assert fitted.score(frame[["path"]], NAMES) == 1


def test_images_may_have_mixed_sizes():
    images = [Image.fromarray(image).resize((7 + number % 2, 7)) for number, image in enumerate(IMAGES)]
    assert classifier(size=7).fit(images, NAMES).score(list(map(np.asarray, images)), NAMES) == 1


def test_tags_are_columns_of_ticks():
    ticks = np.column_stack([NAMES == "shoe", NAMES != "top"]).astype(int)
    fitted = classifier().fit(IMAGES, ticks)
    assert (fitted.predict(IMAGES) == ticks).mean() == 1
    assert ((fitted.predict_proba(IMAGES) > 0.5) == ticks).mean() == 1


def test_clones_and_second_fits_leave_out_to_the_first(tmp_path):
    from sklearn.base import clone

    first = classifier(out=tmp_path / "run")
    other = clone(first).set_params(seed=1).fit(IMAGES, NAMES)
    expected = sha256(first.fit(IMAGES, NAMES))
    first.fit(IMAGES[:60], NAMES[:60])
    runs = {tmp_path / "run": expected, other.run_: sha256(other), first.run_: sha256(first)}
    assert len(set(runs.values())) == 3
    assert {run: cnn_mr.inspect(run)["weights_sha256"] for run in runs} == runs


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ("photos", NAMES, "a picture for each sample"),
        (IMAGES[:, 0], NAMES, "7 values in a row, which is not a square"),
        (IMAGES, None, "requires y"),
        (IMAGES, NAMES[1:], "120 samples, but y has 119"),
        (IMAGES, ["cat"] * 120, "only one class"),
        (IMAGES, pd.array([*NAMES[1:], None]), "no label, or NaN, in row 119"),
        (pd.DataFrame({"path": ["a.png", None]}), [0, 1], "no picture in row 1"),
        (pd.DataFrame({"image": list(IMAGES), "a": NAMES, "b": NAMES}), None, "label_column"),
    ],
    ids=range(8),
)
def test_bad_input_is_an_error_of_both_libraries(X, y, message):
    with pytest.raises(ValueError, match=message) as raised:
        classifier().fit(X, y)
    assert isinstance(raised.value, cnn_mr.Error)


@pytest.mark.slow
def test_without_scikit_learn_only_the_estimator_is_missing():
    program = "import sys; sys.modules['sklearn'] = None; import cnn_mr; from cnn_mr import *; cnn_mr.Classifier"
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert said.endswith("Install cnn-mr with its `sklearn` extra, or run: pip install scikit-learn\n")


@pytest.mark.slow
def test_a_search_in_two_processes_scores_as_its_folds_do(paths, tmp_path):
    from joblib.externals.loky import get_reusable_executor
    from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
    from sklearn.pipeline import Pipeline

    frame, groups, cv = pd.DataFrame({"path": paths, "label": NAMES}), np.arange(120) // 10, GroupKFold(2)
    pipeline, scoring = Pipeline([("cnn", classifier(out=tmp_path / "run"))]), ["neg_log_loss", "roc_auc_ovr"]
    search = GridSearchCV(pipeline, {"cnn__lr": [1e-7, 0.01]}, scoring=scoring, refit=scoring[0], cv=cv, n_jobs=2)
    search.fit(frame, NAMES, groups=groups)
    get_reusable_executor().shutdown()
    assert search.best_params_ == {"cnn__lr": 0.01}
    assert search.cv_results_["mean_test_roc_auc_ovr"][1] > 0.9
    scores = cross_val_score(classifier(lr=0.01), paths, NAMES, groups=groups, scoring=scoring[0], cv=cv)
    assert scores.mean() == search.best_score_
    assert len(os.listdir(tmp_path)) == 5
