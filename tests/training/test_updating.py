import numpy as np
import pytest

import cnn_mr
from cnn_mr import Error
from cnn_mr.commands.opening import open_model
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.models import imagenet
from cnn_mr.storage import Local
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.request import Request
from cnn_mr.training.start import first_model
from cnn_mr.training.updating import update_of
from tests.samples import cli, contents, fashion

NAMES = np.array(["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"])
OLD = {"trouser": 60, "sandal": 60, "shirt": 60, "boot": 60}


def batch(counts, split="train", spelt=str):
    """So many images of each class."""
    images, labels = fashion(split, 1000)
    rows = np.concatenate([np.flatnonzero(NAMES[labels] == name)[:count] for name, count in counts.items()])
    return images[rows], list(map(spelt, NAMES[labels[rows]].tolist()))


@pytest.fixture(scope="module")
def old(recipe, tmp_path_factory):
    cnn_mr.train(batch(OLD), run := tmp_path_factory.mktemp("old"), recipe=recipe, iterations=2)
    return run


def started(model, samples, folder, **overrides):
    cnn_mr.prepare(samples, folder / "data")
    init = Pretrained(open_model(Local(model)), "old")
    return first_model(Request(init=init, overrides=overrides), DataSet.open(Local(folder / "data")))


def outputs_of(model):
    arrays = model.checkpoint.arrays_of(model.graph.nodes[-1].name)
    rows = np.column_stack([arrays["weight"], arrays["bias"]]).tolist()
    return dict(zip(model.metadata.inputs.classes, rows, strict=True))


@pytest.mark.parametrize("added", [{}, {"bag": 9}])
def test_data_with_only_some_classes_stop_and_nothing_is_written(old, tmp_path, added):
    before = contents(old)
    with pytest.raises(Error, match=r"2 of the 4 classes .* forget: boot, shirt.\nAdd pictures .* --drop-classes"):
        cnn_mr.train(batch({"trouser": 9, "sandal": 9} | added), tmp_path / "new", init=old)
    assert (list(tmp_path.iterdir()), contents(old)) == ([], before)


def test_shared_classes_keep_their_weights_under_any_spelling_and_the_changes_are_named(old, tmp_path):
    samples = batch({"bag": 9, "shirt": 9, "trouser": 9}, spelt=lambda name: name.replace("shirt", "Shirt"))
    new = started(old, samples, tmp_path, drop_classes=True)
    ours, theirs = outputs_of(new), outputs_of(open_model(Local(old)))
    assert (ours["Shirt"], ours["trouser"]) == (theirs["shirt"], theirs["trouser"])
    assert ours["bag"] not in theirs.values()
    [choice] = [choice.choice for choice in new.metadata.choices if choice.subject == "Classes"]
    assert choice == "added bag; dropped boot, sandal; renamed shirt to Shirt"


def test_data_that_share_no_class_get_a_new_head(old, tmp_path):
    new = started(old, batch({"bag": 9, "coat": 9}), tmp_path)
    assert new.metadata.kept_outputs == ()
    assert "added bag, coat; dropped boot, sandal, shirt, trouser" in [choice.choice for choice in new.metadata.choices]


def test_fitting_the_head_holds_on_to_the_old_weights_if_there_is_no_reference(old, tmp_path):
    old = old / "checkpoints/iteration-000001.h5"
    samples = batch(dict.fromkeys([*OLD, "bag"], 3), "t10k")
    cnn_mr.train(samples, tmp_path, init=old, freeze="all", iterations=1, validation=0)
    ours, theirs = (outputs_of(open_model(Local(run))) for run in (tmp_path / "checkpoints/iteration-000000.h5", old))
    before, after = (np.array([outputs[name] for name in OLD]) for outputs in (theirs, ours))
    assert 0 < np.linalg.norm(after - before) < 0.5 * np.linalg.norm(before)


def test_an_added_class_does_not_take_over_those_that_have_three_new_pictures(old, tmp_path):
    cnn_mr.train(batch(dict.fromkeys(OLD, 3) | {"bag": 60}, "t10k"), tmp_path, init=old, freeze="all", iterations=1)
    for name in *OLD, "bag":
        assert np.mean(np.equal(cnn_mr.load(tmp_path).predict(batch({name: 90})[0]), name)) > 0.75


@pytest.mark.parametrize("classes", [imagenet.names(), tuple(map(str, range(10)))], ids=["ImageNet's", "numbered"])
def test_a_few_of_a_pretrained_networks_classes_are_no_update(pretrained, tmp_path, classes):
    metadata = open_model(Local(pretrained)).metadata
    cnn_mr.prepare((fashion("train", 20)[0], [*classes[:2]] * 10), tmp_path)
    manifest = DataSet.open(Local(tmp_path)).manifest
    assert not update_of(metadata.changed(inputs=metadata.inputs.changed(classes=classes)), "", manifest)
    named = metadata.inputs.changed(classes=(*classes[:2], "mine"))
    assert update_of(metadata.changed(inputs=named), "", manifest).dropped == ["mine"]


def test_tags_are_kept_and_missed_as_classes_are(tagged_run, bars, tmp_path):
    (table := tmp_path / "tags.csv").write_text(
        "file,tags\n" + "".join(f"{bars.parent}/images/{n:04d}.png,{'top bar|' * (n % 2)}new\n" for n in range(20))
    )
    with pytest.raises(Error, match="2 of the 3 tags"):
        cnn_mr.train(table, tmp_path / "new", init=tagged_run, task="multi-label")


@pytest.mark.slow
def test_an_export_is_updated_as_its_run_is_and_the_run_resumes(finished_run, tmp_path):
    cnn_mr.export(finished_run, tmp_path / "old.onnx")
    images, labels = fashion("train", 100)
    cnn_mr.prepare((images, labels % 3), tmp_path / "data")
    command = "train", tmp_path / "data", "--out", tmp_path / "new", "--init", tmp_path / "old.onnx", "--iterations"
    assert "forget: 3, 4, 5, 6, 7, 8, 9." in cli(*command, 1).stderr
    assert not cli(*command, 1, "--drop-classes").returncode
    assert open_model(Local(tmp_path / "new")).metadata.kept_outputs == (0, 1, 2)
    assert not cli(*command, 2, "--resume").returncode
