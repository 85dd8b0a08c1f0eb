"""`make experiments`."""

import argparse
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.experiments import (
    batch_sizes,
    bfloat16,
    copies,
    defaults,
    fine_tuning,
    int8,
    losses,
    masks,
    methods,
    novelty,
    recipes,
    sequences,
    small_shards,
    tasks,
    traffic,
    trust,
)

EXPERIMENTS = {"losses": losses, "methods": methods, "batch-sizes": batch_sizes, "recipes": recipes}
EXPERIMENTS |= {"sequences": sequences, "traffic": traffic, "fine-tuning": fine_tuning, "tasks": tasks, "trust": trust}
EXPERIMENTS |= {"novelty": novelty, "defaults": defaults, "copies": copies, "small-shards": small_shards}
EXPERIMENTS |= {"masks": masks, "int8": int8, "bfloat16": bfloat16}
RESULTS = Path("build/experiments")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="holds mnist/, camvid/, cifar10/, flowers/, plate_chars/ and text/"
    )
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(EXPERIMENTS)}")
    options = parser.parse_args()
    if unknown := set(options.only) - set(EXPERIMENTS):
        parser.error(f"there is no experiment called {unknown.pop()}")
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in options.only or EXPERIMENTS:
        figure = Figure((10, 3.6), layout="constrained")
        with tempfile.TemporaryDirectory() as folder:
            header, *rows = EXPERIMENTS[name].run(options.data, Path(folder), figure)
        table = "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
        (RESULTS / f"{name}.md").write_text(table)
        figure.savefig(RESULTS / f"{name}.png", dpi=90)
        print(table, flush=True)


if __name__ == "__main__":
    main()
