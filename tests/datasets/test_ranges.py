"""The range that is measured on the training pictures, and where it goes from there."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import cnn_mr
from cnn_mr.datasets.levels import Levels
from cnn_mr.datasets.ranges import measured, summary_of
from cnn_mr.datasets.scaling import in_bytes
from tests.samples import FOR_BARS, cli, everything

QUICK = {"recipe": FOR_BARS, "set": {"local_sgd.warm_start": 0, "local_sgd.epochs": 1}, "iterations": 1}


def thermal(count=24, low=29400, high=30000, bands=1, seed=0):
    return np.random.default_rng(seed).integers(low, high + 1, (count, bands, 16, 20), np.uint16)


def write(folder, block, first=0, **options):
    for number, planes in enumerate(block, first):
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{'ab'[number % 2]}/{number:02}.tif", planes, photometric="minisblack", **options)
    return folder


def range_of(block):
    return measured(summary_of(block), "it").described()["range"]


def names_in(dataset, split):
    return set(json.loads((dataset / "names.json").read_text())[split])


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (thermal(), [29400, 30000]),
        (thermal().astype(np.int16) - 30200, [-800, -200]),
        (thermal(low=1024, high=2048) / 2**13, [0.125, 0.25]),
        (thermal(low=100, high=60000), [0, 65535]),
        (thermal(low=10, high=900) / 1000, [0, 1]),
        (thermal(low=3, high=99).astype(int), [0, 255]),
        (np.concatenate([thermal(), thermal(low=29500)], axis=1), [29400, 30000]),
        (np.concatenate([thermal(), thermal(low=0, high=100) / 100], axis=1), [[29400, 30000], [0, 1]]),
    ],
)
def test_a_range_is_the_values_own_unless_they_fill_a_usual_one(block, expected):
    assert range_of(block) == expected


@pytest.mark.parametrize(
    ("where", "stray"),
    [
        (np.s_[:, :, 3, 4], 61234),
        (np.s_[:, :, :9], 0),
        (np.s_[:, :, :9], -9999),
        (np.s_[:, :, :9], -3.4e38),
        (np.s_[:, :, :9], np.nan),
        (np.s_[0], 50000),
    ],
)
def test_hot_pixels_fills_and_an_odd_picture_do_not_widen_it(where, stray):
    (block := thermal(120).astype(np.float32))[where] = stray
    low, high = range_of(block)
    assert 29300 <= low <= 29400 < 30000 <= high <= 30100


@pytest.mark.parametrize(
    ("top", "values", "expected"),
    [
        (1, [0.2, 1.0], [51, 255]),
        (1, [0.2, 3.0], [51, 255]),
        (1, [51, 255], [51, 255]),
        (255, [0.0, 1.0], [0, 1]),
        (255, [0.2, 1.0], [51, 255]),
        (255, np.uint16([51, 400]), [51, 255]),
        (255, np.uint16([13107, 65535]), [51, 255]),
    ],
)
def test_a_model_of_a_usual_range_takes_arrays_in_the_others_too(top, values, expected):
    assert in_bytes(np.reshape(values, (1, 1, 1, 2)), Levels.up_to(top)).ravel().tolist() == expected


def test_a_small_hot_object_is_within_it():
    block = np.tile(thermal(), (1, 1, 4, 4))
    block[::2, :, 5:7, 5:7] = 40000
    assert range_of(block) == [29400, 40000]


def test_declared_no_data_is_black_and_is_not_measured(tmp_path):
    (block := thermal())[:, :, :8] = 40000
    source = write(tmp_path / "in", block, extratags=[(42113, "s", 0, "40000", True)])
    assert cnn_mr.prepare(source, tmp_path / "out")["range"] == [29400, 30000]
    assert {image[:160] for image, _ in everything(tmp_path / "out")} == {bytes(160)}


def test_only_training_pictures_count_and_a_moving_range_moves_none(tmp_path):
    source = write(tmp_path / "in", thermal(40))
    test = write(tmp_path / "test", thermal(4, 100, 50000))
    assert cnn_mr.prepare(source, tmp_path / "a", test=test, validation=0.3)["range"] == [29400, 30000]
    held = names_in(tmp_path / "a", "validation")
    write(source, thermal(10, 0, 65535), first=40)
    assert cnn_mr.prepare(source, tmp_path / "b", validation=0.3)["range"] == [0, 65535]
    assert {name for name in names_in(tmp_path / "b", "validation") if name[2:] < "40"} == held

    block = thermal(40) + 20 * np.arange(40, dtype=np.uint16)[:, None, None, None]
    low, high = cnn_mr.prepare(write(tmp_path / "rising", block), tmp_path / "c", validation=0.9)["range"]
    trained = block[[int(name[2:4]) for name in names_in(tmp_path / "c", "train")]]
    assert (low, high) == pytest.approx((trained.min(), trained.max()), abs=10) != (block.min(), block.max())


@pytest.mark.slow
def test_tasks_in_other_processes_measure_the_same(tmp_path):
    source = write(tmp_path / "in", thermal(600, bands=2) + np.arange(600, dtype=np.uint16)[:, None, None, None])
    inline, local = (cnn_mr.prepare(source, tmp_path / runner, runner=runner) for runner in ("inline", "local"))
    assert (inline["range"], inline["fingerprint"]) == (local["range"], local["fingerprint"])


@pytest.mark.parametrize("bands", [1, 13])
def test_arrays_get_what_files_do(tmp_path, bands):
    block, labels = thermal(bands=bands), ["a", "b"] * 12
    of_files = cnn_mr.prepare(write(tmp_path / "in", block), tmp_path / "files")
    for name, images in ("first", block), ("last", block.transpose(0, 2, 3, 1)):
        assert cnn_mr.prepare((images, labels), tmp_path / name)["range"] == of_files["range"]
        assert everything(tmp_path / name, "train") == everything(tmp_path / "files", "train")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thermal")
    source = write(folder / "in", block := thermal(bands=6))
    cnn_mr.train(source, folder / "run", bands="5,4,3,1", **QUICK)
    return source, folder / "run", block


def test_the_run_and_its_export_keep_the_range_and_the_bands(trained, tmp_path):
    source, run, block = trained
    cnn_mr.export(run, tmp_path / "model.onnx")
    for model in run, tmp_path / "model.onnx", run / "dataset":
        assert [cnn_mr.inspect(model)[key] for key in ("range", "bands")] == [[29400, 30000], [5, 4, 3, 1]]
    stored = {row["input"]: row["probability"] for row in cnn_mr.predict(run, run / "dataset", split="train")}
    name, model = min(stored), cnn_mr.load(run)
    values = block[int(name[2:4])]
    answers = [
        cnn_mr.predict(run, source / name)[0]["probability"],
        cnn_mr.predict(tmp_path / "model.onnx", source / name)[0]["probability"],
        cnn_mr.explain(run, source / name, tmp_path / "maps")[0]["probability"],
        model.probabilities([values, 2 * values])[0].max(),
        model.probabilities([values.astype(float)]).max(),
        cnn_mr.load(run, range=(0, 600), bands=[1, 2, 3, 4]).probabilities([values[[4, 3, 2, 0]] - 29400]).max(),
    ]
    assert answers == pytest.approx([stored[name]] * 6, abs=1e-5)
    assert cnn_mr.evaluate(run, source)["seen"] == len(stored)


def test_a_run_resumes_from_its_source_and_its_data_set_is_cut_again(trained, tmp_path):
    source, run, _ = trained
    assert cnn_mr.train(source, run, resume=True, iterations=2)["iteration"] == 2
    assert cnn_mr.prepare(run / "dataset", tmp_path, shards=2)["bands"] == [5, 4, 3, 1]
    assert everything(tmp_path) == everything(run / "dataset")


def test_a_data_set_with_another_range_is_refused_with_the_options_that_fit(trained, tmp_path):
    _, run, _ = trained
    other = write(tmp_path / "in", thermal(high=31000, bands=6))
    cnn_mr.prepare(other, tmp_path / "own", bands="5,4,3,1")
    with pytest.raises(cnn_mr.Error, match="takes --range 29400,30000 --bands 5,4,3,1"):
        cnn_mr.evaluate(run, tmp_path / "own", split="train")
    cnn_mr.prepare(other, tmp_path / "same", bands="5,4,3,1", range="29400,30000", validation=0)
    assert cnn_mr.evaluate(run, tmp_path / "same", split="train")["loss"] == pytest.approx(
        cnn_mr.evaluate(run, other)["loss"]
    )


def test_a_model_of_8_bits_asks_for_the_range_of_a_flat_picture(finished_run, tmp_path):
    plain = np.random.default_rng(0).integers(0, 256, (14, 14), np.uint8)
    Image.fromarray(plain).save(tmp_path / "plain.png")
    tifffile.imwrite(tmp_path / "flat.tif", plain + np.uint16(29400))
    tifffile.imwrite(tmp_path / "signed.tif", plain - np.int16(100))
    with pytest.raises(cnn_mr.Error, match=r"flat.tif has values from 294.*--range"):
        cnn_mr.predict(finished_run, tmp_path / "flat.tif")
    [given] = json.loads(cli("predict", finished_run, tmp_path / "signed.tif", "--range", "-100,155", "--json").stdout)
    assert given["probability"] == cnn_mr.predict(finished_run, tmp_path / "plain.png")[0]["probability"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"range": "5,5"}, "a low and a higher number"),
        ({"range": "0,inf"}, "a low and a higher number"),
        ({"range": "0,1,0,2"}, "has 6 bands, but the range is of 2"),
        ({"range": "0,1", "bits": 12}, "Pass only one"),
        ({"bands": "0,1"}, "counted from 1"),
        ({"bands": 7}, "has 6 bands, but --bands names band 7"),
    ],
)
def test_bad_options_are_named(trained, tmp_path, options, message):
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.prepare(trained[0], tmp_path, **options)
