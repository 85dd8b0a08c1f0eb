"""What `train`'s result says of the validation split."""

from typing import Any

from cnn_mr.checkpoints.checkpoint import Answered, Metadata
from cnn_mr.tasks.confusion import macro_recall
from cnn_mr.tasks.intervals import interval

# A class of a lower recall is named.
GOOD_RECALL = 0.9


def validation_of(metadata: Metadata) -> dict[str, Any]:
    last = metadata.history[-1].fields() if metadata.history else {}
    answered = metadata.answered or Answered(accuracy=last.get("validation_accuracy"))
    classes = list(zip(metadata.inputs.classes, answered.found, answered.samples, strict=False))
    missed = sorted((row for row in classes if row[1] < GOOD_RECALL * row[2]), key=lambda row: row[1] / row[2])
    return {
        "validation_accuracy": answered.accuracy,
        "validation_samples": last.get("validation_samples"),
        "validation_figures": last.get("validation_figures"),
        "validation_interval": interval(answered.accuracy, last.get("validation_samples")),
        "validation_macro_recall": macro_recall(answered.found, answered.samples) if classes else None,
        "missed_classes": [{"class": name, "found": found, "samples": samples} for name, found, samples in missed],
        "unvalidated_classes": [name for name, _, samples in classes if not samples],
        "rebalanced": metadata.is_rebalanced,
    }
