import numpy as np
import pytest

from cnn_mr.training.convention_trial import left_out_errors


def test_the_closed_form_gives_the_errors_of_heads_fitted_without_each_sample():
    random = np.random.default_rng(0)
    features = random.normal(size=(30, 4))
    targets = features @ random.normal(size=(4, 2))
    targets -= targets.mean(axis=0)
    scaled = features - features.mean(axis=0)
    design = np.column_stack([scaled / np.sqrt(np.square(scaled).sum(axis=1).mean()), np.full(30, 10)])
    expected = []
    for row in range(30):
        others = np.delete(design, row, 0)
        weights = np.linalg.solve(others.T @ others + 0.01 * np.eye(5), others.T @ np.delete(targets, row, 0))
        expected.append(np.square(design[row] @ weights - targets[row]).sum())
    assert left_out_errors(features, targets) == pytest.approx(expected, rel=1e-5)
