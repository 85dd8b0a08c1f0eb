"""Looks at a remote source in the driver's stead: lists a folder, unpacks an archive, or reads pictures' sizes."""

from typing import Any

from cnn_mr.datasets.photographs import sides_of
from cnn_mr.datasets.readers import archives
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.whereabouts import contents_at
from cnn_mr.mapreduce.jobs.base import Job, Pairs
from cnn_mr.storage import Location
from cnn_mr.storage.extents import Pile


class ListingJob(Job):
    def mapper(self, _: int, request: dict[str, Any]) -> Pairs:
        if folder := request.get("folder"):
            yield "files", list(folder.files())
        elif archive := request.get("archive"):
            yield "members", self._unpacked(archive)
        else:
            yield "sides", sides_of(contents_at(request["pictures"]))

    def _unpacked(self, archive: Location) -> tuple[Location, list[tuple[str, int]]]:
        with Workspace() as workspace, Pile(self.folder, "members") as pile:
            folder, members = archives.unpack(workspace.fetch(archive), workspace), []
            for path in sorted(path for path in folder.rglob("*") if path.is_file()):
                members.append((str(path.relative_to(folder)), pile.add_file(path).size))
                path.unlink()
        return pile.place, members


if __name__ == "__main__":
    ListingJob.run()
