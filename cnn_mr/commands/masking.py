"""One `predict` command at work on masks, whatever becomes of them. Large pictures are cut into runs of tiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from cnn_mr.commands.predicting import report_fault
from cnn_mr.datasets.full_size import at_own_scale, by_windows
from cnn_mr.datasets.masks.tiles import CORE
from cnn_mr.datasets.pixels import MAX_THREADS, in_threads, is_named_tiff
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.samples import Cells, Files, Samples
from cnn_mr.datasets.scaling import Unfit
from cnn_mr.datasets.tiffs import Tag
from cnn_mr.mapreduce.jobs.masking import Masked, Outcome, Portion, contents_in, mask_portions, runs_of, shared_out
from cnn_mr.mapreduce.jobs.probe import choose_backend
from cnn_mr.mapreduce.pictures import libraries_for
from cnn_mr.mapreduce.reports import in_order
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.models.predictions import AreaColumns, Prediction
from cnn_mr.progress import Meter, Progress
from cnn_mr.storage import Location
from cnn_mr.storage.audience import Audience
from cnn_mr.training.recipe import TrainingModel

# The driver reads the header of a TIFF from the first size on. From the second, no task fetches one whole.
SURVEYED_BYTES, FETCHED_BYTES = 2**18, 2**25
# A picture that is not surveyed is reckoned by its file, and at no less than what starting on it costs.
PIXELS_A_BYTE, LEAST_PIXELS = 2, 2**16

# A task's portions, with their outcomes and their masks or pieces.
Results = list[tuple[Portion, Outcome, bytes]]


class Header(NamedTuple):
    height: int
    width: int
    georeference: Sequence[Tag]


@dataclass
class Masking:
    """`headers` are those of the pictures that have been cut into runs, by their numbers."""

    runner: Runner
    workspace: Workspace
    model: TrainingModel
    backend: str
    skip_bad: bool
    inputs: Sequence[Samples]
    progress: Progress | None
    headers: dict[int, Header] = field(default_factory=dict)

    @cached_property
    def samples(self) -> Samples:
        return Samples.joined(self.inputs)

    @cached_property
    def stamps(self) -> list[str]:
        return [store.listing.stamp(store.file(row)) for store, row in self._files]

    @cached_property
    def _files(self) -> list[tuple[Files | Cells, int]]:
        return list(self.samples.pictures.encoded())

    @cached_property
    def columns(self) -> AreaColumns:
        return AreaColumns(self.model.metadata.inputs.classes)

    def readers(self, out: Location) -> Audience:
        return self.workspace.readers([self.samples], out)

    def result(self, picture: int, outcome: Outcome) -> Prediction:
        areas = dict(zip(self.model.metadata.inputs.classes, outcome.areas, strict=True))
        return {"input": self.samples.names[picture], "height": outcome.height, "width": outcome.width, "areas": areas}

    def stream(self, each: Callable[[Prediction], object]) -> int:
        """Hand on each picture's areas in order, and keep no mask. Returns their number."""
        portions, outcomes, count = self.portions(range(len(self.samples)), None), list[Outcome](), 0
        last = {portion.picture: portion for portion in portions}

        def take(results: Results) -> None:
            nonlocal count
            for portion, outcome, _ in results:
                if outcome.fault and not any(earlier.fault for earlier in outcomes):
                    report_fault(self.samples.names[portion.picture], outcome.fault, self.skip_bad)
                outcomes.append(outcome)
                if portion is last[portion.picture]:
                    if not any(one.fault for one in outcomes):
                        areas = np.sum([one.areas for one in outcomes], axis=0).tolist()
                        each(self.result(portion.picture, outcome._replace(areas=areas)))
                        count += 1
                    outcomes.clear()

        self.run(portions, take, ordered=True)
        return count

    def portions(self, pictures: Sequence[int], masks: Sequence[str] | None) -> list[Portion]:
        """`masks` are the names of all pictures' masks, if those are kept."""
        stamps = self.stamps

        def of_one(picture: int) -> list[Portion]:
            store, row = self._files[picture]
            size = int(stamps[picture].partition(" ")[0] or 0) if isinstance(store, Files) else 0
            is_tiff = is_named_tiff(masks[picture] if masks else store.file(row))
            form: Literal["png", "tiff"] | None = None if not masks else "tiff" if is_tiff else "png"
            whole = Portion(picture, store.address(row), form, max(LEAST_PIXELS, PIXELS_A_BYTE * size))
            return self._cut(whole, size) if is_tiff and size >= SURVEYED_BYTES else [whole]

        return [portion for portions in in_threads(of_one, pictures, MAX_THREADS) for portion in portions]

    def _cut(self, whole: Portion, size: int) -> list[Portion]:
        try:
            with by_windows(whole.address, at_own_scale(self.model.metadata.inputs)) as picture:
                if not picture:
                    return [whole]
        except Unfit as error:
            return [whole._replace(address=str(error), pixels=LEAST_PIXELS)]
        if len(runs := runs_of(picture.height, picture.width)) == 1 and size < FETCHED_BYTES:
            return [whole._replace(pixels=max(LEAST_PIXELS, picture.height * picture.width))]
        self.headers[whole.picture] = Header(picture.height, picture.width, picture.georeference)
        return [whole._replace(pixels=len(range(*run)) * CORE**2, run=run) for run in runs]

    def run(
        self, portions: Sequence[Portion], take: Callable[[Results], None], ordered: bool = False, done: int = 0
    ) -> None:
        """So many tiles are `done` already."""
        tasks, total = shared_out(portions), done + sum(portion.tiles for portion in portions)
        progress = self.progress or (lambda *_: None)
        if self.headers and isinstance(progress, Meter):
            progress = progress.of("tiles")

        def take_task(task: int, masked: Masked) -> None:
            nonlocal done
            take(list(zip(tasks[task], masked.outcomes, contents_in(masked), strict=False)))
            done += sum(portion.tiles for portion in tasks[task])
            progress(done, total)

        progress(done, total)
        if portions:
            model, _ = choose_backend(self.runner, self.backend, self.model)
            libraries = libraries_for(self.runner, [self.samples.pictures])
            taking = in_order(take_task) if ordered else take_task
            mask_portions(self.runner, model, tasks, self.skip_bad, libraries, taking)
