"""Compares a GPU's kernels with the CPU's, since a kernel may be wrong on one kind of hardware alone."""

from cnn_mr.backends import CudaBackend
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.runtime.self_check.comparison import Comparison
from cnn_mr.runtime.self_check.specimens import specimens
from cnn_mr.runtime.self_check.updates import fault_in_updates

# A value within rounding of a ReLU's bend can fall on either side. That will not happen twice, and a fault will.
ATTEMPTS = 2


def fault_in_network(gpu: CudaBackend, plan: Plan, goal: Goal) -> str | None:
    """What goes wrong, if anything, in the very kernels that this plan gets."""
    for seed in range(ATTEMPTS):
        comparison = Comparison(gpu.suited_to(gpu.precision), plan, goal, seed)
        if not (fault := comparison.first_difference()):
            return comparison.unrepeatable()
        del comparison  # Two might not fit the GPU.
    return fault


def fault_in_training(gpu: CudaBackend, plan: Plan) -> str | None:
    return fault_in_network(gpu, plan, Goal.TRAIN) or fault_in_network(gpu, plan, Goal.SCORE) or fault_in_updates(gpu)


def fault_in_any_op(gpu: CudaBackend) -> str | None:
    faults = (fault_in_network(gpu, plan, goal) for plan, goal in specimens())
    return next(filter(None, faults), None) or fault_in_updates(gpu)
