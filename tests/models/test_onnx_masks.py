import numpy as np
import onnx
import onnxruntime
import pytest

import cnn_mr
from cnn_mr.commands.opening import model_here, open_model
from cnn_mr.models.masks import Segmenter
from cnn_mr.storage import Local
from tests.masks import TINY, scene

SCORES = {"type": "conv", "size": 1, "channels": "classes"}
OWN = {
    "unstrided": [{"type": "conv", "channels": 4, "size": [2, 3], "padding": "same"}, "relu", SCORES],
    "pooled": [
        {"type": "conv", "channels": 8, "stride": 2, "padding": 1},
        {"type": "max_pool", "size": 3, "stride": 2, "ceil_mode": True},
        {"type": "average_pool", "size": 3, "stride": 2, "padding": 1},
        {"type": "upsample", "mode": "nearest"},
        SCORES,
    ],
}


@pytest.mark.parametrize("name", [*OWN, pytest.param("unet", marks=pytest.mark.slow)])
def test_onnxruntime_gives_our_classes_at_any_size(masked_run, tmp_path, name):
    recipe = TINY | {"layers": OWN[name]} if name in OWN else name
    run, file = tmp_path / "run", tmp_path / "a.onnx"
    cnn_mr.train(masked_run / "dataset", run, recipe=recipe, iterations=1)
    assert cnn_mr.export(run, file)["shape"] == [3, None, None]
    onnx.checker.check_model(file, full_check=True)
    session, segmenter = onnxruntime.InferenceSession(file), Segmenter(model_here(open_model(Local(run))))
    for sides in (13, 35), (64, 64), (97, 42):
        pictures = np.array([scene(seed, *sides)[0] for seed in range(8)]).transpose(0, 3, 1, 2)
        [theirs] = session.run(None, {"input": pictures.astype(np.float32)})
        ours = np.array(list(map(segmenter.classes, pictures)))
        assert theirs.shape == (8, 3, *sides)
        assert len(np.unique(ours)) > 1
        np.testing.assert_allclose(theirs.sum(axis=1), 1, atol=1e-5)
        np.testing.assert_allclose(np.take_along_axis(theirs, ours[:, None], 1)[:, 0], theirs.max(axis=1), atol=1e-5)


@pytest.mark.parametrize("stripped", [False, True])
def test_an_export_for_masks_is_not_taken_for_a_classifier(masked_run, tmp_path, stripped):
    cnn_mr.export(masked_run, file := tmp_path / "a.onnx")
    if stripped:
        onnx.save(onnx.helper.make_model(onnx.load(file).graph), file)
    with pytest.raises(cnn_mr.Error, match="is an export for masks"):
        cnn_mr.load(file)
