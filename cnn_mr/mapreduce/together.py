"""Lets many runs share their jobs, though each is written as if it ran alone."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from cnn_mr.mapreduce.runners import Runner

Input = TypeVar("Input")
Output = TypeVar("Output")


class Wanted(NamedTuple):
    """The `job` takes a list of inputs, and gives an output for each."""

    job: Callable[[Runner, Sequence[Any]], Sequence[Any]]
    input: Any


# A function that waits for jobs. While it does, it must hold no weights in memory, since many others wait too.
Steps = Generator[Wanted, Any, Output]


def shared(job: Callable[[Runner, Sequence[Input]], Sequence[Output]], given: Input) -> Steps[Output]:
    """The job's output for this input."""
    output: Output = yield Wanted(job, given)
    return output


def together(runner: Runner, procedures: Iterable[Steps[None]]) -> None:
    """Carries them all out. The job that most are waiting for runs next, once for all of those."""
    waiting = {steps: wanted for steps in procedures if (wanted := next(steps, None))}
    while waiting:
        [(job, _)] = Counter(wanted.job for wanted in waiting.values()).most_common(1)
        served = [steps for steps, wanted in waiting.items() if wanted.job == job]
        outputs = list(job(runner, [waiting.pop(steps).input for steps in served]))[::-1]
        for steps in served:
            try:
                waiting[steps] = steps.send(outputs.pop())
            except StopIteration:
                continue
