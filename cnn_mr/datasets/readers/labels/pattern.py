"""Searches names for --label-pattern. `re` has no time limit and holds the interpreter's lock, so a process does it."""

import json
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from cnn_mr.datasets.source import class_name
from cnn_mr.errors import Error, os_errors

# Of processor time. An ordinary pattern takes a tenth of the second figure.
SECONDS, SECONDS_A_NAME = 1.0, 1e-4
_FEW_STEPS = 10**7


def groups_in(names: Sequence[str], pattern: str, origin: object) -> list[Sequence[str] | None]:
    """For each name, what the pattern's brackets match, if it does. Only a pattern with a slash sees the folders."""
    texts = [class_name(name) if "/" in pattern else class_name(name).rpartition("/")[2] for name in names]
    if _is_surely_quick(pattern, texts):
        return [match and match.groups("") for match in map(re.compile(pattern).search, texts)]
    lines = "\n".join(map(json.dumps, [[pattern, SECONDS, SECONDS_A_NAME], *texts]))
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("pattern_process.py"))]
    with os_errors("search for --label-pattern"):
        done = subprocess.run(command, input=lines.encode(), capture_output=True, check=False)
    found: list[Sequence[str] | None] = list(map(json.loads, done.stdout.split(b"\n")[:-1]))
    if len(found) < len(names):
        raise Error(
            f"{origin}: --label-pattern is past the limit of {SECONDS:g} s or 256 MiB at `{names[len(found)][:100]}`.\n"
            "Write it without a repeat inside a repeat, such as (a+)+, which backtracks."
        )
    return found


def _is_surely_quick(pattern: str, texts: Sequence[str]) -> bool:
    """This spares a process for each file that a command names. Unless a group repeats, each choice is made once."""
    if re.search(r"\)[*+?{]|\(\?[a-z#]", pattern):  # Flags and comments could hide such a repeat.
        return False
    choices = len(re.findall(r"[*+{|]|(?<!\()\?|\\\(\?|\\\d|\(\?P=", pattern))
    return choices < 10 and len(pattern) * sum((len(text) + 2) ** (choices + 1) for text in texts) < _FEW_STEPS
