"""What the tasks share whose networks give one output for each class, tag or target of a whole image."""

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.tasks.task import Task


class WholeImageTask(Task):
    takes_photographs = True

    def check_recipe(self, graph: Graph, augmentation: Augmentation) -> None:
        if (output := graph.output) != (self.outputs, 1, 1):
            raise Error(
                f"the last layer ({graph.nodes[-1].name}) gives {output} values, but there are "
                f"{self.summary(self.outputs, graph.input).partition(' of ')[0]}.\n"
                "End the network with {type: dense, units: classes}"
                + (", or give `prepare` a column `text`." if output.width > 1 and output.height == 1 else ".")
            )
