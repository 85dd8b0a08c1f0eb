"""Compares a GPU's kernels with the CPU's, since a kernel may be wrong on one kind of hardware alone."""

from cnn_mr.backends import CudaBackend
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.runtime.self_check.comparison import Comparison
from cnn_mr.runtime.self_check.specimens import specimens
from cnn_mr.runtime.self_check.tolerance import DIFFERS, difference
from cnn_mr.runtime.self_check.updates import fault_in_updates


def fault_in_network(gpu: CudaBackend, plan: Plan, goal: Goal) -> str | None:
    """What goes wrong, if anything, in the very kernels that this plan gets.

    A value within rounding of a ReLU's bend can fall on either side. It does so again in the same batch, unlike a
    race, and not in another batch, unlike a wrong formula. So only a difference of that kind is forgiven.
    """

    def attempt(seed: int) -> str | None:
        comparison = Comparison(gpu, plan, goal, seed)
        return comparison.first_difference() or comparison.unrepeatable()

    fault = attempt(0)
    may_be_chance = fault and DIFFERS in fault and attempt(0) == fault
    return attempt(1) if may_be_chance else fault


def fault_in_split_batches(gpu: CudaBackend) -> str | None:
    """With frozen statistics, its parts must add up to the whole."""
    plan, goal = next(specimens(frozen_statistics=True))
    comparison = Comparison(gpu, plan, goal, seed=0)
    found = difference(comparison.gradient(parts=2), comparison.gradient(parts=1), other="the whole batch's")
    return found and f"the gradient of a batch that is taken in parts {found}"


def fault_in_training(gpu: CudaBackend, plan: Plan) -> str | None:
    return fault_in_network(gpu, plan, Goal.TRAIN) or fault_in_network(gpu, plan, Goal.SCORE) or fault_in_updates(gpu)


def fault_in_any_op(gpu: CudaBackend) -> str | None:
    faults = (fault_in_network(gpu, plan, goal) for plan, goal in specimens())
    return next(filter(None, faults), None) or fault_in_split_batches(gpu) or fault_in_updates(gpu)
