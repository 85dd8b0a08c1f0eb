"""Refuses a recipe that would run on a data set, but could not learn from it."""

from cnn_mr.datasets.augmentation import in_pixels
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.tasks.task import Task
from cnn_mr.training.recipe import Recipe


def check(recipe: Recipe, graph: Graph, task: Task) -> None:
    method, codec = recipe.chosen_method, recipe.chosen_codec
    if not codec.is_exact and not (optimizer := method.optimizer()).tolerates_noise:
        raise Error(
            f"{optimizer.type} needs exact gradients, which {codec.name} does not send.\n"
            "Choose another optimizer, such as adam."
        )
    if recipe.loss.target != task.default_loss.target:
        raise Error(f"the loss {recipe.loss.type} is not for {task.subject}.\nLeave out `loss`.")
    if unfit := [key for key in recipe.augmentation.model_dump(exclude_defaults=True) if key not in task.augmentations]:
        raise Error(
            f"augmentation.{unfit[0]} is not for {task.subject}.\nChoose from: {', '.join(task.augmentations)}."
        )
    if task.window:
        _check_for_any_size(recipe, graph, task)
    together = recipe.pipeline.normalised_batch(recipe.batch, method.goal)
    for node in graph.nodes:
        if graph.measures(node) and together * node.input.area == 1:
            remedy = "Use a larger batch" + ", or fewer micro-batches" * (together < recipe.batch)
            raise Error(f"{node.name} would normalise a single value, which leaves nothing of it.\n{remedy}.")
    if recipe.augmentation.quarter_turns and graph.input.height != graph.input.width:
        raise Error(f"quarter turns need square images, but the input is {graph.input}.")
    if (side := in_pixels(recipe.augmentation.cutout, graph.input)) >= 2 * max(graph.input[1:]):
        raise Error(f"a cutout of {side} would blank the whole of every {graph.input} image.")


def _check_for_any_size(recipe: Recipe, graph: Graph, task: Task) -> None:
    if recipe.method == "full-batch":
        raise Error(f"full-batch needs fixed samples, but {task.subject} are learnt from random crops.")
    largest = recipe.largest_graph(task)
    assert largest
    for ours, theirs in zip(graph.nodes, largest.nodes, strict=True):
        if ours.size != theirs.size or (ours.output == theirs.output and ours.op.user_modules()):
            raise Error(f"{ours.name} is made for one size, but {task.subject} may have any.\nUse convolutions.")
