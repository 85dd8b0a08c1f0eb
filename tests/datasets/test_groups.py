import io
import json
import logging
import tarfile

import numpy as np
import pandas as pd
import pytest

import cnn_mr
from cnn_mr import Error
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.storage import Local
from tests.samples import fashion, table_of, write_pictures

COUNT = 60
PATIENTS = [f"P{n // 3}" for n in range(COUNT)]
LABELS = ["well", "ill"] * (COUNT // 2)


@pytest.fixture
def files(tmp_path):
    """In one folder, with no classes."""
    return write_pictures(tmp_path / "in", fashion("train", COUNT)[0], ["images"] * COUNT)


@pytest.fixture
def listed(files, tmp_path):
    def write(**columns):
        pd.DataFrame({"file": files, **columns}).to_csv(path := tmp_path / "in/labels.csv", index=False)
        return path

    return write


def patients_in(folder):
    """Of each split."""
    names = DataSet.open(Local(folder)).names()
    return {split: {PATIENTS[int(name[-8:-4])] for name in names[split]} for split in names}


def sizes_of(groups):
    return sorted(np.unique(groups[groups != 0], return_counts=True)[1].tolist())


def test_a_column_of_patients_groups_the_pictures_as_the_flag_would(listed, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    table = listed(patient_id=PATIENTS, finding=LABELS)
    cnn_mr.prepare(table, tmp_path / "found")
    assert "Grouping the pictures by `patient_id`, so that each of its 20 values" in caplog.text
    cnn_mr.prepare(table, tmp_path / "told", group_column="patient_id")
    cnn_mr.prepare(table, tmp_path / "off", no_groups=True)
    found, told, off = (patients_in(tmp_path / name) for name in ("found", "told", "off"))
    assert found == told
    assert found["train"].isdisjoint(found["validation"])
    assert off["train"] & off["validation"]


def test_units_are_known_by_their_usual_titles(listed):
    titles = "PatientID,Patient ID,patient no.,PATIENT,id_patient,anon_patient_id,subject,Participant,case_id,slide"
    for title in [*titles.split(","), "StudyInstanceUID", "lesion_id", "video", "source_video", "video_name", "clip"]:
        table = table_of(listed(**{title: PATIENTS}, finding=LABELS))
        assert (table.grouped_by, sizes_of(table.groups), list(table.targets)) == (title, [3] * 20, LABELS)


def test_categories_counts_and_marks_are_no_units(listed):
    columns = {
        "subject": ["maths", "history", "art"],
        "case": ["upper", "lower"],
        "lesion": [0, 1, 2],
        "study": [n / 8 for n in range(20)],
        "patient": ["yes", "no"],
        "patient_age": range(30),
        "age_of_patient": range(30),
        "video_length": range(30),
    }
    table = table_of(listed(**{title: np.resize(cells, COUNT) for title, cells in columns.items()}, label=LABELS))
    assert not table.groups.any()


def test_names_of_people_group_pictures_but_never_decide_the_label(listed):
    names = [f"person {'abcdefghijkl'[n // 5]}" for n in range(COUNT)]
    assert sizes_of(table_of(listed(subject=names, label=LABELS)).groups) == [5] * 12
    with pytest.raises(Error, match="several columns that could be the label"):
        table_of(listed(subject=names, mood=LABELS))


def test_a_column_that_is_the_label_groups_nothing(listed, tmp_path):
    for table in (
        table_of(listed(subject_id=PATIENTS).parent),
        table_of(listed(case_id=PATIENTS), label_column="case_id"),
    ):
        assert (list(table.targets), table.groups.any()) == (PATIENTS, False)
    cnn_mr.prepare(listed(subject_id=PATIENTS, label=[f"Dr {name}" for name in PATIENTS]), tmp_path / "out")
    assert patients_in(tmp_path / "out")["validation"]


def test_patients_numbers_are_no_target_and_no_label_to_predict(listed):
    table = table_of(listed(patient_id=np.arange(COUNT) // 3, age=np.arange(COUNT) / 2), task="regression")
    assert table.targets.at(0).names == ("age",)
    assert not table_of(listed(patient_id=PATIENTS), known=["ill", "well"], needs_labels=False).targets.has_labels


def test_the_coarsest_unit_wins_and_the_next_fills_its_blanks(listed):
    numbers = np.arange(COUNT)
    within = {"study_id": numbers // 30, "lesion_id": numbers % 3, "patient_id": PATIENTS}
    assert table_of(listed(**within, label=LABELS)).grouped_by == "patient_id"
    assert table_of(listed(subject=PATIENTS, video=numbers // 6, label=LABELS)).grouped_by == "video"
    lacking = ["", "NA", "-1", "unknown", "", "", *PATIENTS[6:]]
    assert sizes_of(table_of(listed(patient=lacking, label=LABELS)).groups) == [3] * 18
    assert (
        sizes_of(table_of(listed(patient=lacking, lesion_id=numbers // 2, label=LABELS)).groups) == [2] * 3 + [3] * 18
    )


def test_too_few_groups(listed, tmp_path):
    cnn_mr.prepare(listed(patient_id="P1", label=LABELS), tmp_path / "one")
    assert patients_in(tmp_path / "one")["validation"]
    table = listed(video=["a.mp4", "b.mp4"] * (COUNT // 2), label=LABELS)
    with pytest.raises(Error, match=r"only one `video`.*\n.*--validation 0.*--no-groups"):
        cnn_mr.prepare(table, tmp_path / "two")
    cnn_mr.prepare(table, tmp_path / "two", validation=0)


def test_a_few_patients_that_are_also_tested_are_left_out_of_training(listed, tmp_path, caplog):
    cnn_mr.prepare(listed(patient=PATIENTS, label=LABELS, split=["test"] * 10 + ["train"] * 50), tmp_path / "out")
    found = patients_in(tmp_path / "out")
    assert (len(found["test"]), sum(map(len, found.values()))) == (4, 20)
    assert "Leaving out 2 training pictures whose `patient` is also in another split." in caplog.text


@pytest.mark.parametrize(("split", "way"), [("val", "--validation"), ("test", "--holdout")])
def test_splits_that_ignore_the_patients_stop_the_command(listed, tmp_path, split, way):
    table = listed(patient=PATIENTS, label=LABELS, split=[split, "train", "train"] * 20)
    with pytest.raises(Error, match=f"40 of the 40 training pictures.*\n.*{way} 0.2.*--no-groups"):
        cnn_mr.prepare(table, tmp_path / "out")
    cnn_mr.prepare(table, tmp_path / "kept", no_groups=True)
    if split == "val":
        cnn_mr.prepare(table, tmp_path / "out", validation=0.2)
        assert sum(map(len, patients_in(tmp_path / "out").values())) == 20


@pytest.mark.parametrize("options", [{}, {"group_column": "patient_id"}])
def test_a_list_beside_class_folders_groups_their_pictures(tmp_path, options):
    names = write_pictures(tmp_path, fashion("train", COUNT)[0], LABELS)
    pd.DataFrame({"file": names, "patient_id": PATIENTS}).to_csv(tmp_path / "meta.csv", index=False)
    table = table_of(tmp_path, **options)
    assert (sorted(table.targets.distinct), sizes_of(table.groups)) == (["ill", "well"], [3] * 20)


@pytest.mark.slow
def test_every_form_of_table_gives_the_same_groups(files, tmp_path):
    folder = tmp_path / "in"
    frame = pd.DataFrame({"file": [str(folder / name) for name in files], "patient_id": PATIENTS, "label": LABELS})
    frame.to_csv(folder / "a.csv", index=False)
    frame.to_excel(folder / "a.xlsx", index=False)
    frame.to_json(folder / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(folder / "a.parquet")
    pictures = [(folder / name).read_bytes() for name in files]
    frame.assign(image=pictures).to_parquet(tmp_path / "bytes.parquet")
    with tarfile.open(tmp_path / "shard-000.tar", "w") as shard:
        for number, row in enumerate(frame.drop(columns="file").to_dict("records")):
            for ending, content in ("png", pictures[number]), ("json", json.dumps(row).encode()):
                (member := tarfile.TarInfo(f"{number:04d}.{ending}")).size = len(content)
                shard.addfile(member, io.BytesIO(content))
    found = []
    for source in frame, *sorted(folder.glob("a.*")), tmp_path / "bytes.parquet", tmp_path / "shard-000.tar":
        cnn_mr.prepare(source, tmp_path / "out", overwrite=True)
        found.append(patients_in(tmp_path / "out"))
    assert found == [found[0]] * 7
    assert found[0]["train"].isdisjoint(found[0]["validation"])
