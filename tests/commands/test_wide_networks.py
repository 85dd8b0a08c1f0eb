"""Commands on a network that gets the native back end's layout for photographs."""

import logging
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cnn_mr
from cnn_mr import Error
from cnn_mr.backends import BACKENDS
from cnn_mr.backends.backend import EMULATED
from cnn_mr.backends.native import memory
from cnn_mr.backends.native.channels_last import ChannelsLastBackend
from cnn_mr.commands.opening import open_model
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.tensors import Shape
from cnn_mr.storage import Local
from tests.backends import cuda_shim
from tests.backends.problem import LAYERS, conv, dense

BODY = [conv(16, 5, stride=4), "batch_norm", "relu", {"type": "residual", "channels": 32, "stride": 2}]
RECIPE = {
    "layers": [*BODY, "global_average_pool", dense("classes")],
    "batch": 8,
    "local_sgd": {"epochs": 2, "warm_start": 10, "decay": 0},
    "stop": {"iterations": 2},
}
IMAGES = np.random.default_rng(0).integers(0, 256, (19, 3, 64, 64), np.uint8)


@pytest.fixture(scope="module")
def data(photographs, instruction_sets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide") / "data"
    cnn_mr.prepare(photographs, folder, size=64, shards=2, holdout=0)
    return folder


@pytest.fixture(scope="module")
def run(data):
    cnn_mr.train(data, data.with_name("run"), recipe=RECIPE, threads=1)
    return data.with_name("run")


@pytest.mark.parametrize(("channels", "side", "expected"), [(32, 64, True), (32, 32, False), (6, 128, False)])
def test_only_wide_networks_on_large_images_have_channels_in_the_lanes(instruction_sets, channels, side, expected):
    layers = LAYERS.validate_python([conv(channels, 3), "global_average_pool", dense(2)])
    backend = BACKENDS["native"]().suited_to("float32", Graph(layers, Shape(3, side, side), 2))
    assert isinstance(backend, ChannelsLastBackend) == expected


@pytest.mark.slow
def test_workers_threads_and_resuming_do_not_change_its_weights(data, run, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "LEAST_KEPT", 0)
    cnn_mr.train(data, tmp_path, recipe=RECIPE, threads=2, iterations=1)
    assert memory._spare == []
    result = cnn_mr.train(data, tmp_path, resume=True, iterations=2, runner="local")
    assert isinstance(open_model(Local(run)).backend(), ChannelsLastBackend)
    assert result["weights_sha256"] == cnn_mr.inspect(run)["weights_sha256"]


@pytest.mark.slow
def test_bfloat16_is_kept_by_the_run_and_ends_near_float32(data, run, tmp_path, caplog):
    caplog.set_level(logging.WARNING)
    cnn_mr.train(data, tmp_path, recipe=RECIPE, precision="bfloat16", iterations=1)
    is_emulated = EMULATED in BACKENDS["native"]().suited_to("bfloat16").describe()
    assert ("no bfloat16 instructions" in caplog.text) == is_emulated
    with pytest.raises(Error, match="started with another `precision`: bfloat16"):
        cnn_mr.train(data, tmp_path, resume=True, precision="float32")
    rounded, exact = cnn_mr.train(data, tmp_path, resume=True, iterations=2)["loss"], cnn_mr.inspect(run)["history"]
    assert rounded != exact[-1]["loss"]
    assert rounded == pytest.approx(exact[-1]["loss"], rel=0.05)
    by_each = (cnn_mr.load(tmp_path, backend=name).probabilities(IMAGES) for name in ("native", "numpy"))
    np.testing.assert_allclose(*by_each, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "float16"}, "precision.*float32.*bfloat16"),
        ({"precision": "bfloat16", "backend": "cuda"}, "bfloat16 needs 8.0"),
    ],
)
def test_a_precision_that_cannot_be_had_is_refused(data, tmp_path, monkeypatch, options, message):
    cuda_shim.install(monkeypatch, capability=(7, 5))
    with pytest.raises(Error, match=message):
        cnn_mr.train(data, tmp_path, recipe=RECIPE, **options)


def test_a_loaded_model_plans_once_and_gives_an_image_the_same_bits_in_any_batch(run, monkeypatch):
    model = cnn_mr.load(run)
    together, alone = model.probabilities(IMAGES), model.probabilities(IMAGES[:1])
    monkeypatch.setattr(ChannelsLastBackend, "bind", None)
    assert np.array_equal(alone, together[:1])
    for count in (1, 2, 3, 17):
        assert np.array_equal(model.probabilities(IMAGES[-count:]), together[-count:])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_loaded_model_that_has_been_used_serves_threads_copies_and_forks(run):
    model = cnn_mr.load(run, threads=2)
    expected = model.probabilities(IMAGES)
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda first: model.probabilities(IMAGES[first : first + 4]), range(0, 19, 4)))
    assert np.array_equal(np.concatenate(rows), expected)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).probabilities(IMAGES), expected)

    def in_the_fork():
        assert np.array_equal(model.probabilities(IMAGES), expected)

    fork = multiprocessing.get_context("fork").Process(target=in_the_fork, daemon=True)
    fork.start()
    fork.join(60)
    assert fork.exitcode == 0
