"""Asks the nodes whether they can read a place in storage, or write there."""

from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.work import PROBES, Work
from cnn_mr.storage import Location, UserStorage
from cnn_mr.storage.extents import unique

if TYPE_CHECKING:  # Runners ask this themselves.
    from cnn_mr.mapreduce.runners import Runner


class Attempt(NamedTuple):
    """It has an address in place of a `Location`, since a node may fail even to make that."""

    address: str
    write: bool


class ReachJob(MapJob[Attempt, None, str | None]):
    def map(self, _: None) -> str | None:
        try:
            place = self.locate(self.given.address)
            if self.given.write:
                place.put({(name := unique("probe")): b""})
                place.remove([name])
            else:
                _read_a_byte(place)
        except (Error, ImportError) as error:
            return str(error)
        return None


def _read_a_byte(place: Location) -> None:
    """The right to list is not the right to read."""
    assert isinstance(place, UserStorage)
    if (kind := place.kind()) == "missing":
        raise Error(f"{place} is not there.")
    files = ((place / name, size) for name, size in place.files()) if kind == "folder" else [(place, place.size())]
    if file := next((file for file, size in files if size), None):
        list(file.read_spans([(0, 1)]))


def why_unreachable(runner: "Runner", place: Location, write: bool = False) -> str | None:
    return next(filter(None, runner.run(Work(ReachJob, Attempt(str(place), write), repeat(None), PROBES))), None)
