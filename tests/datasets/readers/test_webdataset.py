import io
import json
import pickle
import shutil
import tarfile

import pytest
from PIL import Image

import cnn_mr
from cnn_mr.datasets.labels import Tags
from cnn_mr.storage.extents import Extent
from tests.samples import everything, fashion, pairs, table_of

IMAGES, LABELS = fashion("train", 24)


def png(number):
    Image.fromarray(IMAGES[number]).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def shard(path, members_of, numbers=range(6)):
    """`members_of` gives a sample's by name. A dict is written as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, value in (member for number in numbers for member in members_of(number).items()):
            text = json.dumps(value) if isinstance(value, dict) else str(value)
            entry, content = tarfile.TarInfo(name), value if isinstance(value, bytes) else text.encode()
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def usual(n):
    return {f"{n:03d}.cls": LABELS[n], f"{n:03d}.png": png(n)}


FORMS = {
    "cls": usual,
    "cls.txt": lambda n: {f"{n}.png": png(n), f"{n}.cls.txt": f"{LABELS[n]}\n", f"{n}.txt": "a caption"},
    "label.txt": lambda n: {f"{n}.image.png": png(n), f"{n}.label.txt": LABELS[n]},
    "timm": lambda n: {f"{n}.cls": LABELS[n], f"{n}.PNG": png(n), f"{n}.json": {"label": int(LABELS[n]), "width": 14}},
    "json": lambda n: {f"{n}.png": png(n), f"{n}.json": {"caption": f"a {n}", "cls": str(LABELS[n]), "url": None}},
    "folders": lambda n: {f"./v1.0/part{n % 2}/{n}.png": png(n), f"./v1.0/part{n % 2}/{n}.cls": LABELS[n]},
    "dots": lambda n: {f"a.rf.{n}.png": png(n), f"a.rf.{n}.cls": LABELS[n], f"._a.rf.{n}.png": "litter"},
    "endings": lambda n: {f"{n}.input.png": png(n), f"{n}.output.cls": LABELS[n], f"{n}.pyd": pickle.dumps(n)},
    "masks": lambda n: usual(n) | {f"{n:03d}.mask.png": png(0)},
    "one key": lambda n: {"a.png": png(n), "a.cls": LABELS[n]},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_picture_has_its_label_and_stays_in_its_shard(tmp_path, form):
    samples = table_of(path := shard(tmp_path / "one.tar", FORMS[form]))
    addresses = samples.pictures.addresses()
    assert {(type(address), str(address.file)) for address in addresses} == {(Extent, str(path))}
    found = sorted(zip((address.read() for address in addresses), samples.targets, strict=True))
    assert found == sorted((png(n), str(LABELS[n])) for n in range(6))
    assert len(set(samples.names)) == 6


@pytest.mark.parametrize("name", ["x-{}-{:04d}.tar", "{}/shard-{:06d}.tar", "{}/{}.tar.gz"])
def test_names_and_folders_give_the_splits(tmp_path, name):
    for number, split in enumerate(["train", "train", "val", "test"]):
        shard(tmp_path / "in" / name.format(split, number), usual, range(6 * number, 6 * number + 6))
    shard(tmp_path / "in" / name.format("_train", 0), usual, [])
    (tmp_path / "in/_info.json").write_text("{}")
    cnn_mr.prepare(tmp_path / "in", tmp_path / "out")
    for split, rows in {"train": slice(12), "validation": slice(12, 18), "test": slice(18, 24)}.items():
        assert everything(tmp_path / "out", split) == pairs(IMAGES[rows], LABELS[rows])


def test_a_folder_its_shards_and_its_zip_give_one_data_set(tmp_path):
    paths = [shard(tmp_path / f"in/shard-{n:06d}.tar", usual, range(n, 24, 2)) for n in range(2)]
    (tmp_path / "in/shard-000000.parquet").write_text("img2dataset's list of addresses")
    given = [tmp_path / "in", paths, shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in")]
    assert len({cnn_mr.prepare(source, tmp_path / str(n))["fingerprint"] for n, source in enumerate(given)}) == 1


def test_other_keys_give_labels_tags_numbers_and_groups(tmp_path):
    def members(n):
        fields = {"tags": ["a", "b"][: n % 3], "meta": {"Age": n / 2, "site": n % 2}, "label": "xy"[n % 2]}
        return {f"{n}.png": png(n), f"{n}.json": fields}

    path = shard(tmp_path / "one.tar", members)
    assert list(table_of(path).targets) == list("xyxyxy")
    assert list(table_of(path, task="multi-label").targets)[:3] == [Tags(""), Tags("a"), Tags("ab")]
    samples = table_of(path, task="regression", label_column="meta.Age", group_column="meta.site")
    assert [label.values for label in samples.targets] == [(n / 2,) for n in range(6)]
    assert len(set(samples.groups)) == len(set(samples.groups[:2])) == 2


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (lambda n: usual(n) if n != 4 else {"004.png": png(n)}, "0.tar/004.png.* has no label"),
        (lambda n: usual(n) if n != 4 else {"004.cls": 1}, "0.tar/004 has no picture"),
        (lambda n: usual(n) | {f"{n:03d}.cls": n % 3 - 1}, "000.png.* has no label"),
        (lambda n: {f"{n}.png": png(n), f"{n}.txt": "ab"[n % 2]}, "no labels.\n.*`txt`.*--label-column"),
        (lambda n: {f"{n}.pyd": pickle.dumps(n), f"{n}.cls": n % 2}, "no pictures.\n.*does not open pickles"),
        (lambda n: usual(n) | {f"{n:03d}.json": {"label": n % 2}}, "different labels in `cls` and `label`"),
        (lambda n: usual(n) | {f"{n:03d}.jpg": png(n)}, "000 has several pictures.*\n.*--file-column"),
        (lambda n: usual(n) | {f"{n:03d}.json": "{" if n == 4 else "{}"}, "004.json cannot be read"),
    ],
)
def test_a_fault_is_named(tmp_path, members, message):
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.prepare(shard(tmp_path / "000.tar", members), tmp_path / "out")


def test_a_sample_without_its_list_is_not_one_without_tags(tmp_path):
    path = shard(tmp_path / "a.tar", lambda n: {f"{n}.png": png(n), f"{n}.json": {"label": [n]} if n != 4 else {}})
    with pytest.raises(cnn_mr.Error, match=r"4\.png.* has no label"):
        table_of(path, task="multi-label")
    assert len(table_of(path, task="multi-label", skip_bad=True)) == 5


def test_a_pattern_for_shards_is_explained(tmp_path):
    shard(tmp_path / "000.tar", usual)
    with pytest.raises(cnn_mr.Error, match="Give the folder"):
        cnn_mr.prepare(tmp_path / "{000..000}.tar", tmp_path / "out")


def test_a_cut_shard_is_not_taken_for_a_shorter_one(tmp_path):
    path = shard(tmp_path / "a.tar", usual)
    path.write_bytes(path.read_bytes()[: 8 * 1024])
    with pytest.raises(cnn_mr.Error, match=r"a\.tar is damaged or cut short"):
        table_of(path)


def test_a_tar_of_class_folders_with_captions_is_an_ordinary_archive(tmp_path):
    path = shard(tmp_path / "000.tar", lambda n: {f"{'ab'[n % 2]}/{n}.png": png(n), f"{'ab'[n % 2]}/{n}.txt": n})
    assert list(table_of(path).targets) == list("aaabbb")


def test_they_are_scored_and_predicted_with_or_without_labels(finished_run, tmp_path):
    shard(tmp_path / "labelled/0.tar", usual)
    shard(tmp_path / "bare/0.tar", lambda n: {f"{n:03d}.png": png(n)})
    labelled, bare = (cnn_mr.predict(finished_run, tmp_path / name) for name in ("labelled", "bare"))
    assert [result["input"] for result in bare] == [f"{tmp_path}/bare/0.tar/{n:03d}.png" for n in range(6)]
    assert [result["probability"] for result in bare] == [result["probability"] for result in labelled]
    right = [result["label"] == result["true_label"] for result in labelled]
    assert cnn_mr.evaluate(finished_run, tmp_path / "labelled/0.tar", split="train")["accuracy"] == sum(right) / 6 > 0
