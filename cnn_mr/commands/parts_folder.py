"""The folder that `predict` writes: a table for each part, and `_SUCCESS` once all are there, as Hadoop has it."""

import csv
import hashlib
import io
import json
import logging
import re
import time
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from cnn_mr.storage.audience import Audience
from cnn_mr.storage.location import Content
from cnn_mr.storage.locks import Claim
from cnn_mr.storage.outputs import Output
from cnn_mr.storage.versions import check_format
from cnn_mr.upgrade import upgraded

log = logging.getLogger(__name__)

# Hadoop and Spark pass over names that start with an underscore.
SUCCESS, PLAN = "_SUCCESS", "_plan.json"
_FILES = re.compile(r"_SUCCESS|_plan\.json|part-\d{5,}\.csv|_skipped-\d{5,}\.json")
FORMAT_VERSION = 3
SECONDS_BETWEEN_NOTES = 10
# The plan grows with the parts, so it is written about this often at most. A kill loses the parts since the last time.
MOST_PLANS = 200
_DIFFERENCES = {
    "model": "of another model",
    "network": "of another model",
    "inputs": "of other inputs, or of the same ones spelt another way",
    **{option: f"made with another --{option}" for option in ("top", "beam", "split")},
    "embeddings": "made with or without --embeddings, unlike these",
    "labelled": "made with or without true labels, unlike these",
}


class Plan(NamedTuple):
    """All but the options are hashes: the `inputs` as the command names them, and what each of the `parts` reads."""

    model: str
    network: str
    inputs: str
    top: int
    beam: int
    embeddings: bool
    labelled: bool
    split: str | None
    parts: Sequence[str]

    def difference(self, other: "Plan") -> str | None:
        """What makes it another command's, if anything does."""
        return next((said for name, said in _DIFFERENCES.items() if getattr(self, name) != getattr(other, name)), None)


def _table(part: int) -> str:
    return f"part-{part:05d}.csv"


def _skipped(part: int) -> str:
    return f"_skipped-{part:05d}.json"


class PartsFolder:
    """`skipped` counts the inputs that its parts lack."""

    def __init__(self, output: Output) -> None:
        self._output, self._place = output, output.place
        self._claim: Claim
        self._plan: Plan
        # The SHA-256 of each file that is finished, and the parts that were done when the plan was last written.
        self._checksums, self._recorded = dict[str, str](), 0
        self._done, self._noted, self.skipped = 0, -float("inf"), 0
        self._held()

    @contextmanager
    def claimed(self, plan: Plan, sizes: Sequence[int], skip_bad: bool, audience: Audience) -> Iterator[set[int]]:
        """The parts that are to be done, of which `sizes` count the inputs. All must be committed within the block."""
        self._plan, parts = plan, len(plan.parts)
        with (output := self._output.for_audience(audience)).claimed("predict") as self._claim:
            missing = self._begin(sizes, skip_bad)
            output.restrict([PLAN, *self._checksums])
            self._done = parts - len(missing)
            if not missing:
                log.info("%s is up to date.", self._place)
            elif self._done:
                log.info("%s has %d of the %d parts already.", self._place, self._done, parts)
            try:
                yield missing
            finally:
                if self._recorded < self._done and missing:
                    self._record()
            self._claim.put({} if (self._place / SUCCESS).kind() == "file" else {SUCCESS: b""})

    def commit(self, part: int, table: Content, sha256: str, skipped: Sequence[dict[str, str]]) -> None:
        noted = {_skipped(part): json.dumps(skipped, indent=1).encode()} if skipped else {}
        self._claim.put({**noted, _table(part): table})
        if self._checksums.pop(_skipped(part), None) and not skipped:
            self._claim.remove([_skipped(part)])
        self._checksums |= {_table(part): sha256, **{name: _sha256(content) for name, content in noted.items()}}
        self._done, self.skipped, parts = self._done + 1, self.skipped + len(skipped), len(self._plan.parts)
        if self._done - self._recorded >= parts / MOST_PLANS:
            self._record()
        if time.monotonic() - self._noted > SECONDS_BETWEEN_NOTES and self._done < parts:
            log.info("Wrote %d of %d parts.", self._done, parts)
            self._noted = time.monotonic()

    def _begin(self, sizes: Sequence[int], skip_bad: bool) -> set[int]:
        """A part goes if it or its inputs have changed. One that lacks some it may not skip stays until redone."""
        plan, fields, names = self._plan, self._held(), self._place.look().names
        held = fields and Plan._make(map(fields.get, Plan._fields))._replace(network=fields["network"] or plan.network)
        difference = held and held.difference(plan)
        if difference and any(name.startswith("part-") for name in names):
            self._output.require_consent(f"holds predictions {difference}")
        hashes = zip(held.parts if held and not difference else (), plan.parts, strict=False)
        lacking = {
            part: count
            for part, (was, now) in enumerate(hashes)
            if was == now and _table(part) in names
            if (count := self._lacking_in(part, sizes[part], names, fields["checksums"])) is not None
        }
        stale = set(filter(_FILES.fullmatch, names)) - {PLAN, SUCCESS, *self._checksums}
        if stale or len(lacking) < len(plan.parts):
            self._claim.remove([*names & {SUCCESS}, *sorted(stale)])
        if fields != json.loads(self._encoded()):
            self._record()
        done = {part: count for part, count in lacking.items() if skip_bad or not count}
        self.skipped, self._recorded = sum(done.values()), len(done)
        return set(range(len(plan.parts))) - done.keys()

    def _lacking_in(self, part: int, size: int, names: Set[str], recorded: dict[str, str] | None) -> int | None:
        """How many inputs it has skipped, if its files are as they were written. Without checksums, its rows count."""
        files = {name: (self._place / name).read() for name in (_table(part), _skipped(part)) if name in names}
        checksums = {name: _sha256(content) for name, content in files.items()}
        with suppress(ValueError, TypeError, csv.Error):
            skipped = len(json.loads(files.get(_skipped(part), b"[]")))
            if recorded is None:
                is_whole = _rows_in(files[_table(part)]) + skipped == size
            else:
                is_whole = all(recorded.get(name) == checksums.get(name) for name in (_table(part), _skipped(part)))
            if is_whole:
                self._checksums |= checksums
                return skipped
        log.warning("%s does not match its checksum, and is done again.", self._place / _table(part))
        return None

    def _encoded(self) -> bytes:
        fields = {"format": "cnn-mr predictions", "format_version": FORMAT_VERSION, **self._plan._asdict()}
        return json.dumps(fields | {"checksums": dict(sorted(self._checksums.items()))}, indent=1).encode()

    def _record(self) -> None:
        self._claim.put({PLAN: self._encoded()})
        self._recorded = self._done

    def _held(self) -> dict[str, Any]:
        """The fields of the plan that is there, if one is. Refuses a folder that is not ours."""
        if (file := self._place / PLAN).kind() != "file":
            self._output.require_folder(lambda _: False)
            return {}
        with suppress(ValueError, TypeError, KeyError):
            fields = dict(json.loads(file.read()))
            if fields["format"] == "cnn-mr predictions":
                check_format(file, "predictions", fields["format"], fields["format_version"], FORMAT_VERSION)
                fields = upgraded("predictions", fields)
                is_typed = isinstance(fields["parts"], list) and isinstance(fields["checksums"], dict | None)
                if is_typed and fields.keys() >= set(Plan._fields):
                    return fields
        self._output.require_consent(f"has a {PLAN} that is damaged")
        return {}


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _rows_in(table: bytes) -> int:
    """Whole ones, without the header."""
    return sum(1 for _ in csv.reader(io.StringIO(table.decode()))) - 1 - (not table.endswith(b"\n"))
