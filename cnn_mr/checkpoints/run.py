"""A run's folder. The latest checkpoint is the truth; `recipe.yaml` and `history.csv` are copies for people."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial

import yaml

from cnn_mr.checkpoints import file
from cnn_mr.checkpoints.checkpoint import Checkpoint, Record
from cnn_mr.errors import Error
from cnn_mr.storage import Location
from cnn_mr.storage.location import Content, Listing
from cnn_mr.storage.locks import Claim, exclusive

CHECKPOINTS = "checkpoints"
# Data sets: the one that `train` has prepared from a source, and what the frozen layers make of the samples.
DATASET, FEATURES = "dataset", "features"
_CHECKPOINT_NAME = re.compile(r"iteration-([0-9]+)\.h5")


def _name(iteration: int) -> str:
    return f"{CHECKPOINTS}/iteration-{iteration:06d}.h5"


class Run:
    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._claim: Claim
        self._recipe_written: object = None

    def path(self, iteration: int) -> Location:
        return self.folder / _name(iteration)

    @cached_property
    def iterations(self) -> list[int]:
        """Those that have a checkpoint, in order. Listed once, since only the run's holder changes them."""
        names = (self.folder / CHECKPOINTS).look().names
        return sorted(int(match[1]) for match in map(_CHECKPOINT_NAME.fullmatch, names) if match)

    def latest(self) -> Checkpoint:
        if not self.iterations:
            raise Error(f"{self.folder} holds no checkpoint.")
        try:
            return file.load(self.path(self.iterations[-1]))
        except file.Damaged as error:
            if len(self.iterations) == 1:
                raise
            raise Error(f"{error}\nMove it away, and the run goes back to iteration {self.iterations[-2]}.") from error
        except Error:
            listed = vars(self).pop("iterations")
            if self.iterations == listed:
                raise
            return self.latest()  # Its trainer has moved on since the listing.

    def has_begun(self) -> bool:
        """Refuses a place that holds something other than a run."""
        found = self.folder.look()
        if CHECKPOINTS in found.names and self.iterations:
            return True
        ours = {CHECKPOINTS, "recipe.yaml", "history.csv"} if CHECKPOINTS in found.names else set()
        if found.kind == "file" or any(not name.startswith(".") for name in found.names - ours - {DATASET}):
            raise Error(f"{self.folder} exists and is not a run or an empty folder.\nChoose another --out.")
        return False

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other trainers out. Only within this can the run be changed."""
        with exclusive(self.folder, "trainer") as self._claim:
            vars(self).pop("iterations", None)
            yield

    def store(self, checkpoint: Checkpoint) -> None:
        """Keep it, `keep` before it to fall back on, and the best by validation."""
        iteration = checkpoint.metadata.iteration
        kept = {*self.iterations, iteration}
        recent = [number for number in kept if number >= iteration - checkpoint.metadata.keep]
        with ThreadPoolExecutor(1) as thread:
            thread.submit(lambda: checkpoint.weights_sha256)  # It is asked for next, and the disk keeps a core idle.
            self._claim.put({_name(iteration): partial(file.write, checkpoint), **self._copies_for_people(checkpoint)})
        self.iterations = sorted(kept & {*recent, checkpoint.best_iteration()})
        self._claim.remove(map(_name, kept.difference(self.iterations)))

    def replace(self, checkpoint: Checkpoint) -> None:
        """One that is stored already, and need not be the latest."""
        self._claim.put({_name(checkpoint.metadata.iteration): partial(file.write, checkpoint)})

    def store_features(self, files: Mapping[str, Content]) -> None:
        self._claim.put({f"{FEATURES}/{name}": content for name, content in files.items()})

    def go_back(self) -> None:
        """Drop the latest checkpoint, unless it is the only one."""
        if len(self.iterations) > 1:
            self._claim.remove([_name(self.iterations.pop())])
            self._claim.put(self._copies_for_people(self.latest()))

    def _copies_for_people(self, checkpoint: Checkpoint) -> dict[str, bytes]:
        table = io.StringIO()
        columns = [
            name for name in Record.model_fields if name not in ("mapper_seconds", "stages_busy", "validation_figures")
        ]
        writer = csv.DictWriter(table, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(map(vars, checkpoint.metadata.history))
        copies = {"history.csv": table.getvalue().encode()}
        if (recipe := checkpoint.metadata.recipe) != self._recipe_written:
            copies["recipe.yaml"] = yaml.safe_dump(recipe, sort_keys=False, default_flow_style=None).encode()
            self._recipe_written = recipe
        return copies


def open_checkpoint(place: Location, found: Listing | None = None) -> Checkpoint:
    """`place` is a checkpoint, or a run, which means its latest."""
    kind = (found or place.look()).kind
    if kind == "missing":
        raise Error(f"{place} does not exist.")
    return Run(place).latest() if kind == "folder" else file.load(place)
