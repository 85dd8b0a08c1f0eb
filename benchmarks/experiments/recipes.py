"""What the built-in recipes reach on real data, in 4 shards."""

import os
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.experiments.trials import Table, Trial, built_in, plates, prepared, run_all

# The default is where Debian's dataset-fashion-mnist puts it.
FASHION = Path(os.environ.get("CNN_MR_FASHION", "/usr/share/datasets/fashion-mnist"))


def run(data: Path, folder: Path, figure: Figure) -> Table:
    cifar, mnist = prepared(data / "cifar10", folder / "cifar"), prepared(data / "mnist", folder / "mnist")
    outcomes = run_all(
        {
            ("CIFAR-10", "resnet"): Trial(cifar, built_in("resnet")),
            ("CIFAR-10, 2 stages", "resnet"): Trial(cifar, built_in("resnet", pipeline={"stages": 2})),
            ("MNIST", "vgg-small"): Trial(mnist, built_in("vgg-small")),
            ("Fashion-MNIST", "vgg-small"): Trial(prepared(FASHION, folder / "fashion"), built_in("vgg-small")),
            ("Plates", "plates"): Trial(plates(data, folder), built_in("plates")),
        }
    )
    axes = figure.subplots()
    for key, outcome in outcomes.items():
        iterations, accuracies = outcome.curve()
        axes.semilogy(iterations, [100 - accuracy for accuracy in accuracies], label=", ".join(key))
    axes.set(xlabel="iteration", ylabel="validation error, %")
    axes.yaxis.set_major_formatter("{x:g}")
    figure.legend(fontsize=8, loc="outside right center")
    return [
        ["Data", "Recipe", "Iterations", "Test accuracy", "Macro recall"],
        *(
            [
                task,
                f"`{recipe}`",
                str(outcome.history[-1]["iteration"]),
                f"{outcome.accuracy:.2%}",
                f"{outcome.macro_recall:.2%}",
            ]
            for (task, recipe), outcome in outcomes.items()
        ),
    ]
