"""Each image has one or several quantities. The network learns them standardised, and users see their own units."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.labels import Numbers, StoredLabels, Targets
from cnn_mr.datasets.manifest import Inputs, Manifest
from cnn_mr.datasets.source import Labels, Rows
from cnn_mr.errors import Error
from cnn_mr.graph.losses import Huber
from cnn_mr.tasks.task import MOST_FOCI, Answer, Counts, Focus, HeldOut, Metric, Readout, Scores, Task, Verdict


class Regression(Task):
    subject, label_noun = "quantities of images", "target"
    default_loss = Huber()
    # An angle, a position or a size would change.
    augments_by_default = False
    # Features may say all about a quantity or nearly nothing, and then a slight penalty does worse than the mean.
    head_penalties = (0.1, 0.01, 1.0, 10.0)
    headline = ("mae", "rmse", "r2")
    metrics = (
        Metric("mae", "mean absolute error", ".4g", "mean absolute error: {mae:.4g}"),
        Metric("rmse", "root mean squared error", ".4g", "root mean squared error: {rmse:.4g}"),
        Metric("r2", "R²", ".4f", "R²: {r2:.4f}", is_error=False),
    )

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        # A mean of errors in several units would be that of the largest.
        self.compared_by = "mae" if self.outputs == 1 else "r2"

    @classmethod
    def strata(cls, targets: Targets, origin: str) -> Labels:
        if len(targets.distinct) < 2:
            raise Error(f"{origin} has the same value for every image, so there is nothing to learn.")
        return super().strata(targets, origin)

    @classmethod
    def stored(cls, targets: Targets, training: Rows) -> StoredLabels:
        names = targets.at(training[0]).names
        values = np.empty((len(targets.distinct), len(names)))
        for row, label in zip(values, targets.distinct, strict=True):
            given = _by_name(label, names)
            if given.keys() != set(names):
                raise Error(f"one source has the targets {', '.join(names)}, and the other {', '.join(given)}.")
            row[:] = [given[name] for name in names]
        values = values[targets.numbers]
        return StoredLabels(values, names, tuple(map(_units, values[training].T.tolist())))

    def numbers_for(self, manifest: Manifest, split: str, checkpoint: object, dataset: object) -> Labels:
        """The data set's column for each of the network's targets. A single one needs no matching name."""
        given = manifest.inputs.classes
        if len(given) == self.outputs == 1:
            return np.zeros(1, np.int32)
        if missing := [name for name in self.inputs.classes if name not in given]:
            raise Error(f"{dataset} lacks the target `{missing[0]}` of {checkpoint}.")
        return np.array(list(map(given.index, self.inputs.classes)), np.int32)

    def renumbered(self, labels: Labels, numbers: Labels) -> Labels:
        return labels[:, numbers]

    def targets(self, labels: Labels, steps: int) -> Labels:
        mean, deviation = np.array(self.inputs.units).T
        return np.ascontiguousarray((labels - mean) / deviation, np.float32)

    def in_units(self, outputs: Scores) -> NDArray[np.float64]:
        mean, deviation = np.array(self.inputs.units).T
        return np.asarray(outputs * deviation + mean)

    def count(self, blocks: Iterable[tuple[Labels, Scores]], readout: Readout) -> Counts:
        """For each standardised target: the samples, and the sums of |error|, error², the target and its square."""
        sums = np.zeros((5, self.outputs))
        for targets, scores in blocks:
            errors = scores - (true := targets.astype(np.float64))
            sums += np.array([np.ones_like(true), np.abs(errors), errors**2, true, true**2]).sum(axis=1)
        return {"sums": sums}

    def figures(self, counts: Sequence[Counts]) -> dict[str, Any]:
        """Of several targets, each figure is the mean of theirs."""
        sums = sum((shard["sums"] for shard in counts), np.zeros((5, self.outputs))).T.tolist()
        each = []
        for (count, absolute, squared, total, squares), (_, unit) in zip(sums, self.inputs.units, strict=True):
            spread = squares - total**2 / count
            r2 = 1 - squared / spread if spread > 1e-12 * squares else 0.0
            each.append({"mae": unit * absolute / count, "rmse": unit * math.sqrt(squared / count), "r2": r2})
        means = {key: fmean(target[key] for target in each) for key in each[0]}
        return {**means, "per_target": dict(zip(self.inputs.classes, each, strict=True))}

    def skill(self, held_out: HeldOut, readout: Readout) -> tuple[float, str]:
        """That of the worst target. One that does not vary says nothing."""
        each = self.figures([self.count([held_out], readout)])["per_target"]
        varying = [name for name, spread in zip(each, np.ptp(held_out.targets, axis=0), strict=True) if spread]
        worst = min(varying or each, key=lambda name: each[name]["r2"])
        return each[worst]["r2"], f"R² {each[worst]['r2']:.2f}" + f" for `{worst}`" * (len(each) > 1)

    def answers(self, scores: Scores, readout: Readout) -> list[Answer]:
        return [{"values": dict(zip(self.inputs.classes, row, strict=True))} for row in self.in_units(scores).tolist()]

    def gist(self, answer: Answer) -> Any:
        values = list(answer["values"].values())
        return values if len(values) > 1 else values[0]

    def truth(self, label: Numbers) -> Answer:
        given = _by_name(label, self.inputs.classes)
        return {"true_values": {name: given[name] for name in self.inputs.classes if name in given}}

    def columns(self, top: int, labelled: bool) -> dict[str, type]:
        prefixes = ["value", "true"] if labelled else ["value"]
        return {f"{prefix}_{name}": np.float64 for prefix in prefixes for name in self.inputs.classes}

    def cells(self, answer: Answer) -> dict[str, Any]:
        parts = ("value", answer["values"]), ("true", answer.get("true_values", {}))
        return answer | {f"{prefix}_{name}": value for prefix, values in parts for name, value in values.items()}

    def verdicts(self, targets: Labels, scores: Scores, readout: Readout) -> list[Verdict]:
        """By the largest error, in standard deviations."""
        true, predicted = (map(self._spelt, self.in_units(rows).tolist()) for rows in (targets, scores))
        rows = zip(true, predicted, np.abs(scores - targets).max(axis=1).tolist(), strict=True)
        return [Verdict(label, given, None, error) for label, given, error in rows]

    def foci(self, scores: Scores, readout: Readout) -> list[Focus]:
        return list(map(self.focus_on, range(min(MOST_FOCI, self.outputs))))

    def _spelt(self, values: Sequence[float]) -> str:
        """To a thousandth of each one's standard deviation, or finer."""
        places = (3 - math.floor(math.log10(deviation)) for _, deviation in self.inputs.units)
        return ", ".join(f"{round(value, digits) + 0:.12g}" for value, digits in zip(values, places, strict=True))


def _by_name(label: Numbers, names: Sequence[str]) -> dict[str, float]:
    """A single target needs no matching name."""
    return {names[0]: label.values[0]} if len(names) == len(label.values) == 1 else label.by_name()


def _units(values: Sequence[float]) -> tuple[float, float]:
    """Exact sums do not depend on the samples' order."""
    mean = math.fsum(values) / len(values)
    deviation = math.sqrt(math.fsum((value - mean) * (value - mean) for value in values) / len(values))
    return mean, deviation if deviation > 1e-12 * abs(mean) else 1.0
