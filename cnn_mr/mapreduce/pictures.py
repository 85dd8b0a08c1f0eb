"""Brings picture files and tasks together. They are read where they lie, unless the nodes cannot reach them there."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cnn_mr.datasets.cells import Cell
from cnn_mr.datasets.pixels import content_of, is_heic
from cnn_mr.datasets.readers.workspace import Files, Workspace
from cnn_mr.datasets.whereabouts import Whereabouts, contents_at
from cnn_mr.mapreduce.jobs.listing import ListingJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import DECODER_MB, INTERPRETER_MB, Needs, Work
from cnn_mr.storage import Local, Location, UserStorage
from cnn_mr.storage.extents import Extent, Pile

# Pictures are cut into this many tasks, unless that would give each fewer than the second, or more than the third.
TASKS, LEAST_FILES, MOST_FILES = 32, 256, 4000


def files_a_task(files: int, most: int = MOST_FILES) -> int:
    """It does not depend on the runner, so one may go on with another's work."""
    return min(most, MOST_FILES, max(LEAST_FILES, math.ceil(files / TASKS)))


def are_reached(runner: Runner, pictures: Sequence[Whereabouts]) -> bool:
    places = (own.file if isinstance(own, Extent | Cell) else own for own in pictures)
    return all(runner.reaches(place, is_a_file=True) for place in places if isinstance(place, Local | UserStorage))


def delivered(runner: Runner, pictures: list[Whereabouts], folder: Location) -> list[Whereabouts]:
    """One task's. If it could not read them, they are uploaded to `folder` as one file."""
    if are_reached(runner, pictures):
        return pictures
    with Pile(folder, "pictures") as pile:
        contents = (content_of(own) if isinstance(own, Path) else own for own in contents_at(pictures))
        return [own if isinstance(own, str) else pile.add(own) for own in contents]


def libraries_for(runner: Runner, paths: Sequence[str], workspace: Workspace) -> tuple[str, ...]:
    """The extras that tasks need to read these pictures. They are large, so nodes get them only then."""
    cells = {table: path for path in paths if (table := workspace.file_with(path)) != path}.values()
    needs = {
        "pillow_heif": any(map(is_heic, paths)) and find_spec("pillow_heif"),
        "pyarrow": any(are_reached(runner, [workspace.whereabouts(cell)]) for cell in cells),
    }
    return tuple(name for name, is_needed in needs.items() if is_needed)


class Scout:
    """Has a node look at a remote source, where that spares the driver's link."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def files_in(self, folder: UserStorage) -> Files | None:
        return self.asked({"folder": folder}) if self._can_see(folder) else None

    def unpacked(self, archive: Location) -> tuple[Location, Files] | None:
        if not self._can_see(archive):
            return None
        return self.asked({"archive": archive}, self._runner.depot.lasting_folder("archive"))  # type: ignore[no-any-return]

    def asked(self, request: dict[str, Any], folder: Location | None = None, libraries: tuple[str, ...] = ()) -> Any:
        needs = Needs(mapper_mb=INTERPRETER_MB + DECODER_MB, record_mb=32)
        [(_, answer)] = self._runner.run(
            Work(ListingJob, 1, [request], needs=needs, folder=folder, libraries=libraries)
        )
        return answer

    def _can_see(self, place: Location) -> bool:
        return not self._runner.is_on_this_machine and self._runner.reaches(place)
