"""A study's folder: what `tune` has tried, and which trial has won. Each trial is an ordinary run in it."""

import json
from typing import Any, Literal, NamedTuple

from pydantic import Field, ValidationError, field_validator

from cnn_mr.checkpoints.file import FORMAT_VERSION
from cnn_mr.descriptions import Description
from cnn_mr.errors import Error
from cnn_mr.storage import Location
from cnn_mr.storage.versions import check_format

STUDY = "study.json"
TRIALS, FOLDS = "trials", "folds"
# The winner's answers for the pictures that each of its folds held out: for people, and for the report.
OUT_OF_FOLD, VERDICTS = "out-of-fold.csv", "out-of-fold.json"

State = Literal["unfinished", "finished", "stopped early", "diverged"]


class Point(NamedTuple):
    """A trial's validation figures after so many epochs. With folds, they are the mean of theirs.

    If some class is rare, the `accuracy` is the macro recall. With masks it is the mean IoU.
    """

    epochs: float
    loss: float
    accuracy: float | None
    iteration: int = 0


class TrialRecord(Description):
    """`settings` are flags of `train` and dotted keys of the recipe, and `name` says them in a few words.

    `score` is that of the `figures` which the study goes by. One that did not finish has its last, if it has any.
    With folds, each figure is their mean, and its `spread` their standard deviation.
    It has done `iteration` of its `iterations`, and `loss` says whose losses can be compared with its own.
    `multiplications` estimates what it costs if it finishes, without features that an earlier trial has paid for.
    A model that is the `mean_of` other trials' weights was not trained itself.
    """

    number: int
    name: str
    settings: dict[str, Any]
    state: State = "unfinished"
    score: float | None = None
    figures: dict[str, float] = Field(default_factory=dict)
    spread: dict[str, float] = Field(default_factory=dict)
    fold_scores: tuple[float, ...] = ()
    curve: tuple[Point, ...] = ()
    iteration: int = 0
    iterations: int = 0
    loss: str = ""
    multiplications: float = 0
    weights_sha256: str | None = None
    mean_of: tuple[int, ...] = ()

    def run(self, fold: int | None = None) -> str:
        """Its folder within the study's, or that of a fold. Those count from 1."""
        name = "mean" if self.mean_of else f"{self.number:02d}"
        return f"{TRIALS}/{name}" + (f"-fold-{fold}" if fold else "")


class Study(Description):
    """`request` is what a resumed study must ask for again. A higher `measure` is better, and `samples` gave it.

    `best` is the winner's number, once the study has ended.
    """

    format: str = "cnn-mr study"
    format_version: int = FORMAT_VERSION
    request: dict[str, Any]
    folds: int = 0
    measure: str = "accuracy"
    samples: int = 0
    trials: tuple[TrialRecord, ...] = ()
    best: int | None = None

    @field_validator("trials")
    @classmethod
    def _check_numbers(cls, trials: tuple[TrialRecord, ...]) -> tuple[TrialRecord, ...]:
        if [trial.number for trial in trials] != list(range(1, len(trials) + 1)):
            raise ValueError("should count from 1")
        return trials

    @property
    def winner(self) -> TrialRecord | None:
        return next((trial for trial in self.trials if trial.number == self.best), None)

    def with_trial(self, trial: TrialRecord) -> "Study":
        """In the place of any that has its number."""
        return self.changed(trials=(*self.trials[: trial.number - 1], trial, *self.trials[trial.number :]))

    def encode(self) -> bytes:
        return json.dumps(self.fields(), indent=1).encode()


def study_at(folder: Location) -> Study | None:
    """None for a run, or anything else that is not a study."""
    if (file := folder / STUDY).kind() != "file" or b'"cnn-mr study"' not in (content := file.read()):
        return None
    try:
        fields = json.loads(content)
        check_format(file, "study", fields.get("format"), fields.get("format_version"), FORMAT_VERSION)
        return Study.model_validate(fields)
    except (ValueError, AttributeError) as error:
        cause = "fields are missing or wrong" if isinstance(error, ValidationError | AttributeError) else error
        raise Error(f"{file} is damaged ({cause}).\nIts trials are ordinary runs, in {folder / TRIALS}.") from error


def winner_or_itself(place: Location) -> Location:
    """The run that a study means."""
    if place.kind() != "folder" or not (study := study_at(place)):
        return place
    if not study.winner:
        raise Error(
            f"{place} is a study that has no winner yet.\n"
            f"Let it finish, with `tune --resume`, or name one of the runs in {place / TRIALS}."
        )
    return place / study.winner.run()
