"""A study's trials on their way: they begin, go through rounds of one job each, and finish."""

import logging
from collections.abc import Callable
from dataclasses import replace

from cnn_mr.checkpoints.study import State, Study, TrialRecord
from cnn_mr.commands.tuning import averaging, out_of_fold, ranking
from cnn_mr.commands.tuning.folder import StudyFolder
from cnn_mr.commands.tuning.starts import Starts
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.errors import Error
from cnn_mr.mapreduce.driver import Driver, Training
from cnn_mr.mapreduce.folds import FoldStore
from cnn_mr.mapreduce.jobs.verdicts import verdicts_of
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)


class Trials:
    """Each has its own run, and after that one for each fold. `changed` is told whenever the study has been saved."""

    def __init__(
        self, study: Study, folder: StudyFolder, starts: Starts, driver: Driver, changed: Callable[[Study], None]
    ) -> None:
        self.study, self._folder, self._starts, self._driver, self._changed = study, folder, starts, driver, changed
        self._trainings: dict[int, list[Training]] = {}

    def add(self, trial: TrialRecord, dataset: DataSet) -> TrainingModel:
        """From its latest checkpoints, or from the start. It returns its own run's model, without the weights."""
        runs = list(map(self._folder.run, self._names(trial)))
        self._trainings[trial.number] = trainings = self._starts.trainings(trial, dataset, runs, self._driver)
        model = trainings[0].model
        loss = "" if model.metadata.inputs.kind in (DEFAULT_KIND, MASKS) else repr(model.recipe.loss.fields())
        self.study = self.study.with_trial(trial.changed(iterations=model.recipe.stop.limit, loss=loss))
        return model

    def train(self) -> None:
        """Until each has finished, stopped early or diverged."""
        self._driver.start(self._unfinished())
        while running := self._still_running():
            going, stopping = ranking.next_round(self.study, running)
            for trial in stopping:
                self._end(trial, "stopped early")
            if trainings := [
                each for trial in going for each in self._trainings[trial.number] if not each.reason_to_stop
            ]:
                self._driver.iterate(trainings)
        self._finish()

    def try_the_mean(self) -> None:
        finished = [trial for trial in ranking.ranked(self.study) if not trial.mean_of]
        kinships = {trial.number: averaging.kinship(self._trainings[trial.number][0].model) for trial in finished}
        if not (members := averaging.to_average(finished, kinships)):
            return
        numbers = tuple(sorted(trial.number for trial in members))
        common = {
            key: value
            for key, value in members[0].settings.items()
            if all(other.settings.get(key) == value for other in members)
        }
        trial = TrialRecord(
            number=1 + sum(not trial.mean_of for trial in self.study.trials),
            name=f"the mean of trials {', '.join(map(str, numbers[:-1]))} and {numbers[-1]}",
            settings=common,
            mean_of=numbers,
        )
        self.study, self._trainings[trial.number] = self.study.with_trial(trial), []
        for fold, name in enumerate(self._names(trial)):
            parts = [self._trainings[member.number][fold] for member in members]
            model = averaging.mean_of(map(self._driver.model_of, parts), trial.name)
            seen = self._starts.seen_by(parts[0].run)
            model = replace(model, checkpoint=replace(model.checkpoint, seen=seen))
            (run := self._folder.run(name)).store(model.checkpoint)
            self._trainings[trial.number].append(self._driver.add(run, parts[0].dataset, model))
        self._driver.start(self._unfinished())
        self._finish()

    def conclude(self, runner: Runner, folds: FoldStore) -> None:
        if not (winner := ranking.winner_of(self.study)):
            raise Error("in every trial, the loss became NaN or infinite.\nTry lower learning rates.")
        if trainings := self._trainings[winner.number][1:]:
            self._driver.start(trainings)
            verdicts = verdicts_of(runner, [training.trial for training in trainings])
            self._folder.claim.put(out_of_fold.files_for([folds.fold_of(each.dataset) for each in trainings], verdicts))
        self.study = self.study.changed(best=winner.number)
        self._folder.save(self.study)

    def _names(self, trial: TrialRecord) -> list[str]:
        return [trial.run(fold) for fold in range(1 + self.study.folds)]

    def _unfinished(self) -> list[Training]:
        return [each for trainings in self._trainings.values() for each in trainings if not each.model.metadata.stopped]

    def _still_running(self) -> list[TrialRecord]:
        """Those with iterations left, once all their figures are saved."""
        self._note_figures()
        trials = (self.study.trials[number - 1] for number in self._trainings)
        return [trial for trial in trials if not all(each.reason_to_stop for each in self._trainings[trial.number])]

    def _finish(self) -> None:
        self._driver.finish(self._unfinished())
        self._note_figures()

    def _note_figures(self) -> None:
        before = self.study
        for number, trainings in list(self._trainings.items()):
            judged = [training.model.metadata for training in trainings[1:] or trainings]
            trial = ranking.with_figures(self.study.trials[number - 1], judged, self.study.measure)
            if any(training.has_diverged for training in trainings):
                self._end(trial, "diverged")
                continue
            if trial.state == "unfinished" and all(training.model.metadata.stopped for training in trainings):
                sha256 = self._driver.model_of(trainings[0]).checkpoint.weights_sha256
                trial = trial.changed(state="finished", weights_sha256=sha256)
            self.study = self.study.with_trial(trial)
        if self.study != before:
            self._folder.save(self.study)
            self._changed(self.study)

    def _end(self, trial: TrialRecord, state: State) -> None:
        for training in self._trainings.pop(trial.number):
            self._driver.drop(training)
        self.study = self.study.with_trial(trial.changed(state=state))
        self._folder.save(self.study)
        log.info("Trial %d (%s) has %s.", trial.number, trial.name, state)
