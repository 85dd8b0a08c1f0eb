import csv
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.mapreduce import pictures as cutting
from tests.samples import HOSTILE, cli, contents, fashion, write_pictures

X, Y = fashion("t10k", 200)


def test_files_arrays_and_data_sets_agree_with_evaluate(finished_run, dataset, pictures, tmp_path):
    model = cnn_mr.load(finished_run)
    labels, best = model.predict(X), model.probabilities(X).max(axis=1)
    assert np.mean(np.array(labels) == Y.astype(str)) == cnn_mr.evaluate(finished_run, dataset)["accuracy"]

    by_file = sorted(cnn_mr.predict(finished_run, pictures), key=lambda result: result["input"][-8:])
    np.savez(tmp_path / "a.npz", x=X / 255)
    np.savetxt(tmp_path / "a.csv", X.reshape(200, -1), "%d", ",")
    for results in (by_file, *(cnn_mr.predict(finished_run, tmp_path / name) for name in ("a.npz", "a.csv"))):
        assert [result["label"] for result in results] == labels
        assert [result["probability"] for result in results] == pytest.approx(best, abs=1e-6)
    assert sorted(result["probability"] for result in cnn_mr.predict(finished_run, dataset)) == pytest.approx(
        sorted(best)
    )


def test_a_photograph_gets_exactly_the_preprocessing_of_training(recipe, tmp_path):
    for number in range(12):
        (tmp_path / f"in/{number % 2}").mkdir(parents=True, exist_ok=True)
        photo = Image.fromarray(np.stack(X[3 * number :][:3], axis=-1)).resize((300 + 17 * number, 200))
        exif = Image.Exif()
        exif[0x0112] = number % 8 + 1
        photo.save(tmp_path / f"in/{number % 2}/{number}.jpg", exif=exif)
    for channels in (None, 1):
        data, run = tmp_path / f"data{channels}", tmp_path / f"run{channels}"
        cnn_mr.prepare(tmp_path / "in", data, size="10x16", channels=channels, validation=0)
        cnn_mr.train(data, run, recipe=recipe, iterations=1, backend="native")
        stored = {f"{tmp_path}/in/{result['input']}": result["probability"] for result in cnn_mr.predict(run, data)}
        assert stored == {result["input"]: result["probability"] for result in cnn_mr.predict(run, tmp_path / "in")}


@pytest.mark.slow
def test_many_tasks_give_the_same_results_in_order(finished_run, pictures, tmp_path, monkeypatch):
    expected = cnn_mr.predict(finished_run, pictures), cnn_mr.prepare(pictures, tmp_path / "a")
    monkeypatch.setattr(cutting, "LEAST_FILES", 17)
    assert cnn_mr.predict(finished_run, pictures, runner="local") == expected[0]
    assert cnn_mr.prepare(pictures, tmp_path / "b", runner="local") == expected[1]


def test_top_k_and_mrjobs_options(finished_run, pictures):
    first, second, *_ = sorted(pictures.rglob("*.png"))
    done = cli("predict", finished_run, second, first, "--top", 99, "--json", "--cmdenv", "A=b")
    results = json.loads(done.stdout)
    assert [result["input"] for result in results] == [str(second), str(first)]
    shares = [answer["probability"] for answer in results[0]["top"]]
    assert (len(shares), shares[0], shares) == (10, results[0]["probability"], sorted(shares, reverse=True))
    assert sum(shares) == pytest.approx(1)


def test_a_broken_picture_is_named_or_skipped(finished_run, pictures, tmp_path, caplog):
    folder = shutil.copytree(pictures / "3", tmp_path / "in")
    expected = cnn_mr.predict(finished_run, folder)
    (folder / "0050 bad.png").write_text("no")
    with pytest.raises(cnn_mr.Error, match=r"0050 bad\.png is not a picture"):
        cnn_mr.predict(finished_run, folder)
    assert cnn_mr.predict(finished_run, folder, skip_bad=True) == expected
    assert "0050 bad.png" in caplog.text
    with pytest.raises(cnn_mr.Error, match="every input is broken"):
        cnn_mr.predict(finished_run, folder / "0050 bad.png", skip_bad=True)


@pytest.mark.parametrize("image", [X[0], np.stack(X[:3], axis=-1)])
def test_one_image_is_not_taken_for_a_batch(finished_run, image):
    with pytest.raises(cnn_mr.Error, match="looks like one image"):
        cnn_mr.load(finished_run).predict(image)


def test_names_stay_text_in_a_csv(hostile_run, tmp_path):
    write_pictures(tmp_path, X[:1], ["@cmd"])
    header, row = csv.reader(io.StringIO(cli("predict", hostile_run, "@cmd", "--csv", "--top", 7, cwd=tmp_path).stdout))
    assert header[:5] == ["input", "label", "probability", "label_2", "probability_2"]
    assert row[0] == "'@cmd/0000.png"
    assert set(row[1:-1:2]) == set(HOSTILE) - {"=1+1", "\x1b[2J"} | {"'=1+1", r"\x1b[2J"}


def test_names_stay_text_in_the_terminal(hostile_run, pictures):
    data = hostile_run.parent / "data"
    for command in (["inspect", data], ["evaluate", hostile_run, data], ["predict", hostile_run, pictures, "--top", 7]):
        said = cli(*command).stdout
        assert "\x1b" not in said
        assert all(name in said for name in ("<script>", "=1+1", "[red]a[/b]", r"\x1b[2J"))


def test_out_writes_the_table_and_can_be_given_again(finished_run, pictures, tmp_path):
    cnn_mr.predict(finished_run, pictures / "3", out=tmp_path / "labels.csv")
    picture = next(pictures.rglob("*.png"))
    done = cli("predict", finished_run, picture, "--out", "labels.csv", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Wrote 1 prediction to labels.csv.\n", "")
    [result] = cnn_mr.predict(finished_run, picture, out=tmp_path / "again.CSV")
    row = f"{picture},{result['label']},{result['probability']:.6f},{result['novelty']:.6f}"
    expected = f"input,label,probability,novelty\n{row}\n"
    assert [path.read_text() for path in tmp_path.iterdir()] == [expected] * 2


@pytest.mark.parametrize(
    ("out", "message"),
    [("notes.txt", r"ending in \.csv"), ("folder.csv", "exists"), ("folder.csv/../a.csv", "one of the inputs")],
)
def test_out_replaces_nothing_but_a_table_of_its_own(finished_run, tmp_path, out, message):
    np.savetxt(tmp_path / "a.csv", X.reshape(200, -1), "%d", ",")
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "folder.csv").mkdir()
    before = contents(tmp_path)
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.predict(finished_run, tmp_path / "a.csv", out=tmp_path / out)
    assert contents(tmp_path) == before
