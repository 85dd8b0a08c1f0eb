"""Tries users' layers and losses out before a run: for their shapes, first weights and a check of their gradients."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from cnn_mr.errors import Error
from cnn_mr.graph.losses import CustomLoss, Loss
from cnn_mr.graph.ops.custom import CustomLayer
from cnn_mr.graph.ops.layer import Layer
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.tensors import Shape
from cnn_mr.graph.wiring import nodes_of
from cnn_mr.runtime.user_code import Sources, UserObject

log = logging.getLogger(__name__)

SAMPLES = 3
STEP, TOLERANCE = 1e-5, 0.02


def fitted_layers(
    layers: Sequence[Layer], image: Shape, classes: int, seed: int, sources: Sources
) -> tuple[tuple[Layer, ...], dict[str, Array]]:
    """The layers, with the shapes of those that are the user's, and their first weights by name."""
    fitted, weights = list(layers), dict[int, list[Array]]()

    def fit(entry: int, shape: Shape) -> Layer:
        if isinstance(layer := layers[entry], CustomLayer):
            random = np.random.default_rng([seed, len(weights) + 1])
            output, weights[entry] = _try_layer(UserObject(layer, sources), shape, random)
            fitted[entry] = layer.changed(output=output, weights=weights[entry][0].shape if weights[entry] else None)
        return fitted[entry]

    nodes = [node for node in nodes_of(layers, image, classes, fit) if weights.get(node.entry)]
    return tuple(fitted), {f"{node.name}/weight": weights[node.entry][0].astype(np.float32) for node in nodes}


def try_loss(loss: Loss, classes: int, sources: Sources) -> None:
    if isinstance(loss, CustomLoss):
        _try_loss(UserObject(loss, sources), classes)


def _try_layer(user: UserObject, shape: Shape, random: np.random.Generator) -> tuple[tuple[int, ...], list[Array]]:
    weights = []
    if user.has("initial_weights"):
        given = user.numbers("initial_weights", user.call("initial_weights", tuple(shape), random))
        weights = [np.atleast_1d(given).astype(np.float64)]
    x = random.standard_normal((SAMPLES, *shape))
    y = user.numbers("forward", user.call("forward", x.copy(), *weights))
    if y.ndim not in (2, 4) or len(y) != SAMPLES or not all(array.size for array in (y, *weights)):
        raise Error(
            f"{user.name}.forward returned the shape {y.shape} for {x.shape}.\n"
            "It should be (samples, channels, height, width) or (samples, units), and no array may be empty."
        )
    output = (*y.shape[1:], 1, 1)[:3]
    dy = random.standard_normal((SAMPLES, *output))
    shapes = {"dx": x.shape} | ({"dw": weights[0].shape} if weights else {})
    try:  # On another instance, as in training.
        gradients = user.again().arrays("backward", (x.copy(), dy.copy(), *weights), **shapes)
    except Error as error:
        if isinstance(error.__cause__, AttributeError):
            raise Error(
                f"{error}\n`backward` cannot use what `forward` has stored. Work it out again from x."
            ) from error
        raise

    def value(*at: Array) -> float:
        return float((user.arrays("forward", at, y=dy.shape)[0] * dy).sum())

    _compare(f"{user.name}.backward", value, [x, *weights], gradients)
    return output, weights


def _try_loss(user: UserObject, classes: int) -> None:
    scores, labels = np.random.default_rng(0).standard_normal((SAMPLES, classes)), np.arange(SAMPLES) % classes

    def both(at: Array) -> list[Array]:
        return user.arrays("loss", (at.copy(), labels), losses=labels.shape, gradients=scores.shape)

    _compare(f"{user.name}.loss", lambda at: float(both(at)[0].sum()), [scores], both(scores)[1:])


def _compare(method: str, value: Callable[..., float], point: Sequence[Array], gradients: Sequence[Array]) -> None:
    """Along one random direction for each argument. It only warns, since some layers differ on purpose."""
    for moved, gradient in enumerate(gradients):
        direction = np.random.default_rng(moved).standard_normal(gradient.shape)
        up, down = (
            value(*(at + step * direction if number == moved else at.copy() for number, at in enumerate(point)))
            for step in (STEP, -STEP)
        )
        numeric, claimed = (up - down) / (2 * STEP), float((gradient * direction).sum())
        if not abs(numeric - claimed) <= TOLERANCE * (np.linalg.norm(gradient) + abs(numeric)) + 1e-6:
            of = "weights" if moved else "input"
            log.warning("%s gives a slope of %.4g for the %s, but differences give %.4g.", method, claimed, of, numeric)
