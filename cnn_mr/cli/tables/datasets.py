"""What `prepare` and `inspect` say of a data set."""

from cnn_mr.cli.tables import Parts, Result, counted, inputs, levels, table
from cnn_mr.datasets.findings import copies_in_words
from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.tasks import task_class

LISTED_CONFLICTS, LISTED_COPIES = 10, 4


def _has_characters(result: Result) -> bool:
    return task_class(result["kind"]).label_noun == "character"


def _labels(result: Result) -> str:
    noun = task_class(result["kind"]).label_noun
    return counted(len(result["classes"]), noun, "classes" if noun == "class" else "")


def dataset(result: Result) -> Parts:
    splits, shards = result["splits"], result["shards"]
    held = f"{_labels(result)} of photographs, in their own sizes" if result["photographs"] else inputs(result)
    yield f"{held}, in {counted(shards, 'shard')}"
    yield from levels(result)
    if _has_characters(result):
        totals = (
            [name, f"{split['samples']:,}", f"{sum(split['class_counts'].values()):,}"]
            for name, split in splits.items()
        )
        yield table(["split", "samples", "characters"], totals)
        return
    if targets := result.get("targets"):
        figures = ([name, f"{unit['mean']:.6g}", f"{unit['deviation']:.6g}"] for name, unit in targets.items())
        yield table(["target", "mean in training", "deviation"], figures)
        yield table(["split", "samples"], ([name, f"{split['samples']:,}"] for name, split in splits.items()))
        return
    if result["kind"] == MASKS:
        yield table(["class", *splits], _areas(result))
        return
    rows = [[name, *(f"{split['class_counts'][name]:,}" for split in splits.values())] for name in result["classes"]]
    yield table(
        [task_class(result["kind"]).label_noun, *splits],
        [*rows, ["(all)", *(f"{split['samples']:,}" for split in splits.values())]],
    )


def _areas(result: Result) -> list[list[str]]:
    """Each class's share of the pixels that have one. A fold does not know its pictures."""
    splits = result["splits"].values()
    totals = [max(1, sum(split["class_counts"].values())) for split in splits]
    rows = [
        [name, *(_share(split["class_counts"][name] / total) for split, total in zip(splits, totals, strict=True))]
        for name in result["classes"]
    ]
    counts = (("(pictures)", "pictures"), ("(tiles)", "samples"))
    return rows + [
        [title, *(f"{split[key]:,}" for split in splits)] for title, key in counts if key in result["splits"]["train"]
    ]


def _share(share: float) -> str:
    return "<0.01%" if 0 < share < 0.0001 else f"{share:.2%}"


def prepared(result: Result) -> Parts:
    yield from dataset(result)
    if not _has_characters(result):
        yield from _balance(result, result["found"])
    elif untrained := [name for name, count in result["splits"]["train"]["class_counts"].items() if not count]:
        yield f"Characters that are not in the training split: {' '.join(map(repr, untrained))}."
    if "found" in result:
        yield from _copies(result["found"])
    if "test" not in result["splits"]:
        yield "There is no test split. --holdout 0.2 would make one."


def _balance(result: Result, found: Result) -> Parts:
    having = "in" if result["kind"] == DEFAULT_KIND else "with"
    yield f"Found {counted(found['images'], 'image')} {having} {_labels(result)}."
    if "targets" in result:
        return
    splits = result["splits"].values()
    sizes = {name: sum(split["class_counts"][name] for split in splits) for name in result["classes"]}
    sizes = {name: size for name, size in sizes.items() if size}  # A tag may be absent wherever it is known.
    large, small = max(sizes, key=sizes.__getitem__), min(sizes, key=sizes.__getitem__)
    unit = " pixels" * (result["kind"] == MASKS)
    extremes = f"{found['imbalance']:,.1f} to 1 ({sizes[large]:,}{unit} of {large}, {sizes[small]:,} of {small})"
    yield f"Imbalance: {extremes if large != small else 'none'}."
    if untrained := [name for name, count in result["splits"]["train"]["class_counts"].items() if not count]:
        yield f"Classes with no training samples: {', '.join(untrained)}."
    for names in found["similar_classes"]:
        yield f"Separate classes with nearly the same name: {', '.join(names)}."


def _copies(found: Result) -> Parts:
    yield f"Duplicates: {counted(found['copies'], 'exact copy', 'exact copies')} of other images."
    yield f"Conflicts: {counted(found['conflicts'], 'set')} of copies with different labels."
    for copies in found["conflicting"][:LISTED_CONFLICTS]:
        one_each = list({copy["label"]: copy["input"] for copy in reversed(copies)}.items())[::-1]
        yield "  " + " = ".join(f"{name} ({label})" for label, name in one_each[:LISTED_COPIES])
    if found["conflicts"] > LISTED_CONFLICTS:
        yield "  … (--json lists more)"
    yield from copies_in_words(found)
    shared = [f"{counted(pair['images'], pair['split'] + ' image')} also in {pair['with']}" for pair in found["shared"]]
    if found["shared_groups"]:
        shared.append(counted(found["shared_groups"], "group"))
    yield f"Shared between splits: {'; '.join(shared) or 'none'}."
    if found["skipped"]:
        yield f"Skipped {counted(len(found['skipped']), 'broken file')}:"
        yield from (f"  {file['input']} {file['cause']}" for file in found["skipped"])
