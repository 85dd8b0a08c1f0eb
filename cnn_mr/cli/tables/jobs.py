"""What `train` and `doctor` print."""

import json

from cnn_mr.cli.tables import Parts, Result, accuracy_in_words, counted, metrics_in
from cnn_mr.mapreduce.footprint import in_words
from cnn_mr.tasks import task_class
from cnn_mr.text import first_few

_FOOTPRINT = [
    "An iteration would take about:",
    "memory: {mapper_memory} in a mapper, {reducer_memory} in a reducer and {driver_memory} in the driver",
    "disk: {temporary_files} of temporary files, and {checkpoint} for each checkpoint",
    "network, on a cluster: {network}, of which {updates} are updates and {driver_network} cross the driver's link",
]


def training(result: Result) -> Parts:
    figures, samples = result["validation_figures"] or {}, result["validation_samples"]
    for metric in metrics_in(figures):
        yield f"validation {metric.sentence.format_map(figures)} on {counted(samples, 'sample')}"
    if missed := result["missed_classes"]:
        yield "often missed: " + first_few(
            [f"{row['class']} ({row['found']:,} of {row['samples']:,} found)" for row in missed]
        )
    if result["unvalidated_classes"]:
        yield f"no validation picture, so not measured: {first_few(result['unvalidated_classes'])}"
    if (recall := result["validation_macro_recall"]) is not None:
        yield f"validation macro recall: {recall:.2%}"
    if (accuracy := result["validation_accuracy"]) is not None:
        task = task_class(result["kind"])
        yield f"validation accuracy{task.accuracy_of}: {accuracy_in_words(accuracy, samples, task.trial_noun)}"
    if result["rebalanced"] and samples:
        yield "These figures may be a little high, since the same samples helped to rebalance the answers."
    yield f"checkpoint: {result['checkpoint']}"
    if result["chosen_checkpoint"] != result["checkpoint"]:
        yield f"better beyond chance, and used by the other commands: {result['chosen_checkpoint']}"
    elif result["best_checkpoint"] not in (None, result["checkpoint"]):
        yield f"best by validation: {result['best_checkpoint']}"
    yield f"weights_sha256: {result['weights_sha256']}"


def rehearsal(result: Result) -> Parts:
    yield "This would create:" if result["would_create"] else "This would create nothing."
    for name, what in result["would_create"].items():
        yield f"{name}: {what if isinstance(what, str) else json.dumps(what, indent=2)}"
    if sizes := {name: in_words(size) for name, size in result.get("iteration_bytes", {}).items()}:
        yield from (line.format_map(sizes) for line in _FOOTPRINT)


def nodes(result: Result) -> Parts:
    for node in result["nodes"]:
        yield f"{node['host']}: Python {node['python']}, GPU: {node['gpu'] or 'none'}"
        yield from (f"  {name}: {hardware}" for name, hardware in node["backends"].items())
        yield from (f"  {name} is missing: {reason}" for name, reason in node["missing"].items())
    yield f"The {result['runner']} runner works, and would use the {result['backend']} back end."
