"""Asks the nodes whether they can read a place in storage, or write there. The answer is why not, if they cannot."""

from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.base import Job, Pairs
from cnn_mr.storage import Location, UserStorage
from cnn_mr.storage.extents import unique


class ReachJob(Job):
    def mapper(self, number: int, _: None) -> Pairs:
        try:
            place = self.locate(self.given["address"])
            if self.given["write"]:
                place.put({(name := unique("probe")): b""})
                place.remove([name])
            else:
                _read_a_byte(place)
        except (Error, ImportError) as error:
            yield "cause", str(error)


def _read_a_byte(place: Location) -> None:
    """The right to list is not the right to read."""
    assert isinstance(place, UserStorage)
    if (kind := place.kind()) == "missing":
        raise Error(f"{place} is not there.")
    files = ((place / name, size) for name, size in place.files()) if kind == "folder" else [(place, place.size())]
    if file := next((file for file, size in files if size), None):
        list(file.read_spans([(0, 1)]))


if __name__ == "__main__":
    ReachJob.run()
