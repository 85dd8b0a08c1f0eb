"""Users' text, made safe to show."""

import re
from collections.abc import Sequence

MOST_NAMED = 5


def printable(text: str) -> str:
    """With control characters spelled out, so that a file or class name cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def first_few(items: Sequence[str]) -> str:
    return ", ".join(items[:MOST_NAMED]) + f" and {len(items) - MOST_NAMED:,} more" * (len(items) > MOST_NAMED)
