"""Asks the nodes whether they can read a place in storage, or write there. The answer is why not, if they cannot."""

from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.base import Job, Pairs
from cnn_mr.storage.extents import unique


class ReachJob(Job):
    def mapper(self, number: int, _: None) -> Pairs:
        try:
            place = self.locate(self.given["address"])
            if self.given["write"]:
                place.put({(name := unique("probe")): b""})
                place.remove([name])
            elif place.look().kind == "missing":
                raise Error(f"{place} is not there")
        except Error as error:
            yield "cause", str(error)


if __name__ == "__main__":
    ReachJob.run()
