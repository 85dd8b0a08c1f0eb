"""What `evaluate`, `predict` and `demo` print."""

from rich.cells import cell_len

from cnn_mr.cli.tables import Parts, Result, counted, figure, metrics_in, table
from cnn_mr.commands.evaluate import WHOLE
from cnn_mr.tasks.confusion import Confusion

MATRIX_WIDTH = 80
MISTAKES = 15


def evaluation(result: Result) -> Parts:
    yield from (metric.sentence.format_map(result) for metric in metrics_in(result))
    if "confusion" in result:
        yield from _classes(result)
    yield _accuracy(result)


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
    figures = "accuracy: {accuracy:.2%} on {samples:,} samples (loss {loss:.4f})".format_map(result)
    return figures if result["split"] == WHOLE else f"{result['split']} {figures}"


def demo(result: Result) -> Parts:
    yield _accuracy(result)
    yield f"Open {result['report']} in a browser to look inside."


def prediction(result: Result) -> str:
    ranked = (f"{answer['label']} {answer['probability']:.1%}" for answer in result.get("top", [result]))
    return f"{result['input']}: {', '.join(ranked)}"


def parts(result: Result) -> Parts:
    yield f"{result['out']} has {counted(result['predictions'], 'prediction')}, in {counted(result['parts'], 'part')}."
    if result["skipped"]:
        yield f"Skipped {counted(result['skipped'], 'broken file')}. The _skipped-*.json there name them."
