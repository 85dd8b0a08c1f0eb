"""What a network is trained to do. A new task is registered here, under the `kind` that its data sets store."""

from cnn_mr.datasets.labels import MASKS, TAGS, TEXTS, VALUES
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.errors import Error
from cnn_mr.tasks.classification import Classification
from cnn_mr.tasks.ctc import Transcription
from cnn_mr.tasks.language import LanguageModelling
from cnn_mr.tasks.multi_label import MultiLabel
from cnn_mr.tasks.regression import Regression
from cnn_mr.tasks.segmentation import Segmentation
from cnn_mr.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "classes": Classification,
    TEXTS: Transcription,
    "language": LanguageModelling,
    TAGS: MultiLabel,
    VALUES: Regression,
    MASKS: Segmentation,
}


def task_class(kind: str) -> type[Task]:
    if kind not in TASKS:
        raise Error(f"this cnn-mr knows no data of the kind `{kind}`.\nUpgrade cnn-mr to open it.")
    return TASKS[kind]


def task_for(inputs: Inputs) -> Task:
    return task_class(inputs.kind)(inputs)
