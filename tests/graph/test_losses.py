import pytest

from cnn_mr import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import Focal, PixelCrossEntropy
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Shape
from tests.backends.problem import LAYERS, conv

COUNTS = {"7": 90, "cat": 10, "unseen": 0}


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [(0.25, [0.25] * 3), ([1, 2, 3], [1, 2, 3]), ({7: 4}, [4, 1, 1]), ("balanced", [50 / 90, 5, 1])],
)
def test_alpha_is_resolved_for_each_class(alpha, expected):
    [each] = Focal(alpha=alpha).resolved(COUNTS).constants().values()
    assert each == pytest.approx(expected)


@pytest.mark.parametrize(
    ("alpha", "message"), [([1, 2], "2 numbers, but there are 3"), ({"dog": 2}, "`dog`"), ([0, 0, 1], "zero")]
)
def test_alpha_must_fit_the_classes(alpha, message):
    with pytest.raises(Error, match=message):
        Focal(alpha=alpha).resolved(COUNTS)


def test_root_weights_are_capped_and_average_one_over_the_pixels():
    counts = {"road": 3600, "car": 400, "pole": 1, "unseen": 0}
    [each] = PixelCrossEntropy(alpha="root").resolved(counts).constants().values()
    assert each / each[0] == pytest.approx([1, 3, 20, 1])
    assert each @ list(counts.values()) == pytest.approx(4001)


@pytest.mark.parametrize("goal", [Goal.PREDICT, Goal.TRAIN])
@pytest.mark.parametrize(
    ("layer", "classes", "half", "message"),
    [
        (conv(2, 3), 2, False, "6×6 scores for 8×8 pictures"),
        (conv(2, 1, stride=[2, 4]), 2, False, "4×2 scores for 8×8 pictures"),
        (conv(2, 1), 256, False, "256 classes"),
        (conv(2, 1), 2, True, "needs the whole network"),
    ],
)
def test_a_network_that_cannot_give_masks_is_refused(goal, layer, classes, half, message):
    graph = Graph(LAYERS.validate_python([layer, conv("classes", 1)]), Shape(1, 8, 8), classes)
    with pytest.raises(Error, match=message):
        Plan(graph.halves(1)[1] if half else graph, PixelCrossEntropy(alpha=(1,) * classes), 1, 1).program(goal)
