"""The losses that a recipe can name, and their kernel calls."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from cnn_mr.descriptions import Description, Fraction, NameAlone, NonNegative, Positive, UserClass
from cnn_mr.errors import Error
from cnn_mr.graph.calls import Call, Written
from cnn_mr.graph.ops.op import Exporter
from cnn_mr.graph.tensors import Shape, Tensor, Vector

LEAST_SCORE = 1e-6
# The target of a tag that is neither present nor absent.
UNKNOWN = -1.0


class LossCall(Call):
    """Writes each sample's loss, and the gradient of the batch's mean loss, or of its sum if not `mean`.

    If `x` has several columns, `labels` and `losses` have one entry for each, and a sample's loss is their mean.
    """

    cursor: Vector
    labels: Vector
    x: Tensor
    dx: Written[Tensor]
    losses: Vector
    mean: bool


class CrossEntropyLoss(LossCall):
    """−Σ t log softmax(x), where t = (1 − smoothing) × one-hot + smoothing / classes."""

    smoothing: float


class SquaredErrorLoss(LossCall):
    """½ Σ (x − one-hot)²."""


class FocalLoss(LossCall):
    """−alpha[label] × weight × log p, where p is the label's probability under softmax(x).

    The weight is (1 − p)^gamma, or, if `sigmoid`, logistic(steepness × (midpoint − p)). It is differentiated too.
    """

    alpha: Vector
    sigmoid: bool
    gamma: float
    steepness: float
    midpoint: float


class CtcLoss(LossCall):
    """−log of the probability, under softmax(x), of all the paths through the steps that spell a sample's labels.

    The last class is the blank. A sample's labels are filled up with −1, and it has one entry of `losses`.
    `paths` is scratch memory, with a channel for each label and each blank around them.
    """

    paths: Written[Tensor]


class BinaryCrossEntropyLoss(LossCall):
    """−Σ t log logistic(x) + (1 − t) log logistic(−x). `labels` has a float32 t for each output of each sample.

    An output whose t is negative, as `UNKNOWN` is, has no loss and no gradient.
    """


class HuberLoss(LossCall):
    """Σ ½ d² where d = x − t is within ±delta, and else delta × (|d| − ½ delta). `labels` has a t for each output."""

    delta: float


class CustomLossCall(LossCall):
    on_host = True

    code: UserClass


class Loss(Description):
    # What it compares an output with: a class for each column, one text for them all, or tags or values.
    target: ClassVar[str] = "class"
    # Whether the outputs are logits, whose probabilities a temperature can calibrate.
    takes_logits: ClassVar[bool] = True

    type: str

    @abstractmethod
    def lower(self, operands: LossCall) -> LossCall: ...

    def constants(self) -> dict[Vector, NDArray[np.float64]]:
        """What the call's own vectors must hold."""
        return {}

    def scratch(self, output: Shape) -> list[Shape]:
        """The shapes of the call's own tensors."""
        return []

    def labels(self, samples: int, output: Shape) -> Vector:
        return Vector("labels", samples * output.width, "int32")

    def terms(self, output: Shape) -> int:
        """How many entries of `losses` a sample has."""
        return output.width

    def resolved(self, counts: Mapping[str, int]) -> Self:
        """Fitted to the classes, which have these numbers of training samples."""
        return self

    @property
    def follows_class_shares(self) -> bool:
        """Whether it leads to logits in which a class is as likely as it was common in training."""
        return self.takes_logits

    def floor(self, classes: int) -> float:
        """The loss of a perfect answer."""
        return 0.0

    def user_modules(self) -> list[str]:
        return []

    def probabilities(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    def export(self, onnx: Exporter) -> str:
        """The same as `probabilities`."""
        return onnx.add("Softmax", *onnx.inputs, axis=1)


class CrossEntropy(Loss):
    """Softmax cross-entropy, with label smoothing (Szegedy et al. 2016)."""

    type: Literal["cross_entropy"] = "cross_entropy"
    label_smoothing: Fraction = 0.0

    def lower(self, operands: LossCall) -> LossCall:
        return CrossEntropyLoss(**vars(operands), smoothing=self.label_smoothing)

    def floor(self, classes: int) -> float:
        """The entropy of the smoothed label."""
        other = self.label_smoothing / classes
        label = 1 - self.label_smoothing + other
        entropy = -label * math.log(label) - (classes - 1) * other * math.log(other) if other else 0.0
        # L-BFGS computes with the loss, and C libraries differ in a logarithm's last bit.
        return round(entropy, 9)


class SquaredError(Loss):
    """Half the squared distance between the outputs and the one-hot label."""

    takes_logits = False

    type: Literal["squared_error"] = "squared_error"

    def lower(self, operands: LossCall) -> LossCall:
        return SquaredErrorLoss(**vars(operands))

    def probabilities(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        """The outputs already estimate them, but may be negative, and need not add up to one."""
        positive = np.maximum(scores, np.float32(LEAST_SCORE))
        return np.asarray(positive / positive.sum(axis=1, keepdims=True))

    def export(self, onnx: Exporter) -> str:
        positive = onnx.add("Max", *onnx.inputs, np.array(LEAST_SCORE, np.float32))
        return onnx.add("Div", positive, onnx.add("ReduceSum", positive, np.array([1], np.int64)))


def _keys_as_text(value: Any) -> Any:
    """YAML reads the class 7 as a number."""
    return {str(key): weight for key, weight in value.items()} if isinstance(value, dict) else value


class _ClassWeighted(Loss):
    """`alpha` is one weight for all classes, one for each in order, some by name, or from the class counts."""

    alpha: Annotated[
        Positive | tuple[NonNegative, ...] | dict[str, NonNegative] | Literal["balanced"],
        BeforeValidator(_keys_as_text),
    ] = 1.0

    def resolved(self, counts: Mapping[str, int]) -> Self:
        match self.alpha:
            case dict(named):
                if unknown := [name for name in named if name not in counts]:
                    raise Error(f"loss.alpha names the class `{unknown[0]}`, which the data set does not have.")
                each = tuple(named.get(name, 1.0) for name in counts)
            case tuple(each):
                if len(each) != len(counts):
                    raise Error(f"loss.alpha has {len(each)} numbers, but there are {len(counts)} classes.")
            case str():  # Every class weighs the same in all, and the mean over the samples stays 1.
                even = sum(counts.values()) / sum(map(bool, counts.values()))
                each = tuple(even / count if count else 1.0 for count in counts.values())
            case _:
                each = (self.alpha,) * len(counts)
        if not any(weight * count for weight, count in zip(each, counts.values(), strict=True)):
            raise Error("loss.alpha gives every training sample a weight of zero.")
        # What belongs to classes stays under their names, so that it cannot be applied to others by mistake.
        by_name = isinstance(self.alpha, dict | str)
        return self.changed(alpha=dict(zip(counts, each, strict=True)) if by_name else each)

    def constants(self) -> dict[Vector, NDArray[np.float64]]:
        assert isinstance(self.alpha, tuple | dict), "a run's recipe is resolved"
        each = list(self.alpha.values() if isinstance(self.alpha, dict) else self.alpha)
        return {Vector("alpha", len(each)): np.array(each)}

    @property
    def follows_class_shares(self) -> bool:
        [weights] = self.constants().values()
        return not np.ptp(weights)

    def _call(self, operands: LossCall, sigmoid: bool, gamma: float, steepness: float, midpoint: float) -> LossCall:
        [alpha] = self.constants()
        return FocalLoss(
            **vars(operands), alpha=alpha, sigmoid=sigmoid, gamma=gamma, steepness=steepness, midpoint=midpoint
        )


class Focal(_ClassWeighted):
    """−alpha (1 − p)^gamma log p  (Lin et al. 2017)."""

    type: Literal["focal"] = "focal"
    gamma: Annotated[NonNegative, Field(le=100)] = 2.0

    def lower(self, operands: LossCall) -> LossCall:
        return self._call(operands, False, self.gamma, 0.0, 0.0)


class SigmoidFocal(_ClassWeighted):
    """−alpha logistic(steepness × (midpoint − p)) log p. The definition is ours."""

    type: Literal["sigmoid_focal"] = "sigmoid_focal"
    steepness: Annotated[NonNegative, Field(le=1000)] = 10.0
    midpoint: Annotated[NonNegative, Field(le=1)] = 0.5

    def lower(self, operands: LossCall) -> LossCall:
        return self._call(operands, True, 0.0, self.steepness, self.midpoint)


class Ctc(Loss):
    """Connectionist temporal classification (Graves et al. 2006), for texts that are not aligned with the steps."""

    target = "text"

    type: Literal["ctc"] = "ctc"

    def lower(self, operands: LossCall) -> LossCall:
        [paths] = self.scratch(operands.x.shape)
        return CtcLoss(**vars(operands), paths=Tensor("ctc paths", operands.x.batch, paths))

    def scratch(self, output: Shape) -> list[Shape]:
        return [Shape(2 * output.width + 1, 1, output.width)]

    def terms(self, output: Shape) -> int:
        return 1


class _Elementwise(Loss):
    """Each output has a target of its own."""

    def labels(self, samples: int, output: Shape) -> Vector:
        return Vector("targets", samples * output.size)


class BinaryCrossEntropy(_Elementwise):
    """Each output is the logit of one tag."""

    target = "tags"

    type: Literal["binary_cross_entropy"] = "binary_cross_entropy"

    def lower(self, operands: LossCall) -> LossCall:
        return BinaryCrossEntropyLoss(**vars(operands))

    def probabilities(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray(np.exp(-np.logaddexp(np.float32(0), -scores)))

    def export(self, onnx: Exporter) -> str:
        return onnx.add("Sigmoid", *onnx.inputs)


class Huber(_Elementwise):
    """Half the squared error, which past `delta` standard deviations grows only linearly (Huber 1964)."""

    target, takes_logits = "values", False

    type: Literal["huber"] = "huber"
    delta: Annotated[Positive, Field(le=1e9)] = 2.0

    def lower(self, operands: LossCall) -> LossCall:
        return HuberLoss(**vars(operands), delta=self.delta)


class CustomLoss(UserClass, Loss):
    type: Literal["custom"] = "custom"

    def lower(self, operands: LossCall) -> LossCall:
        return CustomLossCall(**vars(operands), code=self)

    @property
    def follows_class_shares(self) -> bool:
        return False


AnyLoss = Annotated[
    CrossEntropy | SquaredError | Focal | SigmoidFocal | Ctc | BinaryCrossEntropy | Huber | CustomLoss,
    Field(discriminator="type"),
    NameAlone,
]
