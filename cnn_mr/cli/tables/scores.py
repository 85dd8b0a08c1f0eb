"""What `evaluate`, `predict`, `explain` and `demo` print."""

import numpy as np
from rich.cells import cell_len
from rich.table import Table

from cnn_mr.cli.tables import Parts, Result, accuracy_in_words, counted, figure, metrics_in, table
from cnn_mr.tasks import task_class
from cnn_mr.tasks.confusion import Confusion
from cnn_mr.tasks.coverage import landmarks

MATRIX_WIDTH = 80
MISTAKES = 15


def with_confusion(result: Result) -> Result:
    """With a matrix in place of a sparse result's cells."""
    if "confusion" not in result:
        return result
    return result | {"confusion": Confusion(len(result["classes"]), *np.array(result["confusion"]).T)}


def evaluation(result: Result) -> Parts:
    if "mean_iou" in result:
        yield from _masks(result)
        return
    if "confusion" in result:
        yield from _classes(result)
    elif "per_class" in result:
        columns = dict.fromkeys(["precision", "recall", "f1", "average_precision"], ".2%")
        yield _each("tag", result["per_class"], {"samples": ",", **columns})
    elif len(result.get("per_target", ())) > 1:
        yield _each("target", result["per_target"], {"mae": ".4g", "rmse": ".4g", "r2": ".4f"})
    yield from (metric.sentence.format_map(result) for metric in metrics_in(result))
    yield _accuracy(result)


def _masks(result: Result) -> Parts:
    def between(bounds: list[float] | None, style: str) -> str:
        return " to ".join(format(bound, style) for bound in bounds or ()) or "-"

    total, rows = sum(row["pixels"] for row in result["per_class"].values()), []
    for name, row in result["per_class"].items():
        figures = ((figure(row[key], ".3f"), between(row[f"{key}_interval"], ".3f")) for key in ("iou", "dice"))
        rows.append([name, f"{row['pixels'] / total:.1%}", *(cell for pair in figures for cell in pair)])
    yield table(["class", "pixels", "IoU", "95% interval", "Dice", "95% interval"], rows)
    split = "" if result["split"] == "all" else f"{result['split']} "
    for metric in metrics_in(result):
        bounds = result[f"{metric.key}_interval"]
        doubt = f", 95% interval {between(bounds, metric.style)}" if bounds else ""
        yield f"{split}{metric.sentence.format_map(result)} on {counted(result['samples'], 'picture')}{doubt}"


def _each(noun: str, figures: Result, styles: dict[str, str]) -> Table:
    rows = ([name, *(figure(row[key], style) for key, style in styles.items())] for name, row in figures.items())
    return table([noun, *(key.replace("_", " ") for key in styles)], rows)


def _classes(result: Result) -> Parts:
    rows = [*result["per_class"].items(), ("(macro average)", result["macro"] | {"samples": result["samples"]})]
    yield table(
        ["class", "samples", "precision", "recall"],
        (
            [name, f"{scores['samples']:,}", figure(scores["precision"], ".2%"), figure(scores["recall"], ".2%")]
            for name, scores in rows
        ),
    )
    yield from _confusion(result["classes"], result["confusion"])
    yield "Accuracy against coverage, if it answers only from some probability up:"
    styles = {"threshold": ".2%", "coverage": ".1%", "accuracy": ".2%"}
    points = ([format(point[key], style) for key, style in styles.items()] for point in landmarks(result["coverage"]))
    yield table(["probability", "coverage", "accuracy"], points, words=0)


def _confusion(classes: list[str], confusion: Confusion) -> Parts:
    digits = len(str(confusion.largest()))
    # Long names head their columns as numbers.
    numbered = max(map(cell_len, classes)) > digits + 1
    heads = [f"#{number + 1}" for number in range(len(classes))] if numbered else classes
    names = [f"{head} {name}" for head, name in zip(heads, classes, strict=True)] if numbered else classes
    if max(map(cell_len, names)) + sum(2 + max(digits, cell_len(head)) for head in heads) <= MATRIX_WIDTH:
        yield "Confusion matrix (rows are true classes):"
        cells = zip(names, confusion.rows(), strict=True)
        yield table(["", *heads], ([name, *map(str, row)] for name, row in cells))
    elif mistakes := confusion.commonest_mistakes(MISTAKES):
        yield "Commonest confusions (--json has the whole matrix):"
        rows = ([classes[true], classes[predicted], f"{count:,}"] for true, predicted, count in mistakes)
        yield table(["true", "taken for", "samples"], rows, words=2)


def _accuracy(result: Result) -> str:
    task, accuracy, loss = task_class(result["kind"]), result["accuracy"], f"{result['loss']:.4f}"
    samples = result[f"{task.trial_noun}s"]
    if accuracy is None:
        figures = f"loss: {loss} on {counted(samples, 'sample')}"
    else:
        figures = (
            f"accuracy{task.accuracy_of}: {accuracy_in_words(accuracy, samples, task.trial_noun, f' (loss {loss})')}"
        )
    return figures if result["split"] == "all" else f"{result['split']} {figures}"


def demo(result: Result) -> Parts:
    yield _accuracy(result)
    yield f"Open {result['report']} in a browser to look inside."


def prediction(result: Result) -> str:
    if "areas" in result:
        return f"{result['input']}: {_areas(result)}"
    if "values" in result:
        said, true = (_values(result.get(key, {})) for key in ("values", "true_values"))
    elif "labels" in result:
        said = ", ".join(f"{tag} {result['probabilities'][tag]:.1%}" for tag in result["labels"]) or "no tag"
        tags = [*result.get("true_labels", ()), *(f"{tag}?" for tag in result.get("unknown_labels", ()))]
        true = (", ".join(tags) or "no tag") if "true_labels" in result else ""
    else:
        said = ", ".join(f"{answer['label']} {answer['probability']:.1%}" for answer in result.get("top", [result]))
        true = result.get("true_label", "")
    if "novelty" in result:
        said += f", novelty {result['novelty']:.2f}"
    embedding = " ".join(f"{value:.4g}" for value in result.get("embedding", ()))
    return f"{result['input']}: {said}" + f" (true: {true})" * bool(true) + f" [{embedding}]" * bool(embedding)


def _areas(result: Result) -> str:
    """The largest first."""
    pixels = result["height"] * result["width"]
    areas = [*result["areas"].items(), ("no data", pixels - sum(result["areas"].values()))]
    return ", ".join(f"{name} {area / pixels:.1%}" for name, area in sorted(areas, key=lambda pair: -pair[1]) if area)


def _values(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.6g}" for name, value in values.items())


def explanations(results: list[Result]) -> Parts:
    yield from (
        f"{prediction(result)} → {', '.join(heat['out'] for heat in result['heat_maps'])}" for result in results
    )


def predicted(result: Result) -> Parts:
    if "masks" in result:
        yield f"{result['out']} has {counted(result['masks'], 'mask')}, with classes.txt and areas.csv."
        if result["skipped"]:
            yield f"Skipped {counted(result['skipped'], 'broken file')}. The _skipped.json there names them."
        return
    if "parts" not in result:
        yield f"Wrote {counted(result['predictions'], 'prediction')} to {result['out']}."
        return
    yield f"{result['out']} has {counted(result['predictions'], 'prediction')}, in {counted(result['parts'], 'part')}."
    if result["skipped"]:
        yield f"Skipped {counted(result['skipped'], 'broken file')}. The _skipped-*.json there name them."
