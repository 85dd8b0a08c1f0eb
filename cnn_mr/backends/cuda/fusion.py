"""Moves pixelwise steps into the kernels around them. Memory is what a GPU waits for, and arithmetic is nearly free."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cnn_mr.backends.cuda.expressions import maps_in, substituted
from cnn_mr.backends.cuda.launch import MAX_OPERANDS
from cnn_mr.backends.cuda.steps import PIXELWISE, Step
from cnn_mr.backends.cuda.terms import Term
from cnn_mr.graph.calls import Call
from cnn_mr.graph.tensors import Tensor

Stretches = Sequence[Sequence[Call]]
# A step reads at most two expressions, and has a few operands of its own.
MOST_OPERANDS_INLINED = 7
# In parts of a term, which repeat where an expression is used twice.
LONGEST_INLINED, LONGEST_MERGED = 120, 400


def fused(stretches: Stretches) -> list[list[Call]]:
    """A tensor that no call reads is taken to be wanted afterwards. Any other may never be stored."""
    calls = [call for stretch in stretches for call in stretch]
    wanted = {tensor for call in calls for tensor in call.outputs()}
    wanted -= {tensor for call in calls for tensor in call.inputs()}
    return _pruned([_merged(stretch) for stretch in _pruned(_inlined(stretches), wanted)], wanted)


def _inlined(stretches: Stretches) -> list[list[Call]]:
    """Readers compute an expression themselves, wherever that moves fewer bytes than storing it would."""
    stored, readers, writing_readers = set[Tensor](), Counter[Tensor](), Counter[Tensor]()
    for call in (call for stretch in stretches for call in stretch):
        stored |= _read_from_memory(call)
        if isinstance(call, Step):
            readers.update(maps := maps_in(call.whole))
            writing_readers.update(() if call.kernel.name == "Sums" else maps)
    inlined: dict[Tensor, Term] = {}
    # These are stored anyway. But a step that reads their one source can spare itself the second load.
    derived: dict[Tensor, Term] = {}

    def rewritten(call: Call) -> Call:
        if not isinstance(call, Step):
            return call
        step = call.rewritten(partial(substituted, known=inlined))
        maps = maps_in(step.whole)
        if at_hand := {tensor: derived[tensor] for tensor in maps & derived.keys() if maps_in(derived[tensor]) <= maps}:
            step = step.rewritten(partial(substituted, known=at_hand))
        if step.kernel == PIXELWISE:
            [(y, value)] = step.stores
            sources = len(maps_in(value))
            if len(value.operands()) <= MOST_OPERANDS_INLINED and _length(value) <= LONGEST_INLINED:
                if y in stored and sources == 1:
                    derived[y] = value
                elif y not in stored and (sources <= 1 or readers[y] == 1 or (sources, writing_readers[y]) == (2, 1)):
                    inlined[y] = value
        return step

    return [list(map(rewritten, stretch)) for stretch in stretches]


def _read_from_memory(call: Call) -> set[Tensor]:
    """The inputs for which no expression can stand."""
    if not isinstance(call, Step):
        return set(call.inputs())
    terms = (part for part in call.whole.walk() if isinstance(part, Term) and part.name not in ("At", "Store"))
    return {part for reader in terms for part in reader.parameters if isinstance(part, Tensor)}


def _merged(stretch: Sequence[Call]) -> list[Call]:
    """A pixelwise step becomes more stores of the step before it, if it reads that one's results."""
    calls: list[Call] = []
    for call in stretch:
        if isinstance(call, Step) and call.kernel == PIXELWISE and calls and isinstance(maker := calls[-1], Step):
            results = dict(maker.stores)
            more = call.rewritten(partial(substituted, known=results))
            both = replace(maker, stores=maker.stores + more.stores)
            if (
                not maps_in(call.whole).isdisjoint(results)
                and set(more.inputs()).isdisjoint(maker.outputs())
                and len(both.whole.operands()) < MAX_OPERANDS
                and _length(both.whole) <= LONGEST_MERGED
            ):
                calls[-1] = both
                continue
        calls.append(call)
    return calls


def _pruned(stretches: Stretches, wanted: set[Tensor]) -> list[list[Call]]:
    """Without the stores that nothing reads any more, and the steps that then have none."""
    needed, results = set(wanted), []
    for stretch in reversed(stretches):
        calls: list[Call] = []
        for call in reversed(stretch):
            kept = call
            if isinstance(call, Step) and not needed.issuperset(dict(call.stores)):
                if not (stores := tuple(store for store in call.stores if store[0] in needed)):
                    continue
                kept = replace(call, stores=stores)
            needed.update(kept.inputs())
            calls.append(kept)
        results.append(calls[::-1])
    return results[::-1]


def _length(expression: Term) -> int:
    return sum(1 for _ in expression.walk())
