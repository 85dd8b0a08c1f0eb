"""Writes a study's folder. An old study makes way only once it is known that the new one can start."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from cnn_mr.checkpoints.run import CHECKPOINTS, DATASET, FEATURES, HISTORY, RECIPE, Run
from cnn_mr.checkpoints.study import FOLDS, OUT_OF_FOLD, STUDY, TRIALS, VERDICTS, Study, study_at
from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.destination import Destination, files_in
from cnn_mr.errors import Error
from cnn_mr.storage.audience import Audience
from cnn_mr.storage.locks import LOCK, Claim
from cnn_mr.storage.outputs import Output

# Where a new study's data sets wait.
_WAITING = ".cnn-mr-"
_DATASETS = re.compile(rf"{DATASET}(-[0-9]+)?")
_PARTS = {
    TRIALS: re.compile(r"([0-9]+|mean)(-fold-[0-9]+)?"),
    FOLDS: re.compile(r"[0-9a-f]{16}-[0-9]+"),
    FEATURES: re.compile(r"[0-9a-f]{16}"),
}


class StudyFolder:
    """It refuses a place that is in use. `earlier` is the study to go on with, if there is one."""

    def __init__(self, output: Output, request: dict[str, Any], resume: bool) -> None:
        self.output, self.place = output, output.place
        self.claim: Claim
        self._held, self._waiting = ExitStack(), list[str]()
        if (self.place / CHECKPOINTS).look().names:
            raise Error(f"{self.place} holds a run, and not a study.\nChoose another --out.")
        self.earlier = study_at(self.place) if resume else None
        if self.earlier:
            self._require_same(self.earlier.request, request)
            return
        if (self.place / STUDY).kind() != "missing":
            advice = "Pass --resume to go on with it or --overwrite to replace it, or choose another --out."
            output.require_consent("already holds a study", advice)
        output.require_folder(lambda _: False, "a study or an empty folder")
        output.require_no_input([STUDY, OUT_OF_FOLD, VERDICTS, *_PARTS, *self._datasets()])

    def _require_same(self, earlier: dict[str, Any], request: dict[str, Any]) -> None:
        if other := next((name for name in request if request[name] != earlier.get(name)), None):
            raise Error(
                f"{self.place} was started with another {other}.\n"
                "Resume it with the options that it had, or choose another --out."
            )

    def for_dataset(self, name: str) -> Output:
        self._waiting.append(f"{_WAITING}{name}")
        if self.earlier:
            return replace(self.output / name, overwrite=False)
        return replace(self.output / self._waiting[-1], overwrite=True)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self.output.removed_if_unused(), self._held:
            try:
                yield
            finally:
                self.place.remove(self._waiting)

    def take(self, audience: Audience) -> None:
        """Keeps other writers out, until the end."""
        self.output = self.output.for_audience(audience)
        self.claim = self._held.enter_context(self.output.claimed("study", keeps_lock=True))

    def begin(self, study: Study, datasets: Sequence[DataSet]) -> list[DataSet]:
        """Clears it, and gives the data sets that have been waiting their places."""
        if (self.place / STUDY).kind() != "missing" and not self.output.overwrite:
            raise Error(f"{self.place} already holds a study.")  # Another has been quicker.
        self.claim.remove([STUDY, OUT_OF_FOLD, VERDICTS])
        for name in self._parts(TRIALS):
            if not (run := Run(self.output / name)).output.is_link:
                with run.claimed():
                    run.clear()
            self._remove(name, [RECIPE, HISTORY])
        for name in *self._parts(FOLDS), *self._parts(FEATURES), *self._datasets():
            self._remove(name, files_in(self.place / name))
        self.save(study)
        moved = {
            dataset.folder: self._in_its_place(dataset) for dataset in {data.folder: data for data in datasets}.values()
        }
        return [moved[dataset.folder] for dataset in datasets]

    def save(self, study: Study) -> None:
        self.claim.put({STUDY: study.encode()})

    def run(self, name: str) -> Run:
        """It is claimed for as long as the study is."""
        run = Run(self.output / name)
        self._held.enter_context(run.claimed())
        return run

    def _in_its_place(self, dataset: DataSet) -> DataSet:
        if dataset.folder.parent != self.place or not (name := dataset.folder.name).startswith(_WAITING):
            return dataset
        with (destination := Destination(self.output / name.removeprefix(_WAITING))).claimed():
            files = {file: dataset.folder / file for file in files_in(dataset.folder) if file != MANIFEST}
            return destination.commit(dataset.manifest, files)

    def _parts(self, kind: str) -> list[str]:
        return [f"{kind}/{name}" for name in sorted((self.place / kind).look().names) if _PARTS[kind].fullmatch(name)]

    def _datasets(self) -> list[str]:
        return sorted(filter(_DATASETS.fullmatch, self.place.look().names))

    def _remove(self, folder: str, files: Sequence[str]) -> None:
        """The folder goes too, unless the user has something in it. What a link leads to is not the study's."""
        if not (self.output / folder).is_link:
            self.claim.remove(f"{folder}/{file}" for file in files)
            left = (name for name in (self.place / folder).look().names if name != LOCK)
            if any(name != CHECKPOINTS or (self.place / folder / name).look().names for name in left):
                return
        self.claim.remove([folder])
