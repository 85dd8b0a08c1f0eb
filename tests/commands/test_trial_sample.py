import numpy as np
import pytest

import cnn_mr
from cnn_mr.commands import trial_sample
from cnn_mr.commands.opening import open_model
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.storage import Local
from tests.samples import fashion


@pytest.mark.parametrize(("copies", "expected"), [(1, 16), (3, 15)])
def test_the_pictures_do_not_depend_on_the_number_of_shards(finished_run, tmp_path, monkeypatch, copies, expected):
    monkeypatch.setattr(trial_sample, "TRIED_SAMPLES", 16)
    source = np.repeat(fashion("train", 40)[0], copies, axis=0), np.arange(40 * copies) % 4
    model, taken = open_model(Local(finished_run)), []
    for shards in 1, 3:
        cnn_mr.prepare(source, tmp_path / str(shards), shards=shards, validation=0)
        with trial_sample.sample_of(model, DataSet.open(Local(tmp_path / str(shards))), "train") as sample:
            taken.append(sample.entry)
    assert taken[0] == taken[1]
    assert taken[0].samples == {"train": expected}
