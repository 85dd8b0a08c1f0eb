import hashlib
import io
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from cnn_mr import Error
from cnn_mr.datasets import photographs as storing
from cnn_mr.datasets import splits, transforms
from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.loader import Loader
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.randomness import Draws, Purpose
from cnn_mr.storage import Local
from tests.samples import ROOT, contents, write_photographs

EVERYTHING = Augmentation(resized_crop=0.3, rotate=20, jitter=0.3, mixup=0.4)


def stored(folder):
    """Each file's bytes, by its name in the source."""
    dataset = DataSet.open(Local(folder))
    return {
        name: content.tobytes()
        for split, names in dataset.names().items()
        for name, content in zip(
            names,
            (row for shard in dataset.holding(split) for row in shard.rows(split, range(shard.samples(split)))),
            strict=True,
        )
    }


def epoch(folder, augmentation, number=0, threads=1):
    dataset = DataSet.open(Local(folder))
    draws = (Draws(0, purpose, number) for purpose in (Purpose.LOCAL_STEPS, Purpose.AUGMENTATION))
    blocks = Loader(dataset.shards[0], dataset.manifest.inputs, threads).epoch(8, augmentation, *draws)
    return [(block.images()[block.order], block.labels) for block in blocks]


def digest(folder, threads=1):
    blocks = (*epoch(folder, EVERYTHING, threads=threads), *epoch(folder, Augmentation()))
    return hashlib.sha256(b"".join(images.tobytes() for images, _ in blocks)).hexdigest()


def test_pictures_of_mixed_sizes_are_kept_as_their_own_files(photographs, tmp_path):
    result = cnn_mr.prepare(photographs, tmp_path, shards=2)
    assert result["photographs"]
    assert stored(tmp_path) == {str(name): content for name, content in contents(photographs).items()}
    before = contents(tmp_path)
    assert cnn_mr.prepare(photographs, tmp_path, shards=2) == result
    with pytest.raises(Error, match="images of another size"):
        cnn_mr.prepare(photographs, tmp_path, shards=2, size=result["shape"][1])
    assert contents(tmp_path) == before


def test_jobs_and_a_new_cut_keep_the_same_photographs(photographs, tmp_path):
    here = cnn_mr.prepare(photographs, tmp_path / "here", shards=3)
    assert cnn_mr.prepare(photographs, tmp_path / "jobs", shards=3, runner="local") == here
    cnn_mr.prepare(photographs, tmp_path / "one", shards=1)
    assert cnn_mr.prepare(tmp_path / "one", tmp_path / "again", shards=3)["splits"] == here["splits"]
    assert stored(tmp_path / "again") == stored(tmp_path / "here")


def test_one_odd_size_is_found_even_if_the_survey_misses_it(pictures, tmp_path, monkeypatch):
    source = shutil.copytree(pictures, tmp_path / "source")
    Image.new("L", (9, 30)).save(source / "4/odd.png")
    monkeypatch.setattr("cnn_mr.mapreduce.jobs.survey.SURVEYED", 1)
    result = cnn_mr.prepare(source, tmp_path / "data")
    assert (result["photographs"], result["shape"], result["found"]["images"]) == (True, [1, 14, 14], 201)


def test_an_oversized_picture_is_shrunk_once_upright_and_keeps_its_aspect_ratio():
    picture, file, exif = Image.new("RGB", (3000, 2000), "blue"), io.BytesIO(), Image.Exif()
    picture.paste("red", (0, 0, 1500, 2000))
    exif[0x112] = 6
    picture.save(file, "JPEG", exif=exif)
    kept = Image.open(io.BytesIO(storing.as_stored(Image.open(file), file.getvalue(), None).content))
    assert (kept.size, dict(kept.getexif())) == ((512, 768), {})
    assert [np.argmax(kept.getpixel((256, row))) for row in (100, 700)] == [0, 2]


def test_other_formats_are_stored_without_loss():
    picture, file = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 8, 3), np.uint8)), io.BytesIO()
    picture.save(file, "BMP")
    kept = Image.open(io.BytesIO(storing.as_stored(Image.open(file), file.getvalue(), None).content))
    assert (kept.format, kept.tobytes()) == ("PNG", picture.tobytes())


def test_a_crop_is_taken_from_the_centre_at_the_pictures_own_aspect_ratio():
    for width in (400, 40_000):
        picture = Image.new("L", (width, 100))
        picture.paste(255, (width // 2 - 20, 30, width // 2 + 20, 70))
        white = np.asarray(Resizing(crop=0.8).applied(picture, 40, 40)) > 127
        assert (white.sum(), white[10:30, 10:30].sum()) == (400, 400)


@pytest.mark.parametrize("size", [None, 100], ids=["photographs", "large pixels"])
def test_each_epoch_has_every_sample_once_in_other_batches(photographs, tmp_path, size):
    cnn_mr.prepare(photographs, tmp_path, validation=0, size=size)
    epochs = [epoch(tmp_path, Augmentation(), number) for number in range(2)]
    first, second = ({frozenset(image.tobytes() for image in images) for images, _ in blocks} for blocks in epochs)
    assert first.isdisjoint(second)
    assert len(frozenset.union(*first) & frozenset.union(*second)) == 48
    for images, labels in epochs[0]:  # The classes are blue, green and red.
        assert (images.mean(axis=(2, 3)).argmax(axis=1) == 2 - labels).all()


@pytest.mark.parametrize("key", [name for name, value in EVERYTHING if value and name not in Augmentation.OF_TILES])
def test_each_transform_changes_the_images_but_not_their_class(photographs, tmp_path, key):
    cnn_mr.prepare(photographs, tmp_path, validation=0)
    plain, changed = (epoch(tmp_path, how) for how in (Augmentation(), Augmentation(**{key: getattr(EVERYTHING, key)})))
    (before, labels), (after, same) = (map(np.concatenate, zip(*blocks, strict=True)) for blocks in (plain, changed))
    assert (labels == same).all()
    assert (before != after).any(axis=(1, 2, 3)).mean() > 0.5
    assert (after.mean(axis=(2, 3)).argmax(axis=1) == 2 - labels).mean() > 0.7


@pytest.mark.parametrize(
    ("draws", "expected"),
    [
        ([1, 0, 0], [[2, 5, 255], [152, 75, 0]]),
        ([0, -1, 0], [[22, 23, 122], [72, 47, 22]]),
        ([0, 0, 1], [[0, 0, 255], [122, 45, 0]]),
    ],
    ids=["brightness", "contrast", "saturation"],
)
def test_jitter_rounds_to_the_nearest_level_whatever_pillows_version(draws, expected):
    """The two pixels' greys are 25 and 60, so the mean rounds to 43."""
    picture = Image.fromarray(np.array([[[1, 3, 201], [101, 50, 0]]], np.uint8))
    assert np.asarray(transforms.jittered(picture, 0.5, draws))[0].tolist() == expected


@pytest.mark.parametrize("alpha", [0.001, 0.2, 1])
def test_an_images_own_share_in_mixup_has_the_stated_distribution(alpha):
    shares = transforms.mixup_shares(alpha, Draws(0, Purpose.AUGMENTATION), 8000) / 256
    a, b = alpha + 1, alpha
    assert shares.mean() == pytest.approx(a / (a + b), abs=0.01)
    assert shares.var() == pytest.approx(a * b / (a + b) ** 2 / (a + b + 1), abs=0.004)


def test_decoding_and_augmenting_give_the_same_bytes_with_any_instruction_set_and_threads(tmp_path):
    source = write_photographs(tmp_path / "source", 9)
    Image.open(source / "red/00.jpg").resize((2500, 2200)).save(source / "red/large.jpg")
    Image.open(source / "red/03.jpg").save(source / "red/progressive.jpg", progressive=True, subsampling=1)
    script = (
        "import sys, pathlib, cnn_mr; from tests.datasets.test_photographs import digest;"
        "print(cnn_mr.prepare(*sys.argv[1:])['fingerprint'], digest(pathlib.Path(sys.argv[2])))"
    )
    expected = [cnn_mr.prepare(source, tmp_path / "data")["fingerprint"], digest(tmp_path / "data", threads=3)]
    # libjpeg-turbo's own switch leaves it with plain C.
    command, environment = [sys.executable, "-c", script, source, tmp_path / "c"], os.environ | {"JSIMD_FORCENONE": "1"}
    assert subprocess.check_output(command, env=environment, cwd=ROOT, text=True).split() == expected


def test_the_number_of_shards_follows_the_work():
    assert [splits.default_shards(count, large=True) for count in (200, 3000, 100_000, 1_280_000)] == [1, 4, 32, 128]
    assert splits.default_shards(3000, large=False) == 1


@pytest.mark.parametrize(
    ("keys", "poses"), [(["flip_vertical"], 2), (["quarter_turns"], 4), (["flip_vertical", "quarter_turns"], 8)]
)
def test_each_image_is_flipped_and_turned_as_asked_and_keeps_its_label(tmp_path, keys, poses):
    images = np.random.default_rng(0).integers(0, 256, (80, 6, 6), np.uint8)
    cnn_mr.prepare((images, np.arange(80) % 20), tmp_path, validation=0)
    data = DataSet.open(Local(tmp_path))
    augmentation = Augmentation(flip_vertical="flip_vertical" in keys, quarter_turns="quarter_turns" in keys)
    known = {
        np.rot90(image, turns)[::step].tobytes(): (number % 20, (turns, step))
        for number, image in enumerate(images)
        for turns in range(4)
        for step in (1, -1)
    }
    draws, seen = [Draws(0, Purpose.AUGMENTATION, key) for key in range(2)], set()
    for block in Loader(data.shards[0], data.manifest.inputs).epoch(32, augmentation, *draws):
        for image, label in zip(block.images()[block.order], block.labels, strict=True):
            assert known[image.tobytes()][0] == label
            seen.add(known[image.tobytes()][1])
    assert len(seen) == poses
