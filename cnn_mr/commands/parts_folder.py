"""The folder that `predict` writes: a table for each part, and `_SUCCESS` once all are there, as Hadoop has it."""

import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from cnn_mr.errors import Error
from cnn_mr.storage import Location
from cnn_mr.storage.location import Content
from cnn_mr.storage.locks import LOCK, Claim, exclusive
from cnn_mr.storage.versions import check_format

log = logging.getLogger(__name__)

# Hadoop and Spark pass over names that start with an underscore.
SUCCESS, PLAN = "_SUCCESS", "_plan.json"
FORMAT_VERSION = 2
SECONDS_BETWEEN_NOTES = 10


class Plan(NamedTuple):
    """`fingerprint` is of the model, the options and the inputs' names. Each of the `parts` is a hash of its files."""

    fingerprint: str
    parts: Sequence[str]


def _table(part: int) -> str:
    return f"part-{part:05d}.csv"


def _skipped(part: int) -> str:
    return f"_skipped-{part:05d}.json"


class PartsFolder:
    """`skipped` counts the inputs that its parts lack."""

    def __init__(self, place: Location) -> None:
        self._place, self._done, self._parts, self._noted = place, 0, 0, -float("inf")
        self._claim: Claim
        self.skipped = 0
        self._held_plan()

    @contextmanager
    def claimed(self, plan: Plan, skip_bad: bool) -> Iterator[set[int]]:
        """The parts that are to be done. If the block ends well, they must all have been committed."""
        with exclusive(self._place, "predict") as self._claim:
            try:
                missing = self._begin(plan, skip_bad)
                self._done, self._parts = len(plan.parts) - len(missing), len(plan.parts)
                if self._done:
                    log.info("%s has %d of the %d parts already.", self._place, self._done, self._parts)
                yield missing
                self._claim.put({} if (self._place / SUCCESS).kind() == "file" else {SUCCESS: b""})
            finally:
                with suppress(Error):
                    self._claim.remove([LOCK])

    def commit(self, part: int, table: Content, skipped: Sequence[dict[str, str]]) -> None:
        noted = {_skipped(part): json.dumps(skipped, indent=1).encode()} if skipped else {}
        self._claim.put({**noted, _table(part): table})
        self._done, self.skipped = self._done + 1, self.skipped + len(skipped)
        if time.monotonic() - self._noted > SECONDS_BETWEEN_NOTES and self._done < self._parts:
            log.info("Wrote %d of %d parts.", self._done, self._parts)
            self._noted = time.monotonic()

    def _begin(self, plan: Plan, skip_bad: bool) -> set[int]:
        """A part is done again if its files have changed, or if it lacks some and none may be skipped now."""
        held, names = self._held_plan(), self._place.look().names
        is_ours = held and held.fingerprint == plan.fingerprint
        if not is_ours and any(name.startswith("part-") for name in names):
            raise Error(
                f"{self._place} holds the predictions of another model, other inputs or other options.\n"
                "Choose another --out, or remove it first."
            )
        unchanged = (
            {part for part, (was, now) in enumerate(zip(held.parts, plan.parts, strict=False)) if was == now}
            if held
            else set()
        )
        done = {part for part in unchanged if _table(part) in names and (skip_bad or _skipped(part) not in names)}
        missing = set(range(len(plan.parts))) - done
        stale = [SUCCESS, *(name(part) for part in sorted(missing) for name in (_table, _skipped))] if missing else []
        self._claim.remove(filter(names.__contains__, stale))
        if held != plan:
            fields = {"format": "cnn-mr predictions", "format_version": FORMAT_VERSION, **plan._asdict()}
            self._claim.put({PLAN: json.dumps(fields, indent=1).encode()})
        self.skipped = sum(len(self._read(name)) for name in map(_skipped, done) if name in names)
        return missing

    def _held_plan(self) -> Plan | None:
        """Refuses a folder that is not ours."""
        names = self._place.look().names
        if PLAN not in names:
            if any(not name.startswith(".") for name in names):
                raise Error(f"{self._place} exists and is not an empty folder.\nChoose another --out.")
            return None
        fields = self._read(PLAN)
        try:
            check_format(self._place / PLAN, "predictions", fields["format"], fields["format_version"], FORMAT_VERSION)
            return Plan(fields["fingerprint"], list(fields["parts"]))
        except (KeyError, TypeError) as error:
            raise self._damaged(PLAN) from error

    def _read(self, name: str) -> Any:
        try:
            content = json.loads((self._place / name).read())
        except ValueError as error:
            raise self._damaged(name) from error
        if not isinstance(content, list | dict):
            raise self._damaged(name)
        return content

    def _damaged(self, name: str) -> Error:
        return Error(f"{self._place / name} is damaged.\nChoose another --out, or remove that folder.")
