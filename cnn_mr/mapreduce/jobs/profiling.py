"""Times a network's layers on a node, for a pipeline's cuts."""

from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.mapreduce.work import WHOLE_GPU, Needs, Work
from cnn_mr.runtime.pipeline.costs import Costs, timed
from cnn_mr.training.recipe import TrainingModel


class ProfilingJob(MapJob[None, None, Costs]):
    def map(self, _: None) -> Costs:
        model = self.model()
        method = model.recipe.chosen_method
        return timed(model.backend(), model.plan(), method.goal, method.inner_optimizer(), model.checkpoint.code)


def profiled(runner: Runner, model: TrainingModel) -> TrainingModel:
    """With the pipeline's cuts, if its recipe leaves them to a profile. It is taken once, so noise changes no run."""
    if model.stages == 1 or model.recipe.pipeline.cuts != "profile":
        return model
    needs = Needs.to_run(model)._replace(gpu_bytes=WHOLE_GPU if model.metadata.backend == "cuda" else 0)
    [costs] = runner.run(Work(ProfilingJob, None, [None], 1, needs, [ShippedModel.of(model, runner.depot)]))
    return model.with_settings(pipeline=model.recipe.pipeline.cut_by(costs, model.graph))
