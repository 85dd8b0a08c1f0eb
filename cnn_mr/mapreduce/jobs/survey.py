"""Reads the sizes of some of a source's pictures, on a node if that spares the driver's link."""

import math

import numpy as np

from cnn_mr.datasets.addresses import Address, contents_at
from cnn_mr.datasets.photographs import sides_of
from cnn_mr.datasets.samples import Samples
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.pictures import are_reached, libraries_for
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import DECODER_MB, INTERPRETER_MB, Needs, Work

SURVEYED = 1001


class SurveyJob(MapJob[None, list[Address], list[tuple[int, int]]]):
    def map(self, pictures: list[Address]) -> list[tuple[int, int]]:
        return sides_of(contents_at(pictures))


def surveyed_sides(runner: Runner, samples: Samples) -> list[tuple[int, int]]:
    """Only the training pictures count, so that a test split changes no model."""
    training = samples.pictures[samples.are_in("train")]
    if arrays := training.arrays():
        return [array.shape[1:] for array, _ in arrays]
    if training.are_cells:  # Evenly spaced ones would take all of a Parquet file to reach.
        pictures = training[:SURVEYED].addresses()
    else:
        in_order = np.array(sorted(range(len(training)), key=training.shown))
        pictures = training[in_order[:: math.ceil(len(training) / SURVEYED)]].addresses()
    if runner.is_on_this_machine or not are_reached(runner, pictures):
        return sides_of(contents_at(pictures))
    needs, libraries = Needs(mapper_mb=INTERPRETER_MB + DECODER_MB), libraries_for(runner, [training])
    [sides] = runner.run(Work(SurveyJob, None, [pictures], 1, needs, libraries=libraries))
    return sides
