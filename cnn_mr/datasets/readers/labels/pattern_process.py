"""The process that `pattern` starts. It answers each line with a line, and ends early if it runs out of time or memory.

It imports only the standard library, so that it starts quickly.
"""

import json
import re
import resource
import signal
import sys
import time
from contextlib import suppress

MAX_BYTES = 2**28


def main() -> None:
    pattern, seconds, seconds_a_name = json.loads(sys.stdin.readline())
    with suppress(ValueError, OSError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    searched = 0

    def end_if_late(*_: object) -> None:
        if time.process_time() > seconds + seconds_a_name * searched:
            sys.exit(1)

    signal.signal(signal.SIGPROF, end_if_late)
    signal.setitimer(signal.ITIMER_PROF, 0.1, 0.1)
    try:
        for match in map(re.compile(pattern).search, map(json.loads, sys.stdin)):
            sys.stdout.write(json.dumps(match and match.groups("")) + "\n")
            searched += 1
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()
