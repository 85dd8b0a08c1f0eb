"""Gives the checkpoint that a run means its reference, by which it tells how novel a picture is."""

from contextlib import suppress
from dataclasses import replace

from cnn_mr.checkpoints import file
from cnn_mr.checkpoints.choice import better_than_last
from cnn_mr.checkpoints.run import Run
from cnn_mr.mapreduce.jobs.scoring import Scoring, score
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.models.inference import Score
from cnn_mr.models.reference import picks_for, reference_from
from cnn_mr.storage.arrays import AnyArray
from cnn_mr.training.recipe_file import model_of


def validated_with_reference(runner: Runner, trial: Trial) -> tuple[list[Score], dict[str, AnyArray]]:
    """The job that validates it also makes the embeddings, since on a cluster a job takes longer than they do."""
    [scores] = score(runner, [trial], Scoring("validation", picks=[picks_for(trial.model, trial.dataset.manifest)]))
    return [shard for shard in scores if shard.samples], reference_from(scores)


def give_reference_to_better(runner: Runner, run: Run, latest: Trial) -> None:
    """If the run means an earlier checkpoint than its latest."""
    model = latest.model
    if not (model.checkpoint.reference and (records := better_than_last(model.metadata, run.iterations))):
        return
    with suppress(file.Damaged):
        stored = file.load(run.path(records[0].iteration))
        earlier = model_of(stored).with_code(model.checkpoint.code, run.folder).amended(backend=model.metadata.backend)
        _, reference = validated_with_reference(runner, latest._replace(model=earlier))
        run.replace(replace(stored, reference=reference))
