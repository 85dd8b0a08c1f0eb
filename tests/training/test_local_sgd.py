import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cnn_mr
from cnn_mr.checkpoints.run import open_checkpoint
from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.loader import Loader
from cnn_mr.randomness import Draws, Purpose
from cnn_mr.runtime.executor import Executor
from cnn_mr.storage import Local
from cnn_mr.training.methods.local_sgd import LocalSgd, LocalSgdSettings

LINEAR = {"layers": [{"type": "dense", "units": "classes"}], "augmentation": {}}
TWO_LAYERS = [{"type": "dense", "units": 8}, "tanh", {"type": "dense", "units": "classes"}]


def numbered(count):
    """Each picture's pixels are its number, and its class is that number's last bit."""
    numbers = np.arange(count, dtype=np.uint8)
    return np.broadcast_to(numbers[:, None, None], (count, 4, 4)).copy(), numbers % 2


@given(st.integers(1, 300), st.floats(0.001, 3))
def test_iterations_follow_each_other_through_the_epochs_without_a_gap(samples, epochs):
    settings, position = LocalSgdSettings(epochs=epochs), 0
    for iteration in range(1, 13):
        stretches = list(settings.stretches(iteration, samples))
        assert stretches
        for epoch, start, stop in stretches:
            assert epoch * samples + start == position
            assert 0 <= start < stop <= samples
            position += stop - start
    assert abs(position - 12 * max(1, epochs * samples)) <= 0.51


@pytest.mark.parametrize("augmentation", [{}, {"jitter": 1e-9}], ids=["read in blocks", "read one by one"])
def test_fractions_of_an_epoch_add_up_to_each_sample_once(tmp_path, monkeypatch, augmentation):
    seen, train = [], Executor.train

    def watched(executor, values, blocks, *rest):
        blocks = list(blocks)
        numbers = np.concatenate([block.images()[block.order, 0, 0, 0] for block in blocks])
        assert (numbers % 2 == np.concatenate([block.labels for block in blocks])).all()
        seen.append(numbers.tolist())
        return train(executor, values, blocks, *rest)

    monkeypatch.setattr(Executor, "train", watched)
    monkeypatch.setattr("cnn_mr.datasets.stream.BLOCK_BYTES", 12 * 16)
    recipe = LINEAR | {"augmentation": augmentation, "batch": 4, "local_sgd": {"epochs": 0.4}}
    history = cnn_mr.train(numbered(50), tmp_path, recipe=recipe, iterations=5, validation=0)["history"]
    assert [record["epochs"] for record in history] == [0.4] * 5
    first, second = np.reshape(seen, (2, 50)).tolist()
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second


def test_only_the_photographs_of_a_part_are_decoded(photographs, tmp_path, monkeypatch):
    cnn_mr.prepare(photographs, tmp_path, shards=1)
    dataset, decoded, converted = DataSet.open(Local(tmp_path)), [], Loader._converted
    monkeypatch.setattr(Loader, "_converted", lambda *given: decoded.append(1) or converted(*given))
    draws = (Draws(0, purpose) for purpose in (Purpose.LOCAL_STEPS, Purpose.AUGMENTATION))
    blocks = Loader(dataset.shards[0], dataset.manifest.inputs).epoch(2, Augmentation(), *draws, slice(4, 7))
    assert [len(block.images()) for block in blocks] == [2, 1]
    assert len(decoded) == 3


@pytest.mark.parametrize("inner", ["adam", "gradient_descent"])
def test_a_short_batch_takes_its_share_of_a_step(tmp_path, inner):
    def weights(name, learning_rate, scaled):
        local_sgd = {"epochs": 1, "inner": inner, "scale_short_batches": scaled}
        recipe = LINEAR | {"batch": 16, "learning_rate": learning_rate, "local_sgd": local_sgd}
        return cnn_mr.train(numbered(4), tmp_path / name, recipe=recipe, iterations=1, validation=0)["weights_sha256"]

    assert weights("scaled", 0.5, True) == weights("quarter", 0.125, False) != weights("full", 0.5, False)


@pytest.mark.slow
def test_a_run_that_is_stopped_within_an_epoch_resumes_to_the_same_weights(dataset, tmp_path):
    def stop(status):
        if status["iteration"] == 2:
            raise KeyboardInterrupt

    recipe = LINEAR | {"augmentation": {"shift": 1}, "local_sgd": {"epochs": 0.3, "warm_start": 2}}
    recipe["local_sgd"]["carry_squares"] = True
    unbroken = cnn_mr.train(dataset, tmp_path / "unbroken", recipe=recipe, iterations=5)
    with pytest.raises(KeyboardInterrupt):
        cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, iterations=5, progress=stop)
    resumed = cnn_mr.train(dataset, tmp_path / "run", resume=True, threads=2)
    assert resumed["weights_sha256"] == unbroken["weights_sha256"]


@pytest.mark.parametrize("stages", [1, 2])
def test_with_carried_squares_short_iterations_on_one_shard_equal_a_long_one(tmp_path, stages):
    def weights(name, iterations, carry):
        inner = {"type": "adam", "beta1": 0, "learning_rate": 0.02}
        local_sgd = {"inner": inner, "decay": 0, "epochs": 1 / iterations, "carry_squares": carry}
        recipe = {"layers": TWO_LAYERS, "augmentation": {}, "batch": 4, "local_sgd": local_sgd}
        recipe["pipeline"] = {"stages": stages, "mode": "intermittent"}
        cnn_mr.train(numbered(16), tmp_path / name, recipe=recipe, iterations=iterations, validation=0)
        return np.concatenate([array.ravel() for array in open_checkpoint(Local(tmp_path / name)).weights.values()])

    long = weights("long", 1, False)
    np.testing.assert_allclose(weights("carried", 4, True), long, atol=1e-5)
    assert np.abs(weights("restarted", 4, False) - long).max() > 1e-3


@pytest.mark.parametrize("method", ["local-sgd", "ring"])
def test_carried_squares_are_those_of_the_replicas_own_shard(dataset, tmp_path, monkeypatch, method):
    given, returned, local_update = [], [], LocalSgd.local_update

    def watched(self, work):
        given.append(None if work.squares is None else np.asarray(work.squares))
        returned.append((result := local_update(self, work)).squares)
        return result

    monkeypatch.setattr(LocalSgd, "local_update", watched)
    recipe = {"layers": TWO_LAYERS, "local_sgd": {"epochs": 0.5, "warm_start": 0, "carry_squares": True}}
    cnn_mr.train(
        dataset,
        tmp_path,
        recipe=recipe,
        iterations=2,
        method=method,
    )
    assert given[:3] == [None] * 3
    assert all(squares.max() > 0 for squares in returned)
    np.testing.assert_array_equal(given[3:], returned[:3] if method == "ring" else [returned[0]] * 3)
