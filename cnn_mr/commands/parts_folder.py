"""The folder that `predict` writes: a table for each part, and `_SUCCESS` once all are there, as Hadoop has it."""

import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import zip_longest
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
_DIFFERENCES = {
    "model": "of another model",
    "inputs": "of other inputs, or of the same ones spelt another way",
    **{option: f"made with another --{option}" for option in ("top", "beam", "split")},
    "embeddings": "made with or without --embeddings, unlike these",
    "labelled": "made with or without true labels, unlike these",
}


class Plan(NamedTuple):
    """`model` is a hash, and so are the `inputs` as the command names them. Each of the `parts` is one of its files."""

    model: str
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

    def __init__(self, place: Location) -> None:
        self._place, self._done, self._parts, self._noted = place, 0, 0, -float("inf")
        self._claim: Claim
        self._lacking = set[int]()
        self.skipped = 0
        self._held_plan()

    @contextmanager
    def claimed(self, plan: Plan, skip_bad: bool) -> Iterator[set[int]]:
        """The parts that are to be done. If the block ends well, they must all have been committed."""
        with exclusive(self._place, "predict") as self._claim:
            try:
                missing = self._begin(plan, skip_bad)
                self._done, self._parts = len(plan.parts) - len(missing), len(plan.parts)
                if not missing:
                    log.info("%s is up to date.", self._place)
                elif self._done:
                    log.info("%s has %d of the %d parts already.", self._place, self._done, self._parts)
                yield missing
                self._claim.put({} if (self._place / SUCCESS).kind() == "file" else {SUCCESS: b""})
            finally:
                with suppress(Error):
                    self._claim.remove([LOCK])

    def commit(self, part: int, table: Content, skipped: Sequence[dict[str, str]]) -> None:
        noted = {_skipped(part): json.dumps(skipped, indent=1).encode()} if skipped else {}
        self._claim.put({**noted, _table(part): table})
        if part in self._lacking and not skipped:
            self._claim.remove([_skipped(part)])
        self._done, self.skipped = self._done + 1, self.skipped + len(skipped)
        if time.monotonic() - self._noted > SECONDS_BETWEEN_NOTES and self._done < self._parts:
            log.info("Wrote %d of %d parts.", self._done, self._parts)
            self._noted = time.monotonic()

    def _begin(self, plan: Plan, skip_bad: bool) -> set[int]:
        """A part whose files have changed is removed. One that lacks some it may not skip stays until it is redone."""
        held, names = self._held_plan(), self._place.look().names
        difference = held and held.difference(plan)
        if difference and any(name.startswith("part-") for name in names):
            raise Error(f"{self._place} holds predictions {difference}.\nChoose another --out, or remove it first.")
        hashes = list(zip_longest(held.parts if held else (), plan.parts))
        kept = {part for part, (was, now) in enumerate(hashes) if was == now and _table(part) in names}
        if stale := [name(part) for part in range(len(hashes)) if part not in kept for name in (_table, _skipped)]:
            self._claim.remove(filter(names.__contains__, [SUCCESS, *stale]))
        self._lacking = {part for part in kept if _skipped(part) in names}
        if held != plan:
            fields = {"format": "cnn-mr predictions", "format_version": FORMAT_VERSION, **plan._asdict()}
            self._claim.put({PLAN: json.dumps(fields, indent=1).encode()})
        done = kept if skip_bad else kept - self._lacking
        self.skipped = sum(len(self._read(_skipped(part))) for part in done & self._lacking)
        return set(range(len(plan.parts))) - done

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
            return Plan(*(fields[name] for name in Plan._fields))._replace(parts=list(fields["parts"]))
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
