"""What a release has stored must open in every later one. Never regenerate the files under formats/."""

import csv
import json
import shutil
from pathlib import Path

import h5py
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.near_copies import NO_PAIRS
from cnn_mr.reports.suspects import out_of_fold_in
from cnn_mr.storage import Local
from cnn_mr.upgrade import as_hashed, upgraded
from tests.datasets.masks.stored import tiles_in
from tests.samples import everything, write_photographs

VERSIONS = sorted((Path(__file__).parent / "formats").iterdir())
RUNS = [(stored, *run) for stored in VERSIONS for run in json.loads((stored / "expected.json").read_text()).items()]


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_stored_data_set_opens_whole(stored, tmp_path):
    assert json.loads((stored / "dataset/manifest.json").read_text())["format_version"] == int(stored.name)
    for split in ("train", "validation", "test"):
        assert everything(stored / "dataset", split) == everything(VERSIONS[0] / "dataset", split) != []
    assert cnn_mr.train(stored / "dataset", tmp_path, recipe=VERSIONS[0] / "local-sgd/recipe.yaml")["stopped"]


@pytest.mark.parametrize(("stored", "name", "expected"), RUNS, ids=[f"{run[0].name}-{run[1]}" for run in RUNS])
def test_a_stored_run_opens_whole_and_goes_on(stored, name, expected, tmp_path, monkeypatch):
    dataset = stored / expected.get("dataset", "dataset")
    run = shutil.copytree(stored / name, tmp_path / "run")
    inspected = cnn_mr.inspect(run)
    assert inspected["weights_sha256"] == expected["weights_sha256"]
    assert [record["loss"] for record in inspected["history"]] == expected["losses"]
    with monkeypatch.context() as as_released:  # The stored loss includes the samples that it was trained on.
        as_released.setattr("cnn_mr.commands.scored.are_seen", lambda *_: None)
        assert cnn_mr.evaluate(run, dataset)["loss"] == pytest.approx(expected["test_loss"], rel=1e-4)
    if first_input := expected.get("first_input", "test[0]"):
        assert cnn_mr.predict(run, dataset)[0]["input"] == first_input
    if "novelty" in expected:
        assert cnn_mr.predict(run, dataset)[0]["novelty"] == pytest.approx(expected["novelty"], rel=1e-2)
    if "first_answer" in expected:
        [first, *_] = cnn_mr.predict(run, dataset)
        assert (first.get("values") or first["probabilities"]) == pytest.approx(expected["first_answer"], rel=1e-4)
        monkeypatch.setattr("cnn_mr.checkpoints.seen.pairs_among", lambda *_, **__: NO_PAIRS)  # It counts exact copies.
        assert cnn_mr.evaluate(run, dataset)["seen"] == expected["seen"]

    init = stored / expected["init"] if "init" in expected else None
    again = cnn_mr.train(dataset, tmp_path / "again", recipe=run / "recipe.yaml", init=init)
    assert again["loss"] == pytest.approx(expected["losses"][-1], rel=1e-3)
    extended = cnn_mr.train(dataset, run, resume=True, iterations=4)
    assert extended["loss"] == pytest.approx(expected["extended_loss"], rel=1e-3)


@pytest.mark.parametrize("version", "23")
def test_stored_predictions_that_were_stopped_go_on(tmp_path, monkeypatch, version):
    monkeypatch.chdir(VERSIONS[0].parent)
    stored, command = Path(version, "predictions"), ("2/branching", "1/dataset")
    folder = shutil.copytree(stored, tmp_path / "parts")
    summary = cnn_mr.predict(*command, out=folder)
    assert (summary["parts"], summary["new_parts"]) == (2, 1)
    assert (folder / "part-00000.csv").read_bytes() == (stored / "part-00000.csv").read_bytes()
    rows = [row for part in sorted(folder.glob("part-*")) for row in csv.DictReader(part.read_text().splitlines())]
    assert [(row["input"], row["label"]) for row in rows] == [
        (result["input"], result["label"]) for result in cnn_mr.predict(*command)
    ]


def test_a_run_whose_photographs_kept_their_metadata_resumes_from_its_source(pretrained, tmp_path, monkeypatch):
    for path in (source := write_photographs(tmp_path / "in", 12)).rglob("*.jpg"):
        Image.open(path).save(path, comment="a camera's")
    options = {"init": pretrained, "freeze": "all", "size": 32}
    with monkeypatch.context() as as_format_2:
        as_format_2.setattr("cnn_mr.datasets.photographs.without_metadata", lambda content: content)
        as_format_2.setattr("cnn_mr.datasets.manifest.FORMAT_VERSION", 2)
        cnn_mr.train(source, tmp_path / "run", **options)
    assert b"a camera's" in (tmp_path / "run/dataset/shard-00000.h5").read_bytes()
    assert cnn_mr.train(source, tmp_path / "run", resume=True, iterations=2, **options)["iteration"] == 2


def test_stored_tiles_open_whole_and_can_be_cut_again(tmp_path):
    cnn_mr.prepare(stored := VERSIONS[2] / "tiles", tmp_path, shards=2)
    for tiles in map(tiles_in, (stored, tmp_path)):
        assert sorted(tiles) == ["small.png", "wide.png@0,0", "wide.png@0,1024"]
        _, core, classes, window = tiles["wide.png@0,1024"]
        assert (core, classes[0, [0, 100, 300]].tolist()) == ((0, 128, 8, 376), [1, 2, 255])
        assert window[0, [0, 228], 0].tolist() == [100, 200]
    inputs = DataSet.open(Local(tmp_path)).manifest.inputs
    assert (inputs.mask_values, inputs.ignored_values) == ((0, 100, 200), (7,))


def test_damage_to_a_stored_checkpoint_is_still_found(tmp_path):
    path = shutil.copy(VERSIONS[0] / "deep/checkpoints/iteration-000002.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file["weights/conv1/weight"][0] += 1
    with pytest.raises(cnn_mr.Error, match="its checksum does not match"):
        cnn_mr.inspect(path)


@pytest.mark.parametrize(("bits", "expected"), [(12, [0, 4095]), (None, None)])
def test_stored_bits_become_a_range_and_keep_their_hash(bits, expected):
    stored = json.loads((VERSIONS[1] / "tags/dataset/manifest.json").read_text())
    stored["inputs"]["bits"] = bits
    inputs = Inputs(**upgraded("data set", stored)["inputs"])
    assert (inputs.levels.described()["range"], inputs.levels.is_open) == (expected, False)
    assert json.dumps(as_hashed(inputs.model_dump(mode="json", exclude={"label_type"}))) == json.dumps(stored["inputs"])


def test_a_stored_study_opens_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(VERSIONS[0].parent)
    study = shutil.copytree("3/study", tmp_path / "study")
    stored = json.loads((study / "study.json").read_text())
    options = {"recipe": "1/local-sgd/recipe.yaml", "iterations": 1, "folds": 2, "try_": "lr=0.01", "resume": True}
    best = cnn_mr.tune("1/dataset", study, **options)["best"]
    assert best["fold_scores"] == stored["trials"][0]["fold_scores"]
    assert cnn_mr.inspect(study)["weights_sha256"] == best["weights_sha256"] == stored["trials"][0]["weights_sha256"]
    verdicts = out_of_fold_in(Local(study), DataSet.open(Local(Path("1/dataset"))))
    assert sum(map(len, verdicts.values())) == stored["samples"]
