"""The folder that `predict` writes for classes, tags, quantities or texts: a table for each part."""

import csv
import io
import json
import logging
import re
import time
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager, suppress

from cnn_mr.commands.planned_folder import SUCCESS, Plan, PlannedFolder, sha256_of
from cnn_mr.datasets.readers.unlabelled import PLAN
from cnn_mr.storage.audience import Audience
from cnn_mr.storage.location import Content
from cnn_mr.storage.outputs import Output

log = logging.getLogger(__name__)

FILES = re.compile(r"part-\d{5,}\.csv|_skipped-\d{5,}\.json")
SECONDS_BETWEEN_NOTES = 10


def _table(part: int) -> str:
    return f"part-{part:05d}.csv"


def _skipped(part: int) -> str:
    return f"_skipped-{part:05d}.json"


class PartsFolder(PlannedFolder):
    """`skipped` counts the inputs that its parts lack."""

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._noted, self.skipped = -float("inf"), 0

    @contextmanager
    def claimed(self, plan: Plan, sizes: Sequence[int], skip_bad: bool, audience: Audience) -> Iterator[set[int]]:
        """The parts that are to be done, of which `sizes` count the inputs. All must be committed within the block."""
        parts = len(plan.parts)
        with self._claimed(plan, audience) as output:
            missing = self._begin(sizes, skip_bad)
            output.restrict([PLAN, *self._checksums])
            self._done = self._recorded = parts - len(missing)
            if not missing:
                log.info("%s is up to date.", self.place)
            elif self._done:
                log.info("%s has %d of the %d parts already.", self.place, self._done, parts)
            yield missing

    def commit(self, part: int, table: Content, sha256: str, skipped: Sequence[dict[str, str]]) -> None:
        noted = {_skipped(part): json.dumps(skipped, indent=1).encode()} if skipped else {}
        self._claim.put({**noted, _table(part): table})
        if self._checksums.pop(_skipped(part), None) and not skipped:
            self._claim.remove([_skipped(part)])
        self._checksums |= {_table(part): sha256, **{name: sha256_of(content) for name, content in noted.items()}}
        self.skipped, parts = self.skipped + len(skipped), len(self._plan.parts)
        self._count(1)
        if time.monotonic() - self._noted > SECONDS_BETWEEN_NOTES and self._done < parts:
            log.info("Wrote %d of %d parts.", self._done, parts)
            self._noted = time.monotonic()

    def _begin(self, sizes: Sequence[int], skip_bad: bool) -> set[int]:
        """A part goes if it or its inputs have changed. One that lacks some it may not skip stays until redone."""
        plan, fields, names = self._plan, self._held(), self.place.look().names
        held = fields and Plan.held_in(fields)
        difference = held and held.difference(plan)
        if difference and self._has_results(fields, names):
            self._output.require_consent(f"holds predictions {difference}")
        hashes = zip(held.parts if held and not difference else (), plan.parts, strict=False)
        lacking = {
            part: count
            for part, (was, now) in enumerate(hashes)
            if was == now and _table(part) in names
            if (count := self._lacking_in(part, sizes[part], names, fields["checksums"])) is not None
        }
        stale = set(filter(FILES.fullmatch, names)) - self._checksums.keys()
        if stale or len(lacking) < len(plan.parts):
            self._claim.remove([*names & {SUCCESS}, *sorted(stale)])
        self._record(unless=fields)
        done = {part: count for part, count in lacking.items() if skip_bad or not count}
        self.skipped = sum(done.values())
        return set(range(len(plan.parts))) - done.keys()

    def _lacking_in(self, part: int, size: int, names: Set[str], recorded: dict[str, str] | None) -> int | None:
        """How many inputs it has skipped, if its files are as they were written. Without checksums, its rows count."""
        files = {name: (self.place / name).read() for name in (_table(part), _skipped(part)) if name in names}
        checksums = {name: sha256_of(content) for name, content in files.items()}
        with suppress(ValueError, TypeError, csv.Error):
            skipped = len(json.loads(files.get(_skipped(part), b"[]")))
            if recorded is None:
                is_whole = _rows_in(files[_table(part)]) + skipped == size
            else:
                is_whole = all(recorded.get(name) == checksums.get(name) for name in (_table(part), _skipped(part)))
            if is_whole:
                self._checksums |= checksums
                return skipped
        log.warning("%s does not match its checksum, and is done again.", self.place / _table(part))
        return None


def _rows_in(table: bytes) -> int:
    """Whole ones, without the header."""
    return sum(1 for _ in csv.reader(io.StringIO(table.decode()))) - 1 - (not table.endswith(b"\n"))
