"""Looks at a remote source in the driver's stead: lists a folder, unpacks an archive, or indexes shards."""

from collections.abc import Sequence
from typing import NamedTuple

from cnn_mr.datasets.readers import archives
from cnn_mr.datasets.readers.tar_index import Index, Request
from cnn_mr.datasets.readers.workspace import Files, Workspace
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.jobs.indexing import index_shards
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import DECODER_MB, INTERPRETER_MB, Needs, Work
from cnn_mr.storage import Location, UserStorage
from cnn_mr.storage.extents import Extent, ExtentWriter

_NEEDS = Needs(mapper_mb=INTERPRETER_MB + DECODER_MB, record_mb=32)


class Listed(NamedTuple):
    """Files' names and sizes. `place` is their folder, or for an archive's a file that has them end to end."""

    place: Location
    names: list[str]
    sizes: list[int]


class ListingJob(MapJob[None, Location, Listed]):
    def map(self, place: Location) -> Listed:
        """With a folder to write in, it takes `place` for an archive."""
        if self.context.folder:
            return self._unpacked(place)
        assert isinstance(place, UserStorage)
        sizes = dict(place.files())
        return Listed(place, list(sizes), list(sizes.values()))

    def _unpacked(self, archive: Location) -> Listed:
        with Workspace() as workspace, ExtentWriter(self.folder, "members") as members:
            folder = archives.unpack(workspace.fetch(archive), workspace.folder(archive))
            listed = Listed(members.place, [], [])
            for path in sorted(path for path in folder.rglob("*") if path.is_file()):
                listed.names.append(str(path.relative_to(folder)))
                listed.sizes.append(members.add_file(path).size)
                path.unlink()
        return listed


class RemoteLister:
    """Has a node look at a remote source, where that spares the driver's link."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def files_in(self, folder: UserStorage) -> Files | None:
        return self._listed(folder)[1] if self._can_see(folder) else None

    def unpacked(self, archive: Location) -> tuple[Location, Files] | None:
        return self._listed(archive, self._runner.depot.lasting_folder("archive")) if self._can_see(archive) else None

    def indexed(self, shards: Sequence[tuple[Extent, str]], request: Request) -> list[Index] | None:
        runner, first = self._runner, shards[0][0].file
        if runner.is_on_this_machine or not (isinstance(first, UserStorage) and runner.reaches(first, is_a_file=True)):
            return None
        return index_shards(runner, shards, request)

    def _listed(self, place: Location, folder: Location | None = None) -> tuple[Location, Files]:
        [listed] = self._runner.run(Work(ListingJob, None, [place], 1, _NEEDS, folder=folder))
        return listed.place, list(zip(listed.names, listed.sizes, strict=True))

    def _can_see(self, place: Location) -> bool:
        return not self._runner.is_on_this_machine and self._runner.reaches(place)
