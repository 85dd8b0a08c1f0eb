import math

import numpy as np
import pytest

import cnn_mr
from cnn_mr.graph.losses import Focal
from cnn_mr.mapreduce.features import FeatureStore
from cnn_mr.mapreduce.jobs.head import Features, HeadJob, fit_heads, on_features
from cnn_mr.mapreduce.jobs.head_in_parts import PartAddress, Position, Search
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.runtime.executor import Tally
from cnn_mr.training import head, head_in_parts, kept_classes
from tests.commands.test_texts import LAYERS as TEXT_LAYERS
from tests.mapreduce.trials import runner_called, untrained
from tests.samples import fashion, write_strips

FEATURES, SAMPLES, HELD = 12, 500, 170
ROUND = ["HeadTargetJob", "HeadStepJob"]
IMAGES, CLASSES = fashion("train", SAMPLES)
# None is called as one of the trunk's own. The last two classes have one sample each, so most parts lack them.
RARE = np.concatenate([CLASSES[:-2] + 20, [30, 31]])
PARTLY_KEPT = np.where(np.arange(SAMPLES) % 2, CLASSES, CLASSES // 5 + 10)
LABELS = {
    "multi-label": np.column_stack([CLASSES < 5, CLASSES % 2 == 0, RARE == 31]).astype(int),
    "regression": np.column_stack([IMAGES.mean(axis=(1, 2)), IMAGES.std(axis=(1, 2))]),
}


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    layers = [{"type": "dense", "units": FEATURES}, "tanh", {"type": "dense", "units": "classes"}]
    cnn_mr.train(fashion("t10k", 300), run := tmp_path_factory.mktemp("trunk"), recipe={"layers": layers}, iterations=1)
    return run


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(head, "MOST_FITTED", HELD * FEATURES)


@pytest.fixture
def runner():
    with runner_called("inline") as inline:
        yield inline


def with_new_head(runner, trunk, folder, source, task=None):
    cnn_mr.prepare(source, folder / "data", shards=4, validation=0, task=task)
    model, images = untrained(folder / "data", folder / "run", init=trunk, freeze="all", drop_classes=True)
    return Trial(model, FeatureStore(runner).of(runner, [Trial(model, images)])[0])


def fitted(runner, *trials):
    heads = fit_heads(runner, trials, runner.depot.lasting_folder("heads"))
    return [(np.asarray(weights), tally) for weights, tally in heads]


def objective_and_loss(trial, weights):
    """Over all the samples at once."""
    model, shards = trial.model.for_shard(trial.dataset.shards[0]), trial.dataset.shards
    size = model.executor(SAMPLES).block_size
    blocks = head.held(model, (block for shard in shards for block in model.loader(shard).in_order("train", size)))
    penalty = head.penalty_strength(model, SAMPLES, blocks) / SAMPLES
    objective = head.penalised(model, SAMPLES, [*blocks, *kept_classes.rehearsed(model, size)], penalty)
    return objective(weights).value, head.evaluated(model, SAMPLES, weights, blocks)[1].loss


def assert_parts_do_as_well_as_one_task(runner, trial, jobs, monkeypatch):
    size = head.feature_shape(trial.model).size
    monkeypatch.setattr(head, "MOST_FITTED", HELD * size)
    some = on_features(runner, HeadJob, [trial], [Features.of(runner, trial, ["train"])], None)
    [(of_some, _)] = runner.run(some)
    jobs.clear()
    [(in_parts, tally)] = fitted(runner, trial)
    assert jobs in (2 * ROUND, 3 * ROUND, 4 * ROUND)
    monkeypatch.setattr(head, "MOST_FITTED", SAMPLES * size)
    [(of_all, _)] = fitted(runner, trial)
    assert jobs[-1] == "HeadJob"

    (worst, _), (found, loss), (best, _) = (objective_and_loss(trial, each) for each in (of_some, in_parts, of_all))
    assert found - best < min(0.005 * best, 0.1 * (worst - best))
    assert tally == (SAMPLES, pytest.approx(loss))


@pytest.mark.parametrize("labels", [RARE, PARTLY_KEPT], ids=["rare", "kept"])
def test_parts_reach_the_objective_of_one_task_for_classes(runner, trunk, tmp_path, jobs, monkeypatch, labels):
    trial = with_new_head(runner, trunk, tmp_path, (IMAGES, labels))
    assert bool(trial.model.metadata.kept_outputs and trial.model.checkpoint.reference) == (labels is PARTLY_KEPT)
    assert_parts_do_as_well_as_one_task(runner, trial, jobs, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("task", LABELS)
def test_parts_reach_the_objective_of_one_task_for_tags_and_numbers(runner, trunk, tmp_path, jobs, monkeypatch, task):
    trial = with_new_head(runner, trunk, tmp_path, (IMAGES, LABELS[task]), task)
    assert_parts_do_as_well_as_one_task(runner, trial, jobs, monkeypatch)


@pytest.mark.slow
def test_parts_reach_the_objective_of_one_task_for_texts(runner, tmp_path, jobs, monkeypatch):
    table, _ = write_strips(tmp_path / "strips", SAMPLES)
    cnn_mr.train(table, trunk := tmp_path / "trunk", recipe={"layers": TEXT_LAYERS}, iterations=1)
    table.write_text(table.read_text("utf-8").replace("京", "x"))  # Other characters get a new head.
    assert_parts_do_as_well_as_one_task(runner, with_new_head(runner, trunk, tmp_path, table), jobs, monkeypatch)


def test_each_sample_is_in_one_part_and_no_part_has_too_many(runner, trunk, tmp_path, monkeypatch):
    trial, parts, loaded = with_new_head(runner, trunk, tmp_path, (IMAGES, RARE)), {}, PartAddress.loaded
    monkeypatch.setattr(PartAddress, "loaded", lambda at, model: parts.setdefault(at.number, loaded(at, model)))
    monkeypatch.setattr("cnn_mr.datasets.stream.BLOCK_BYTES", 1)
    monkeypatch.setattr(head, "minimised", lambda objective, start, evaluations: start)
    fitted(runner, trial._replace(model=trial.model.with_settings(batch=50)))
    held = [np.concatenate([block.images()[block.order] for block in part.blocks]) for part in parts.values()]
    assert list(map(len, held)) == [166, 167, 167]
    stored = [shard.images("train", 0, SAMPLES) for shard in trial.dataset.shards]
    assert np.array_equal(np.concatenate(held), np.concatenate(stored))


@pytest.mark.slow
def test_heads_share_their_jobs_and_keep_their_bits_though_one_diverges(runner, trunk, tmp_path, jobs):
    large = with_new_head(runner, trunk, tmp_path / "large", (IMAGES, RARE))
    small = with_new_head(runner, trunk, tmp_path / "small", (IMAGES[:HELD], RARE[:HELD]))
    focal = large._replace(model=large.model.with_settings(loss=Focal(alpha=(1.0,) * 12), head_penalty=100.0))
    values = large.model.values._replace(weights=np.full_like(large.model.values.weights, np.nan))
    alone, counts = [], []
    for trial in large, small, focal:
        jobs.clear()
        alone += fitted(runner, trial)
        counts.append(len(jobs))
    jobs.clear()
    (_, diverged), *together = fitted(
        runner, large._replace(model=large.model.with_values(values)), large, small, focal
    )
    assert (math.isfinite(diverged.loss), len(jobs), len(set(counts))) == (False, 1 + max(counts), 3)
    for (weights, tally), (expected, its_tally) in zip(together, alone, strict=True):
        assert (weights.tobytes(), tally) == (expected.tobytes(), its_tally)


@pytest.mark.parametrize("objective", [2.5, math.inf, math.nan])
def test_a_round_that_makes_the_objective_worse_is_the_last_and_does_not_count(objective):
    before, worse = (Position(np.zeros(1), value, np.zeros(1), Tally()) for value in (2.0, objective))
    search = Search(parts=2).after(before).after(worse)
    assert search.at is before
    assert search.is_over


def test_a_step_that_overflows_is_passed_over():
    each = [head.Evaluation(value, np.ones(1), Tally(3, value)) for value in (math.nan, 2.0, 1.0, 3.0)]
    assert head_in_parts.best_candidate([head_in_parts.Evaluations(0, 3, each)])[0] == 2


@pytest.mark.slow
def test_a_run_fits_its_head_to_all_samples_and_has_the_same_bits_on_any_runner(trunk, tmp_path):
    options = {"init": trunk, "iterations": 1, "validation": 0, "shards": 2, "drop_classes": True}
    inline = cnn_mr.train((IMAGES, RARE), tmp_path / "inline", **options)
    local = cnn_mr.train((IMAGES, RARE), tmp_path / "local", runner="local", workers=2, **options)
    assert (inline["history"][0]["iteration"], inline["history"][0]["samples"]) == (0, SAMPLES)
    assert local["weights_sha256"] == inline["weights_sha256"]
