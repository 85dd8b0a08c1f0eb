"""Lists such as `cats/1.jpg 3`, where spaces separate the cells, but a path or a class may have some too."""

from collections import Counter
from collections.abc import Sequence

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.labels.numbers import is_number
from cnn_mr.datasets.source import split_named


def is_one_name(tokens: Sequence[str]) -> bool:
    """Whether the line is all a path, or has a path last after another separator. Two paths are a pair."""
    is_a_pair = len(tokens) == 2 and all(map(is_picture, tokens))
    return bool(tokens) and is_picture(tokens[-1]) and not (tokens[0].isdecimal() or is_a_pair)


def _with_whole_path(tokens: Sequence[str]) -> list[str]:
    """A number before the path is a cell of its own."""
    end = next((number for number, token in enumerate(tokens, 1) if is_picture(token)), 1)
    start = int(end > 1 and tokens[0].isdecimal())
    return [*tokens[:start], " ".join(tokens[start:end]), *tokens[end:]]


def cells_of(tokens: Sequence[str], width: int) -> list[str]:
    """The last cell takes the words that are left."""
    cells = _with_whole_path(tokens)
    return cells if len(cells) <= width else [*cells[: width - 1], " ".join(cells[width - 1 :])]


def width_of(head: Sequence[Sequence[str]]) -> int:
    """Two, unless the rows have more words alike, and a header, numbers or splits show those to be columns."""
    rows = [_with_whole_path(tokens) for tokens in head if not tokens[0].startswith("#")]
    if len(rows) < 2:
        return 2
    width = Counter(map(len, rows)).most_common(1)[0][0]
    body = rows[min(3, len(rows) - 1) :]
    if width < 3 or any(len(row) != width for row in body):
        return 3 if all(len(row) > 2 and row[0].isdecimal() and is_picture(row[1]) for row in body) else 2
    columns = list(zip(*body, strict=True))
    has_header = any(is_picture(cell) for cell in body[0]) and any(
        len(row) == width and not any(map(is_picture, row)) for row in rows[:3]
    )
    is_plain = any(all(map(is_number, column)) for column in columns[1:]) or any(map(is_picture, columns[1]))
    has_splits = any(all(map(split_named, column)) for column in columns)
    return width if has_header or is_plain or has_splits else 2
