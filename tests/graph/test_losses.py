import pytest

from cnn_mr import Error
from cnn_mr.graph.losses import Focal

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
