"""What a translated plan lists besides plain calls. `scheduling.py` puts them in order."""

from typing import NamedTuple

from cnn_mr.backends.native.channels_last.calls import Step
from cnn_mr.backends.native.channels_last.tiling import Tiling
from cnn_mr.graph.calls import Call


class Centre(NamedTuple):
    """The steps that a sweep is tiled for. One that is `swapped` has the sweep's far side for its near one."""

    tiling: Tiling
    step: Step
    swapped: Step | None = None


class Earlier(NamedTuple):
    """It reads only weights, and runs before the sweep that it is listed in."""

    call: Call


class Later(NamedTuple):
    """It runs after the sweep that it is listed in, since no step reads what it writes."""

    call: Call


Entry = Call | Centre | Earlier | Later


def calls_of(entry: Entry) -> list[Call]:
    return [entry] if isinstance(entry, Call) else [field for field in entry if isinstance(field, Call)]
