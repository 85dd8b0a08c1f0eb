"""The names of classes, across a source's splits."""

import pytest

import cnn_mr
from cnn_mr.datasets.labels import TAGS, Tags, Targets
from cnn_mr.datasets.readers.classes import with_labelled_splits, with_one_spelling
from cnn_mr.datasets.samples import Files, Samples
from tests.samples import everything, fashion, pairs, write_pictures

X, Y = fashion("train", 40)


def table(training, test, kind="classes"):
    splits = {"train": training, "test": test}.items()
    return Samples.joined([Samples.of(Files(None, []), Targets.of(kind, labels), (), name) for name, labels in splits])


@pytest.mark.parametrize(
    ("training", "test", "expected"),
    [
        ("a b", "A B", "a b a b"),
        ("a A b", "A B", "a A b A b"),
        ("a b", "a A", "a b a A"),
        ("sea_lion 7", "Sea-Lion 07", "sea_lion 7 sea_lion 7"),
        ("RED. red red 1 1 1.0 \uff11", "Red 1", "red red red 1 1 1 1 red 1"),
        ("Co CO -1 1", "Co 1", "Co CO -1 1 Co 1"),
    ],
)
def test_spellings_of_one_name_are_one_class(training, test, expected):
    assert list(with_one_spelling(table(training.split(), test.split())).targets) == expected.split()


def test_tags_are_spelt_as_the_model_knows_them():
    samples = table([Tags(["SEA"], ["Sky"])], [Tags(["sea", "sky"])], TAGS)
    assert list(with_one_spelling(samples, ["Sea", "sky"]).targets) == [Tags(["Sea"], ["sky"]), Tags(["Sea", "sky"])]


def test_a_split_with_none_of_the_training_classes_is_not_scored(caplog):
    assert with_labelled_splits(table(["a", "b"], ["unknown"] * 2), "in").split_names == ["train"]
    assert "test split, whose only label, `unknown`" in caplog.text
    with pytest.raises(cnn_mr.Error, match=r"other classes for test \(cats, dogs\) than for training \(cat, dog\)"):
        with_labelled_splits(table(["cat", "dog"], ["cats", "dogs"]), "in")


def test_every_command_matches_names_in_another_case(tmp_path, recipe):
    names = [("a", "b")[label % 2] for label in Y]
    write_pictures(tmp_path / "lower", X[:30], names[:30])
    write_pictures(tmp_path / "upper", X[30:], [name.upper() for name in names[30:]])
    cnn_mr.train(tmp_path / "lower", run := tmp_path / "run", test=tmp_path / "upper", recipe=recipe, iterations=1)
    assert everything(run / "dataset", "test") == pairs(X[30:], names[30:])
    assert cnn_mr.evaluate(run, tmp_path / "upper")["confusion"] == cnn_mr.evaluate(run, run / "dataset")["confusion"]
    assert sorted(result["true_label"] for result in cnn_mr.predict(run, tmp_path / "upper")) == sorted(names[30:])


def test_sources_in_split_folders_keep_those_splits_and_the_training_names(tmp_path):
    for split, rows, names in (("train", slice(30), "ab"), ("test", slice(30, 40), "AB")):
        labels = [names[label % 2] for label in Y[rows]]
        files = write_pictures(tmp_path / split, X[rows], labels)
        (tmp_path / split / "labels.csv").write_text("\n".join(map(",".join, zip(files, labels, strict=True))))
    cnn_mr.prepare([tmp_path / split / "labels.csv" for split in ("train", "test")], tmp_path / "out")
    assert everything(tmp_path / "out", "test") == pairs(X[30:], ["ab"[label % 2] for label in Y[30:]])


def test_a_run_resumes_without_being_told_again_what_its_classes_are(tmp_path, recipe):
    write_pictures(source := tmp_path / "in", X, [f"site{n % 2}/{n // 2 % 3}.5" for n in range(len(X))])
    cnn_mr.train(source, tmp_path / "run", recipe=recipe, iterations=1, class_level=2, task="classification")
    assert cnn_mr.train(source, tmp_path / "run", resume=True, iterations=2)["iteration"] == 2
