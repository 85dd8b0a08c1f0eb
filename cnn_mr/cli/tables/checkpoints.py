"""What `inspect`, `diff`, `report` and `export` print."""

import json

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.cli.tables import Parts, Result, figure, inputs, levels, metrics_in, shape, table
from cnn_mr.datasets.labels import MASKS
from cnn_mr.tasks.intervals import in_words
from cnn_mr.tasks.thresholds import USUAL
from cnn_mr.text import first_few

HISTORY_ROWS = 20
SETTING_LENGTH = 70
# Timings differ by nearly this much from run to run.
LEAST_SPEED_UP = 1.05


def inspection(result: Result) -> Parts:
    state = f"stopped by {result['stopped']}" if result["stopped"] else "not the end of its run"
    if result["fingerprint"]:  # Another program's model belongs to no run.
        yield f"iteration {result['iteration']} ({state}), {result['recipe']['method']}, {result['backend']} back end"
    yield f"{result['parameters']:,} weights for {inputs(result)}"
    yield from levels(result)
    if origin := result["origin"]:
        yield f"pretrained as {origin['name']}" + (f", revision {origin['revision']}" if origin["revision"] else "")
        if expected := origin["expectation"]:
            yield f"preprocessing: {expected['convention']} ({expected['order'].upper()}), since {expected['reason']}"
    if choices := result["choices"]:
        yield "chosen for its data:" + "".join(f"\n  {Choice(**choice).in_words()}" for choice in choices)
    if result["temperature"] not in (None, 1):
        yield f"calibrated with a temperature of {result['temperature']}"
    if raised := sorted((-shift, name) for name, shift in result["shifts"].items() if shift):
        yield f"logits raised for rare classes: {first_few([f'{name} {-shift:+g}' for shift, name in raised])}"
    if moved := [f"{tag} {threshold:g}" for tag, threshold in result["thresholds"].items() if threshold != USUAL]:
        yield f"thresholds other than {USUAL}: {first_few(moved)}"
    yield f"weights_sha256: {result['weights_sha256']}"
    yield table(
        ["layer", "output", "weights", "mean", "std", "min", "max", "change"], map(_layer_row, result["layers"])
    )
    history = result["history"]
    step = -(-len(history) // HISTORY_ROWS) or 1
    titles, cells = _MEAN_IOU if result["kind"] == MASKS else _ACCURACY
    yield table(
        ["iteration", "loss", "validation loss", *titles, "seconds"],
        (_history_row(record, cells(record)) for record in history[(len(history) - 1) % step :: step]),
    )
    if result["best_iteration"] is not None:
        yield f"best by validation: iteration {result['best_iteration']}"
    yield from (f"warning: {warning}" for warning in result["warnings"])


def _layer_row(layer: Result) -> list[str]:
    row = [layer["name"], shape(layer["output_shape"])]
    if weight := layer["weights"].get("weight"):
        row += [shape(weight["shape"]), *(f"{weight[name]:.3g}" for name in ("mean", "std", "min", "max"))]
        row.append("frozen" if layer["frozen"] else figure(layer["change"], ".1%"))
    return row


def _accuracy_cells(record: Result) -> list[str]:
    accuracy, samples = record["validation_accuracy"], record["validation_samples"]
    return [figure(accuracy, ".2%"), in_words(accuracy, samples) or "-", figure(samples, ",")]


def _mean_iou_cells(record: Result) -> list[str]:
    return [figure(record["validation_mean_iou"], ".4f")]


_ACCURACY = ["validation accuracy", "95% interval", "of"], _accuracy_cells
_MEAN_IOU = ["validation mean IoU"], _mean_iou_cells


def _history_row(record: Result, score: list[str]) -> list[str]:
    return [
        str(record["iteration"] or "warm start"),
        f"{record['loss']:.4f}",
        figure(record["validation_loss"], ".4f"),
        *score,
        f"{record['seconds']:.2f}",
    ]


def differences(result: Result) -> Parts:
    yield "iteration {} against iteration {}".format(*result["iterations"])
    headers = ["layer", "status", "weights", "change", "largest", "cosine"]
    yield table(headers, map(_difference_row, result["layers"]), words=2)
    for name, values in result["settings"].items():
        texts = (json.dumps(value, ensure_ascii=False) for value in values)
        yield f"{name}: " + " → ".join(text[:SETTING_LENGTH] + "…" * (len(text) > SETTING_LENGTH) for text in texts)
    yield "The weights are identical." if result["identical"] else "The weights differ."


def _difference_row(layer: Result) -> list[str]:
    return [
        layer["name"],
        layer["status"],
        " → ".join(dict.fromkeys(shape(sides) for sides in layer["shapes"] if sides)),
        figure(layer["change"], ".2%"),
        figure(layer["max_difference"], ".3g"),
        figure(layer["cosine"], ".4f"),
    ]


def written(result: Result) -> Parts:
    yield f"Wrote {result['out']} from iteration {result['iteration']}."


def reported(result: Result) -> Parts:
    yield from written(result)
    if result["suspects"]:
        yield "The report lists labels that are probably wrong, and so does --json."


def compression(result: Result) -> Parts:
    yield _verdict(result)
    layers = result["layers"]
    rows = ([layer["name"], str(layer["rank"]), *(f"{count:,}" for count in layer["weights"])] for layer in layers)
    yield table(["layer", "rank", "weights before", "after"], rows)
    figures = {
        "parameters": ("weights", ","),
        "rebuilt_microseconds": ("µs a sample, rebuilt layers", ",.2f"),
        "microseconds": ("µs a sample, whole network", ",.2f"),
        "accuracy": (f"{result['split']} accuracy".removeprefix("all "), ".2%"),
        **{metric.key: (metric.title, metric.style) for metric in metrics_in(result["before"])},
    }
    stages = [stage for stage in ("before", "after", "fine_tuned") if result[stage]]
    yield table(
        ["", *(stage.replace("_", "-") for stage in stages)],
        ([title, *(figure(result[stage][key], style) for stage in stages)] for key, (title, style) in figures.items()),
    )
    if result["before"]["accuracy"] is not None:
        intervals = ("{:.1%} to {:.1%}".format(*result[stage]["accuracy_interval"]) for stage in stages)
        yield f"The accuracies are of {result['before']['samples']:,} samples. 95% intervals: {', '.join(intervals)}."
    yield f"checkpoint: {result['checkpoint']}"


def _verdict(result: Result) -> str:
    """Of the whole network. The rebuilt layers may be a small part of it."""
    before, after, factor = result["before"], result["fine_tuned"] or result["after"], result["network_speed_up"]
    speed = f"{factor:.1f}× as fast" if factor >= LEAST_SPEED_UP else f"no faster ({factor:.2f}×)"
    split = result["split"]
    score, style = ("loss", "#.4g") if before["accuracy"] is None else ("accuracy", ".2%")
    return (
        f"The whole network is {speed} on the {result['backend']} back end, with "
        f"{after['parameters'] / before['parameters']:.0%} of its weights. "
        f"Its {f'{split} {score}'.removeprefix('all ')} went from {before[score]:{style}} to {after[score]:{style}}."
    )
