import csv
import io
import shutil

import numpy as np
import pandas as pd
import pytest

import cnn_mr
from cnn_mr import Error
from cnn_mr.checkpoints import file
from cnn_mr.models import novelty, reference
from cnn_mr.storage import Local
from tests.samples import ROOT, cli, fashion, recipe_with


def novelties(model, source, **options):
    return np.array([answer["novelty"] for answer in cnn_mr.predict(model, source, **options)])


def reference_in(run):
    return file.load(Local(max((run / "checkpoints").iterdir()))).reference


def test_it_is_the_larger_of_two_distances_from_the_nearest_three():
    known, validation, new = np.split(np.random.default_rng(0).random((400, 40), np.float32), [50, 350])

    def distances(embeddings, viewpoint):
        ours, theirs = (
            (rows - viewpoint) / np.linalg.norm(rows - viewpoint, axis=1)[:, None] for rows in (embeddings, known)
        )
        return np.sqrt(np.sort(np.square(ours[:, None] - theirs).sum(axis=2))[:, :3].mean(axis=1))

    kept = novelty.reference_of(known, validation)
    expected = np.maximum(
        *(distances(new, at) / unit for at, unit in zip((0, known.mean(axis=0)), kept["units"], strict=True))
    )
    np.testing.assert_allclose(novelty.Novelty(kept).of(new), expected, rtol=2e-3)
    assert np.mean(novelty.Novelty(kept).of(validation) <= 1) == pytest.approx(0.95, abs=0.01)


def test_no_bit_depends_on_the_order_of_the_sums_or_on_the_batch():
    known, new = np.split(np.random.default_rng(0).normal(1, 1, (600, 700)).astype(np.float32), 2)
    measure = novelty.Novelty(kept := novelty.reference_of(known, new))
    reversed_measure = novelty.Novelty(kept | {"embeddings": known[:, ::-1]})
    assert (measure.of(new) == reversed_measure.of(new[:, ::-1])).all()
    assert measure.of(new)[299] == measure.of(new[299:])[0]


def test_embeddings_that_are_wide_or_all_alike_give_finite_figures():
    same = novelty.narrowed(np.zeros((2, 5000), np.float32))
    assert same.shape == (2, 1667)
    found = novelty.Novelty(novelty.reference_of(same, same)).of(np.float32([[0] * 5000, [1] * 5000]))
    assert found[0] == 0 < 1 < found[1] < np.inf


def test_a_checkpoint_alone_tells_other_pictures_from_its_own(finished_run, tmp_path):
    model = cnn_mr.load(shutil.copy(max((finished_run / "checkpoints").iterdir()), tmp_path))
    images = fashion("t10k", 200)[0]
    assert np.mean(model.novelty(images) > 1) < 0.15
    others = model.novelty(np.random.default_rng(0).integers(0, 2, images.shape, np.uint8) * 255)
    assert np.mean(others > 1) > 0.9
    assert len(set(others.tolist())) > 190


@pytest.mark.slow
def test_every_form_of_output_has_it(finished_run, pictures, tmp_path):
    paths = sorted(pictures.glob("*/*.png"))[:5]
    model, answers = cnn_mr.load(finished_run), cnn_mr.predict(finished_run, paths, embeddings=True)
    expected = model.novelty(paths).tolist()
    assert [answer["novelty"] for answer in answers] == expected
    assert [answer["probability"] for answer in answers] == model.probabilities(paths).max(axis=1).tolist()
    for name in "a.csv", "a.parquet", "parts":
        cnn_mr.predict(finished_run, paths, out=tmp_path / name)
    assert pd.read_parquet(tmp_path / "a.parquet")["novelty"].tolist() == expected
    for table in "a.csv", "parts/part-00000.csv":
        rows = csv.DictReader(io.StringIO((tmp_path / table).read_text()))
        assert [row["novelty"] for row in rows] == [f"{value:.6f}" for value in expected]
    assert f"novelty {expected[0]:.2f}" in cli("predict", finished_run, paths[0]).stdout


def test_a_model_without_a_reference_says_so_only_if_asked(finished_run, dataset, caplog):
    stored = ROOT / "tests/formats"
    assert "novelty" not in cnn_mr.predict(stored / "2/branching", stored / "1/dataset")[0]
    assert "novelty" not in caplog.text
    with pytest.raises(Error, match="gives no novelty"):
        cnn_mr.load(min((finished_run / "checkpoints").iterdir())).novelty(fashion("t10k", 2)[0])


def test_the_reference_needs_no_job_and_is_made_anew_when_a_run_goes_on(finished_run, dataset, tmp_path, jobs):
    run, seen = shutil.copytree(finished_run, tmp_path / "run"), []
    cnn_mr.train(dataset, run, resume=True, iterations=5, progress=lambda _: seen.append(bool(reference_in(run))))
    assert (seen, jobs[-2:]) == ([True, False], ["IterationJob", "ScoringJob"])
    assert not np.array_equal(reference_in(run)["embeddings"], reference_in(finished_run)["embeddings"])


@pytest.mark.slow
def test_a_ruined_run_has_it_at_the_checkpoint_that_it_means(finished_run, dataset, tmp_path):
    status = cnn_mr.train(dataset, tmp_path, init=finished_run, iterations=3, lr=2)
    assert status["chosen_checkpoint"].endswith("000000.h5")
    assert (novelties(tmp_path, dataset) == novelties(finished_run, dataset)).all()


@pytest.mark.slow
def test_shards_stored_features_runners_and_stages_change_no_bit(finished_run, source, tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "KEPT", 70)
    for shards, options in (1, {}), (9, {"set": "augmentation.shift=1"}):
        cnn_mr.train(source, tmp_path / str(shards), init=finished_run, freeze="all", shards=shards, **options)
    assert [(tmp_path / name / "features").exists() for name in "19"] == [True, False]
    np.testing.assert_equal(reference_in(tmp_path / "1"), reference_in(tmp_path / "9"))
    assert 50 < len(reference_in(tmp_path / "1")["embeddings"]) < 90
    data = tmp_path / "9/dataset"
    assert (novelties(tmp_path / "1", data) == novelties(tmp_path / "9", data, runner="local", stages=2)).all()


@pytest.mark.slow
def test_a_rare_class_has_its_share_and_other_tasks_have_it_too(tagged_run, measured_run, bars, recipe, tmp_path):
    images, labels = fashion("train", 1000)
    cnn_mr.train((images, np.where(labels < 9, labels % 2, 2)), tmp_path, recipe=recipe, iterations=1)
    assert np.bincount(reference_in(tmp_path)["classes"]).min() > 60
    for run in tagged_run, measured_run:
        assert 0.2 < np.median(novelties(run, bars.parent / "images")) < 1


def test_a_network_that_is_all_head_has_none(dataset, tmp_path):
    recipe = recipe_with(tmp_path, layers=[{"type": "dense", "units": "classes"}])
    cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, iterations=1)
    assert "novelty" not in cnn_mr.predict(tmp_path / "run", dataset)[0]
