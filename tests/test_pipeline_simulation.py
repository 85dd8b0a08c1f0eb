import pytest

from benchmarks.pipeline.simulation import seconds_a_batch
from benchmarks.pipeline.speed import GPIPE
from cnn_mr.runtime.pipeline.costs import Costs
from cnn_mr.runtime.pipeline.schedule import CONTINUOUS


@pytest.mark.parametrize(("stages", "micro_batches"), [(2, 2), (4, 8), (8, 3)])
def test_gpipe_is_idle_as_its_formula_says(stages, micro_batches):
    even = Costs([1] * stages, [2] * stages, [0] * stages, [0] * stages)
    idle = 1 - 3 * micro_batches / seconds_a_batch(even, list(range(1, stages)), micro_batches, GPIPE)
    assert idle == pytest.approx((stages - 1) / (micro_batches + stages - 1))


def test_a_continuous_pipeline_keeps_its_slowest_stages_pace():
    costs = Costs(forward=[1, 2, 1], backward=[1, 3, 2], update=[0, 1, 0], crossing=[0.5, 0.25, 9])
    assert seconds_a_batch(costs, [1, 2], 1, CONTINUOUS) == pytest.approx(2 + 3 + 1 + 0.5 + 0.25, rel=0.02)
