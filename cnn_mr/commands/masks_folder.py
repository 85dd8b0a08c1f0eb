"""The folder that `predict` writes for masks: one for each picture, their classes and their areas."""

import hashlib
import logging
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from cnn_mr.commands.parts_folder import FILES as PARTS
from cnn_mr.commands.planned_folder import PIECES, SUCCESS, Plan, PlannedFolder, sha256_of
from cnn_mr.datasets import mask_files
from cnn_mr.datasets.pixels import MAX_THREADS, in_threads
from cnn_mr.datasets.readers.unlabelled import PLAN
from cnn_mr.errors import os_errors
from cnn_mr.mapreduce.jobs.masking import Outcome
from cnn_mr.storage import Location
from cnn_mr.storage.audience import Audience
from cnn_mr.storage.outputs import Output

log = logging.getLogger(__name__)

CLASSES, AREAS, SKIPPED = "classes.txt", "areas.csv", "_skipped.json"
SUMMARIES = CLASSES, AREAS, SKIPPED
# Remote storage takes long to answer, so threads write so many masks each.
MASKS_A_THREAD = 16


class MasksFolder(PlannedFolder):
    """Each picture is a part of its plan. `outcomes` are those of the pictures that are done, by their numbers.

    People correct masks where they lie, so a file that has been changed since it was written is theirs.
    """

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._masks: Sequence[str] = ()
        self._pieces: frozenset[str] = frozenset()
        self.outcomes = dict[int, Outcome]()

    @contextmanager
    def claimed(self, plan: Plan, masks: Sequence[str], skip_bad: bool, audience: Audience) -> Iterator[list[int]]:
        """The pictures that are to be done. `masks` are the names of all. The block must end with `finish`."""
        self._masks = masks
        with self._claimed(plan, audience) as output:
            self._begin(skip_bad)
            output.restrict([PLAN, *self._checksums])
            if len(self.outcomes) == len(masks):
                log.info("%s is up to date.", self.place)
            elif self.outcomes:
                log.info("%s has %d of the %d masks already.", self.place, len(self.outcomes), len(masks))
            yield [number for number in range(len(masks)) if number not in self.outcomes]

    def has_piece(self, name: str) -> bool:
        return name in self._pieces and mask_files.is_whole(self.piece(name))

    def piece(self, name: str) -> bytes:
        return (self.place / PIECES / name).read()

    def keep_piece(self, name: str, content: bytes) -> None:
        self._claim.put({f"{PIECES}/{name}": content})

    def commit(self, done: Mapping[int, tuple[Outcome, bytes | Path]], pieces: Iterable[str] = ()) -> None:
        """Pictures with their masks, unless they have faults. The `pieces` that those were made of go."""
        files = [(self._masks[number], mask) for number, (outcome, mask) in done.items() if not outcome.fault]
        batches = (dict(files[start : start + MASKS_A_THREAD]) for start in range(0, len(files), MASKS_A_THREAD))
        list(in_threads(self._claim.put, batches, MAX_THREADS))
        self._checksums |= {name: sha256_of(mask) if isinstance(mask, bytes) else _sha256(mask) for name, mask in files}
        self.outcomes |= {number: outcome for number, (outcome, _) in done.items()}
        self._count(len(done))
        if pieces := [f"{PIECES}/{name}" for name in pieces]:
            self._record()
            self._claim.remove(pieces)

    def finish(self, summaries: Mapping[str, bytes]) -> None:
        """Those that are there already stay as they are."""
        new = {name: content for name, content in summaries.items() if name not in self._checksums}
        self._claim.put(new)
        self._checksums |= {name: sha256_of(content) for name, content in new.items()}
        if new:
            self._record()
        self._claim.remove([PIECES])

    def _begin(self, skip_bad: bool) -> None:
        """Nothing is changed until all that is in the way is known to be ours, or the user has consented."""
        fields, names = self._held(), self.place.look().names
        self._output.require_no_input([*self._masks, *SUMMARIES])
        held, recorded = fields.get("masks", {}), fields.get("checksums") or {}
        difference = fields and Plan.held_in(fields).difference(self._plan)
        if difference and self._has_results(fields, names):
            self._output.require_consent(f"holds predictions {difference}")
        present = self._present({*self._masks, *SUMMARIES, *held})
        checked = sorted(present & recorded.keys())
        sums = in_threads(lambda name: _stored_sha256(self.place / name), checked, MAX_THREADS)
        edited = {name for name, sha256 in zip(checked, sums, strict=True) if sha256 != recorded[name]}
        kept = present - edited if self._output.overwrite else present
        reads = dict(zip(held, fields["parts"], strict=False)) if fields and not difference else {}
        for number, name in enumerate(self._masks):
            if reads.get(name) == self._plan.parts[number] and held[name]:
                outcome = Outcome(*held[name])
                if skip_bad if outcome.fault else name in kept:
                    self.outcomes[number] = outcome
        finished = {self._masks[number] for number, outcome in self.outcomes.items() if not outcome.fault}
        if len(self.outcomes) == len(self._masks) and list(held) == list(self._masks):
            finished |= kept & recorded.keys() & set(SUMMARIES)
        # A command that was killed may have written those that it had yet to record.
        unrecorded = {name for name, outcome in held.items() if not outcome} | set(SUMMARIES) - recorded.keys()
        ours = (recorded.keys() - edited | unrecorded) if "masks" in fields else set()
        if others := sorted(present.intersection([*self._masks, *SUMMARIES]) - finished - ours):
            whose = "has been changed since it was written" if others[0] in edited else "cnn-mr did not write"
            self._output.require_consent(f"has {others[0]}, which {whose}")
        for name in sorted(finished & edited):
            log.warning("%s has been changed, and is left as it is. Pass --overwrite to redo it.", self.place / name)
        stale = (present & ours - finished) | set(filter(PARTS.fullmatch, names))
        if stale or not finished >= {CLASSES, AREAS}:
            self._claim.remove([*names & {SUCCESS}, *sorted(stale), *([PIECES] if difference else [])])
        self._checksums = {name: recorded[name] for name in finished & recorded.keys()}
        self._pieces = (self.place / PIECES).look().names
        self._record(unless=fields)

    def _present(self, names: Iterable[str]) -> set[str]:
        listed = cache(lambda folder: (self.place / folder if folder else self.place).look().names)
        return {name for name in names if posixpath.basename(name) in listed(posixpath.dirname(name))}

    def _fields(self) -> dict[str, Any]:
        return super()._fields() | {
            "masks": {name: self.outcomes.get(number) for number, name in enumerate(self._masks)}
        }

    def _is_sound(self, fields: dict[str, Any]) -> bool:
        with suppress(AttributeError):
            masks = fields.get("masks", {})
            outcomes = [Outcome(*outcome) for outcome in masks.values() if outcome]
            are_inside = all({"", ".", ".."}.isdisjoint(name.split("/")) for name in masks)
            return super()._is_sound(fields) and are_inside and all(isinstance(one.areas, list) for one in outcomes)
        return False


def _sha256(path: Path) -> str:
    with os_errors(f"read {path}"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stored_sha256(place: Location) -> str:
    with place.on_this_machine() as path:
        return _sha256(path)
