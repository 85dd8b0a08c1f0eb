"""The terms of kernels/expressions.cuh that several ops use."""

from cnn_mr.backends.cuda.terms import Term, term
from cnn_mr.graph.tensors import Slice, Tensor, Vector

GIVEN = term("Given")


def at(tensor: Tensor) -> Term:
    """The same neuron of another tensor. Fusion may put the expression that makes that tensor in its place."""
    return term("At", tensor)


def by_channel(values: Vector | Slice, row: int = 0) -> Term:
    return term("ByChannel", values, row)


def plus(a: Term, b: Term) -> Term:
    return term("Plus", a, b)


def minus(a: Term, b: Term) -> Term:
    return term("Minus", a, b)


def times(a: Term, b: Term | float) -> Term:
    return term("Times", a, b if isinstance(b, Term) else term("Constant", b))


def times_plus(a: Term, b: Term, c: Term) -> Term:
    return term("TimesPlus", a, b, c)


def maps_in(expression: Term) -> set[Tensor]:
    """The tensors that it reads `at` each neuron."""
    return {part.parameters[0] for part in expression.walk() if isinstance(part, Term) and part.name == "At"}


def substituted(expression: Term, known: dict[Tensor, Term]) -> Term:
    def replaced(part: object) -> object:
        return known.get(part.parameters[0], part) if isinstance(part, Term) and part.name == "At" else part

    return expression.mapped(replaced)
