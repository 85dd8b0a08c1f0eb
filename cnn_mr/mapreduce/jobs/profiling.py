"""Times a network's layers on a node, for a pipeline's cuts."""

from cnn_mr.mapreduce.jobs.base import Job, Pairs
from cnn_mr.runtime.pipeline.costs import timed


class ProfilingJob(Job):
    def mapper(self, number: int, _: None) -> Pairs:
        model, method = self.model, self.model.recipe.chosen_method
        yield (
            "costs",
            timed(model.backend(), model.plan(), method.goal, method.inner_optimizer(), model.checkpoint.code),
        )


if __name__ == "__main__":
    ProfilingJob.run()
