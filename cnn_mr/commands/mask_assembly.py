"""Fills a folder with masks as the tasks report them.

The driver puts a large mask together from its pieces. They are compressed, and so are a small share of the picture's
bytes, which is less than a second job would cost.
"""

import io
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from cnn_mr.commands.mask_names import mask_names
from cnn_mr.commands.masking import Masking, Results
from cnn_mr.commands.masks_folder import AREAS, CLASSES, SKIPPED, MasksFolder
from cnn_mr.commands.planned_folder import Plan, hashed
from cnn_mr.commands.predicting import NOTHING, report_fault
from cnn_mr.datasets.mask_files import write_tiff
from cnn_mr.datasets.masks.tiles import CORE, MARGIN
from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce.jobs.masking import Outcome, Portion
from cnn_mr.models.masks import palette
from cnn_mr.models.predictions import Table, Wanted
from cnn_mr.storage import Location
from cnn_mr.storage.temporary import temporary_folder

log = logging.getLogger(__name__)


def fill(
    folder: MasksFolder, job: Masking, inputs: Sequence[Location], split: str | None, claimed: Callable[[], None]
) -> dict[str, Any]:
    """`claimed` is called once the folder is."""
    masks, names = mask_names(job.inputs), job.samples.names
    reads = [hashed(picture)[:16] for picture in zip(names, job.stamps, strict=True)]
    plan = Plan.of(job.model, inputs, Wanted(), split, reads)
    with folder.claimed(plan, masks, job.skip_bad, job.readers(folder.place)) as missing:
        claimed()
        _Assembly(folder, job, plan).run(job.portions(missing, masks))
        table, skipped = Table(areas := io.BytesIO(), job.columns), []
        for picture, outcome in sorted(folder.outcomes.items()):
            if outcome.fault:
                skipped.append({"input": names[picture], "cause": outcome.fault})
            else:
                table.add(job.result(picture, outcome))
        if len(skipped) == len(masks):
            raise Error(NOTHING)
        classes = "".join(f"{' '.join(name.splitlines())}\n" for name in job.model.metadata.inputs.classes)
        summaries = {CLASSES: classes.encode(errors="backslashreplace"), AREAS: areas.getvalue()}
        folder.finish(summaries | ({SKIPPED: json.dumps(skipped, indent=1).encode()} if skipped else {}))
    new = sum(not folder.outcomes[picture].fault for picture in missing)
    return {"out": str(folder.place), "masks": len(masks) - len(skipped), "new_masks": new, "skipped": len(skipped)}


class _Assembly:
    def __init__(self, folder: MasksFolder, job: Masking, plan: Plan) -> None:
        self._folder, self._job, self._plan = folder, job, plan
        # The names of each large picture's pieces, and those that the folder lacks.
        self._pieces, self._lacking = defaultdict[int, list[str]](list), defaultdict[int, set[str]](set)

    def run(self, portions: Sequence[Portion]) -> None:
        left, kept, done = list[Portion](), 0, len(self._folder.outcomes)
        for portion in portions:
            if portion.run:
                self._pieces[portion.picture].append(name := self._piece_of(portion))
                if self._folder.has_piece(name):
                    kept += portion.tiles
                    continue
                self._lacking[portion.picture].add(name)
            left.append(portion)
        if kept:
            log.info("%s has %s tiles of unfinished masks already.", self._folder.place, f"{kept:,}")
        for picture in sorted(self._pieces.keys() - self._lacking.keys()):
            self._assemble(picture)
        self._job.run(left, self._take, done=done + kept)

    def _piece_of(self, portion: Portion) -> str:
        plan = self._plan
        return hashed([plan.model, plan.network, plan.parts[portion.picture], portion.run, CORE, MARGIN])[:32]

    def _take(self, results: Results) -> None:
        whole = dict[int, tuple[Outcome, bytes]]()
        for portion, outcome, content in results:
            if (picture := portion.picture) in self._folder.outcomes or picture in whole:
                continue  # Another of its runs had a fault.
            if outcome.fault or not portion.run:
                whole[picture] = outcome, content
                continue
            self._folder.keep_piece(name := self._piece_of(portion), content)
            self._lacking[picture].remove(name)
            if not self._lacking[picture]:
                self._assemble(picture)
        self._folder.commit(whole)
        for picture, (outcome, _) in whole.items():
            if outcome.fault:
                report_fault(self._job.samples.names[picture], outcome.fault, self._job.skip_bad)

    def _assemble(self, picture: int) -> None:
        (height, width, georeference), inputs = self._job.headers[picture], self._job.model.metadata.inputs
        with temporary_folder() as scratch, os_errors(f"write {scratch / 'mask'}"):
            pieces, path = map(self._folder.piece, self._pieces[picture]), scratch / "mask"
            histogram = write_tiff(path, height, width, pieces, palette(inputs), georeference)
            outcome = Outcome(height, width, histogram[: len(inputs.classes)].tolist())
            self._folder.commit({picture: (outcome, path)}, self._pieces[picture])
