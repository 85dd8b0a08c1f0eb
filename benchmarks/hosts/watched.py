"""The `cnn-mr` command, which also says on stderr when each job begins, and at the end its peak memory."""

import atexit
import resource
import sys
from typing import Any

from cnn_mr.cli import main
from cnn_mr.mapreduce.runners.runner import Runner


def _given(runner: Runner, work: Any, given: Any = Runner._given) -> Any:
    if work.mappers:
        print(f"job {work.job.__name__}", file=sys.stderr, flush=True)
    return given(runner, work)


if __name__ == "__main__":
    Runner._given = _given  # type: ignore[method-assign, assignment]
    atexit.register(lambda: print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}", file=sys.stderr))
    main()
