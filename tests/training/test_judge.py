import numpy as np

from cnn_mr.training.judge import judged

ROWS = np.arange(600)


def views(labels, mirrored):
    """Features that give each class away, and the same with the classes as a mirror shows them."""
    noise = np.random.default_rng(0).normal(0, 0.1, (len(labels), 30))
    return np.float32([np.eye(30)[labels] + noise, np.eye(30)[mirrored] + noise])


def test_two_classes_in_thirty_that_swap_are_noticed():
    labels = ROWS % 30
    kept = judged(views(labels, np.where(labels < 2, 1 - labels, labels)), np.eye(30)[labels], ROWS).kept(1, False)
    assert kept.all > 0.9
    assert (kept.worst < 0, kept.is_blind, kept.swaps) == (True, False, True)


def test_two_classes_that_the_features_cannot_tell_apart_leave_it_blind():
    seen = np.maximum(labels := ROWS % 5, 1)
    assert judged(views(seen, seen), np.eye(5)[labels], ROWS).kept(1, False) == (1, 1, True, False)


def test_a_tag_that_a_view_loses_is_noticed():
    labels = ROWS % 4
    tags = np.eye(4)[labels][:, 1:]
    assert judged(views(labels, np.where(labels == 3, 0, labels)), tags, ROWS).kept(1, True).worst < 0.1


def test_copies_do_not_vouch_for_each_other():
    random = np.random.default_rng(0)
    features, targets = np.float32(random.normal(size=(1, 60, 200))).repeat(3, 1), np.eye(2)[ROWS[:60] % 2].repeat(3, 0)
    assert judged(features, targets, ROWS[:180]).explained > 0.9
    assert judged(features, targets, ROWS[:180] // 3).explained < 0.1


def test_a_weak_judges_noise_is_not_taken_for_a_swap():
    labels = ROWS[:200] % 10
    features = np.float32(np.random.default_rng(0).normal(size=(2, 200, 10)) + np.eye(10)[labels])
    kept = judged(features, np.eye(10)[labels], ROWS[:200]).kept(1, False)
    assert not kept.swaps
