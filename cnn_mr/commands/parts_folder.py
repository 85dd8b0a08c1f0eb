"""The folder that `predict` writes: a table for each part, and `_SUCCESS` once all are there, as Hadoop has it."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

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


def _name(part: int) -> str:
    return f"part-{part:05d}.csv"


class PartsFolder:
    def __init__(self, place: Location) -> None:
        self._place, self._done, self._parts, self._noted = place, 0, 0, -float("inf")
        self._claim: Claim
        self._held_plan()

    @contextmanager
    def claimed(self, fingerprint: str, parts: int) -> Iterator[set[int]]:
        """The parts that are missing. If the block ends well, they must all have been committed."""
        with exclusive(self._place, "predict") as self._claim:
            try:
                names = self._begin(fingerprint, parts)
                missing = {part for part in range(parts) if _name(part) not in names}
                self._done, self._parts = parts - len(missing), parts
                if self._done:
                    log.info("%s has %d of the %d parts already.", self._place, self._done, parts)
                self._claim.remove([SUCCESS] if missing else [])
                yield missing
                self._claim.put({} if SUCCESS in names and not missing else {SUCCESS: b""})
            finally:
                with suppress(Error):
                    self._claim.remove([LOCK])

    def commit(self, part: int, content: Content) -> None:
        self._claim.put({_name(part): content})
        self._done += 1
        if time.monotonic() - self._noted > SECONDS_BETWEEN_NOTES and self._done < self._parts:
            log.info("Wrote %d of %d parts.", self._done, self._parts)
            self._noted = time.monotonic()

    def _begin(self, fingerprint: str, parts: int) -> frozenset[str]:
        held, names = self._held_plan(), self._place.look().names
        if held != fingerprint and any(name.startswith("part-") for name in names):
            raise Error(
                f"{self._place} holds the predictions of another model, other inputs or other options.\n"
                "Choose another --out, or remove it first."
            )
        if held != fingerprint:
            plan = {"format": "cnn-mr predictions", "format_version": FORMAT_VERSION, "parts": parts}
            self._claim.put({PLAN: json.dumps(plan | {"fingerprint": fingerprint}, indent=1).encode()})
        return names

    def _held_plan(self) -> str | None:
        """Its fingerprint. Refuses a folder that is not ours."""
        names = self._place.look().names
        if PLAN not in names:
            if any(not name.startswith(".") for name in names):
                raise Error(f"{self._place} exists and is not an empty folder.\nChoose another --out.")
            return None
        try:
            plan = json.loads((self._place / PLAN).read())
            check_format(self._place / PLAN, "predictions", plan["format"], plan["format_version"], FORMAT_VERSION)
            return str(plan["fingerprint"])
        except (ValueError, KeyError, TypeError) as error:
            raise Error(f"{self._place / PLAN} is damaged.\nChoose another --out, or remove that folder.") from error
