import inspect

import numpy as np
import pytest

import cnn_mr
from cnn_mr.options import flag_for
from tests.samples import fashion

FUNCTIONS = [name for name in cnn_mr.__all__ if name != "Error"]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("wrong", [object(), [None], {1: 2}, b"bytes", np.zeros((2, 2)), "\0"])
def test_every_argument_of_the_wrong_type_is_named_before_anything_happens(name, wrong, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters = inspect.signature(getattr(cnn_mr, name)).parameters
    required = {key: "missing" for key, parameter in parameters.items() if parameter.default is parameter.empty}
    for key in parameters.keys() - ({"recipe", "set"} if isinstance(wrong, dict) else set()):
        with pytest.raises(cnn_mr.Error, match=f"^(`{key}`|{flag_for(key)}) must be "):
            getattr(cnn_mr, name)(**required | {key: wrong})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iterations": 2.5}, "`iterations` must be a whole number, not 2.5."),
        ({"iterations": float("inf")}, "--iterations must be a finite number, not inf."),
        ({"keep": True}, "`keep` must be a number, not True."),
        ({"resume": "no"}, "`resume` must be True or False, not 'no'."),
        ({"resume": "yes"}, "`resume` must be True or False, not 'yes'."),
        ({"keep": 0}, "--keep must be 1 or more, not 0."),
        ({"holdout": 1}, "--holdout must be less than 1, not 1."),
        ({"backend": "tpu"}, "--backend must be 'auto', 'cuda', 'native' or 'numpy', not tpu."),
        ({"mrjob_args": "--no-conf"}, "`mrjob_args` must be a list, not '--no-conf'."),
        ({"code": 3}, "`code` must be a path, not 3."),
        ({"progress": True}, "`progress` must be a function, not True."),
    ],
)
def test_the_error_says_what_is_wanted(options, message):
    with pytest.raises(cnn_mr.Error) as raised:
        cnn_mr.train("data", "run", **options)
    assert str(raised.value) == message


def test_values_with_one_meaning_are_taken(dataset, recipe, finished_run, pictures, tmp_path):
    options = {"iterations": np.int64(4), "seed": 0.0, "threads": "1", "resume": np.True_, "dry_run": 0}
    result = cnn_mr.train(dataset, tmp_path, recipe=recipe, code=set(), **options)
    assert result["weights_sha256"] == cnn_mr.inspect(finished_run)["weights_sha256"]
    assert cnn_mr.evaluate(tmp_path, dataset, split=None)["split"] == "test"
    assert list(cnn_mr.prepare(pictures, tmp_path / "data", validation=False)["splits"]) == ["train"]
    assert len(cnn_mr.predict(tmp_path, pictures.glob("3/*"))) == len(list(pictures.glob("3/*")))


def test_arrays_are_sent_to_load_and_a_beam_is_checked_there(finished_run):
    images = fashion("t10k", 2)[0]
    with pytest.raises(cnn_mr.Error, match=r"not an array of shape \(2, 14, 14\)\. For arrays, use cnn_mr\.load"):
        cnn_mr.predict(finished_run, images)
    with pytest.raises(cnn_mr.Error, match="`beam` must be a whole number"):
        cnn_mr.load(finished_run).predict(images, beam=None)


@pytest.mark.parametrize("wrong", [None, 3, object(), {"a": 1}, [None], [[]]])
def test_what_is_not_an_array_of_images_is_refused(finished_run, tmp_path, wrong):
    images, labels = fashion("t10k", 30)
    for call in (
        lambda: cnn_mr.load(finished_run).probabilities(wrong),
        lambda: cnn_mr.prepare((wrong, labels), tmp_path),
        lambda: cnn_mr.prepare((images, wrong), tmp_path),
    ):
        with pytest.raises(cnn_mr.Error):
            call()
