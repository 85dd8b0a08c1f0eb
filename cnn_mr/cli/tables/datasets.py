"""What `prepare` and `inspect` say of a data set."""

from cnn_mr.cli.tables import Parts, Result, counted, inputs, table
from cnn_mr.tasks import task_class

LISTED_CONFLICTS, LISTED_COPIES = 10, 4


def _has_characters(result: Result) -> bool:
    return task_class(result["kind"]).label_noun == "character"


def dataset(result: Result) -> Parts:
    splits, shards = result["splits"], result["shards"]
    held = (
        f"{len(result['classes']):,} classes of photographs, in their own sizes"
        if result["photographs"]
        else inputs(result)
    )
    yield f"{held}, in {counted(shards, 'shard')}"
    if _has_characters(result):
        totals = (
            [name, f"{split['samples']:,}", f"{sum(split['class_counts'].values()):,}"]
            for name, split in splits.items()
        )
        yield table(["split", "samples", "characters"], totals)
        return
    rows = [[name, *(f"{split['class_counts'][name]:,}" for split in splits.values())] for name in result["classes"]]
    yield table(["class", *splits], [*rows, ["(all)", *(f"{split['samples']:,}" for split in splits.values())]])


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
    yield f"Found {counted(found['images'], 'image')} in {len(result['classes']):,} classes."
    splits = result["splits"].values()
    sizes = {name: sum(split["class_counts"][name] for split in splits) for name in result["classes"]}
    large, small = max(sizes, key=sizes.__getitem__), min(sizes, key=sizes.__getitem__)
    extremes = f"{found['imbalance']:,.1f} to 1 ({sizes[large]:,} of {large}, {sizes[small]:,} of {small})"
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
    shared = [f"{counted(pair['images'], pair['split'] + ' image')} also in {pair['with']}" for pair in found["shared"]]
    yield f"Shared between splits: {'; '.join(shared) or 'none'}."
    if found["skipped"]:
        yield f"Skipped {counted(len(found['skipped']), 'broken file')}:"
        yield from (f"  {file['input']} {file['cause']}" for file in found["skipped"])
