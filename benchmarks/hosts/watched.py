"""The `cnn-mr` command, which also says on stderr when each job begins, and at the end its peak memory."""

import atexit
import os
import sys
from typing import Any

from benchmarks.timing import peak_bytes
from cnn_mr.cli import main
from cnn_mr.mapreduce.runners.runner import Runner


def _announced(runner: Runner, work: Any, run: Any = Runner.run) -> Any:
    print(f"job {work.job.__name__}", file=sys.stderr, flush=True)
    return run(runner, work)


if __name__ == "__main__":
    Runner.run = _announced  # type: ignore[method-assign, assignment]
    atexit.register(lambda: print(f"peak {peak_bytes(os.getpid())}", file=sys.stderr))
    main()
