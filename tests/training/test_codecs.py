import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import cnn_mr
from cnn_mr.training.codecs import CODECS, int8
from tests.samples import cli

UPDATES = arrays("f4", st.integers(1, 3000), elements=st.floats(-(2.0**100), 2.0**100, width=32))


def sent(name, update):
    slices = [slice(start, start + 2 * int8.BLOCK) for start in range(0, len(update), 2 * int8.BLOCK)]
    payloads, remainder = CODECS[name].encode(np.asarray(update, "f4"), slices)
    assert remainder is None
    with np.errstate(invalid="ignore"):
        return np.concatenate([CODECS[name].decode(payload)[0] for payload in payloads])


@given(UPDATES)
def test_bfloat16_is_within_half_a_step(update):
    assert np.all(np.abs(sent("bfloat16", update) - update) <= np.abs(update) / 256 + 1e-40)


def test_bfloat16_rounds_a_tie_to_the_even_neighbour():
    assert sent("bfloat16", [1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8]).tolist() == [1, 1 + 2**-6, -1]


@given(UPDATES)
def test_int8_is_within_half_a_step_of_its_own_block(update):
    errors = np.abs(sent("int8", update) - update)
    for block in (slice(start, start + int8.BLOCK) for start in range(0, len(update), int8.BLOCK)):
        assert errors[block].max() <= np.abs(update[block]).max() / 253 + 1e-42


@pytest.mark.parametrize("name", CODECS)
@pytest.mark.parametrize("bits", [0x7F800000, 0x7FC00000, 0xFFFFFFFF])
def test_what_is_not_finite_stays_so(name, bits):
    assert not np.isfinite(sent(name, np.array([0, bits], "u4").view("f4"))[1])


@pytest.mark.parametrize(("name", "share"), [("bfloat16", 1 / 2), ("int8", 1 / 4)])
def test_a_codec_sends_its_share_and_learns_as_well(dataset, recipe, finished_run, tmp_path, name, share):
    result, exact = cnn_mr.train(dataset, tmp_path, recipe=recipe, codec=name), cnn_mr.inspect(finished_run)
    assert result["history"][-1]["shuffle_bytes"] / exact["history"][-1]["shuffle_bytes"] == pytest.approx(
        share, abs=0.003
    )
    assert result["loss"] == pytest.approx(exact["history"][-1]["loss"], rel=0.02)
    assert result["weights_sha256"] != exact["weights_sha256"]


@pytest.mark.slow
def test_the_runner_does_not_change_a_codecs_bits(dataset, recipe, tmp_path):
    done = cli(
        "train", dataset, "--out", tmp_path / "a", "--recipe", recipe, "--codec", "int8", "-r", "local", "--json"
    )
    inline = cnn_mr.train(dataset, tmp_path / "b", recipe=recipe, codec="int8")
    assert json.loads(done.stdout)["weights_sha256"] == inline["weights_sha256"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"codec": "int4"}, "'float32', 'bfloat16' or 'int8'"),
        ({"codec": "int8", "truncate": 0.1}, "cannot go with the codec int8"),
        ({"codec": "int8", "method": "full-batch", "set": "full_batch.optimizer=lbfgs"}, "lbfgs needs exact gradients"),
    ],
)
def test_a_codec_that_cannot_work_is_refused(dataset, recipe, tmp_path, options, message):
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, **options)
    assert not (tmp_path / "run").exists()
