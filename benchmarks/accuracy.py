"""MNIST's test accuracy after 10 iterations with the default recipe, against the number of shards."""

import argparse
import tempfile
from pathlib import Path

import cnn_mr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds mnist/")
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 8, 32])
    options = parser.parse_args()
    for shards in options.shards:
        with tempfile.TemporaryDirectory() as folder:
            dataset, scores = Path(folder, "data"), []
            cnn_mr.prepare(options.data / "mnist", dataset, shards=shards)
            for seed in range(3):
                cnn_mr.train(dataset, Path(folder, str(seed)), recipe="lenet5", seed=seed, runner="local")
                scores.append(cnn_mr.evaluate(Path(folder, str(seed)), dataset)["accuracy"])
        print(f"{shards} shards: {sum(scores) / 3:.2%} ({', '.join(f'{score:.2%}' for score in scores)})", flush=True)


if __name__ == "__main__":
    main()
