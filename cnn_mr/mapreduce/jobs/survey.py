"""Reads the sizes of some of a source's pictures, on a node if that spares the driver's link."""

from collections.abc import Sequence

from cnn_mr.datasets.photographs import SURVEYED, sides_of, to_survey
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.whereabouts import Whereabouts, contents_at
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.pictures import are_reached, libraries_for
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import DECODER_MB, INTERPRETER_MB, Needs, Work


class SurveyJob(MapJob[None, list[Whereabouts], list[tuple[int, int]]]):
    def map(self, pictures: list[Whereabouts]) -> list[tuple[int, int]]:
        return sides_of(contents_at(pictures))


def surveyed_sides(runner: Runner, workspace: Workspace, paths: Sequence[str]) -> list[tuple[int, int]]:
    # Evenly spaced cells would take all of a Parquet file to reach.
    paths = paths[:SURVEYED] if workspace.file_with(paths[0]) != paths[0] else to_survey(sorted(paths))
    pictures = list(map(workspace.whereabouts, paths))
    if runner.is_on_this_machine or not are_reached(runner, pictures):
        return sides_of(contents_at(pictures))
    needs, libraries = Needs(mapper_mb=INTERPRETER_MB + DECODER_MB), libraries_for(runner, paths, workspace)
    [sides] = runner.run(Work(SurveyJob, None, [pictures], 1, needs, libraries=libraries))
    return sides
