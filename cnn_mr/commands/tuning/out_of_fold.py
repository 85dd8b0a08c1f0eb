"""The winner's answer for every picture, each from the fold that was not trained on it."""

import csv
import io
import json
from collections.abc import Sequence

from cnn_mr.checkpoints.study import OUT_OF_FOLD, VERDICTS
from cnn_mr.datasets.folds import SPLITS, Fold
from cnn_mr.models.predictions import as_cell
from cnn_mr.tasks.task import Verdict


def files_for(folds: Sequence[Fold], verdicts: Sequence[Sequence[Verdict]]) -> dict[str, bytes]:
    """In the order of the whole data set's samples."""
    by_row = {
        row: verdict
        for fold, own in zip(folds, verdicts, strict=True)
        for row, verdict in zip(fold.rows("validation").tolist(), own, strict=True)
    }
    whole, numbers, _ = folds[0]
    names = [(split, name) for split in SPLITS for name in whole.inputs_of(split)]
    writer, by_split = csv.writer(table := io.StringIO(), lineterminator="\n"), dict[str, list[Verdict]]()
    writer.writerow(["input", "fold", "true_label", "label", "probability"])
    for row, (split, name) in enumerate(names):
        by_split.setdefault(split, []).append(verdict := by_row[row])
        probability = "" if verdict.probability is None else f"{verdict.probability:.6f}"
        writer.writerow([as_cell(name), numbers[row] + 1, *map(as_cell, verdict[:2]), probability])
    stored = whole.manifest.fingerprint, by_split
    return {OUT_OF_FOLD: table.getvalue().encode(), VERDICTS: json.dumps(stored).encode()}
