"""`make bench`'s plots."""

import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.scaling import METHODS, SHARDS, SIZES, WAYS, Costs


def speed(results: dict[str, Any], path: Path) -> None:
    figure = Figure((11, 5.5), layout="constrained")
    for (above, below), (name, rates) in zip(
        figure.subplots(2, 3, height_ratios=[1, 3]).T, results["throughput"].items(), strict=True
    ):
        sides = {"PyTorch": rates["pytorch"][rates["best"]], "cnn-mr": rates["cnn-mr"]}
        middles = [statistics.median(rates) for rates in sides.values()]
        ranges = [[abs(end(rates) - statistics.median(rates)) for rates in sides.values()] for end in (min, max)]
        above.barh(list(sides), middles, xerr=ranges, color=["0.6", "C0"])
        above.set(title=name, xlabel="samples/s on one core")
        above.locator_params(axis="x", nbins=4)
        rows = [row for row in reversed(results["kernels"][name]) if row["flops"] > 2e6]
        shares = [100 * row["flops"] / row["microseconds"] / 1e3 / results["sgemm"] for row in rows]
        below.barh([row["kernel"] for row in rows], shares)
        below.axvline(100, color="0.3", linewidth=1)
        below.set(xlabel="% of sgemm's rate")
        below.tick_params(axis="y", labelsize=7)
    figure.savefig(path, dpi=90)


def scaling(results: dict[str, Any], path: Path) -> None:
    figure = Figure((11, 3.5), layout="constrained")
    for axes, method in zip(figure.subplots(1, 2), METHODS, strict=True):
        costs = Costs(**results["sizes"]["costs"][method])
        for number, way in enumerate(("serial", "1 worker", "2 workers")):
            seconds = [
                point["seconds"]
                for point in results["sizes"]["points"]
                if (point["method"], point["way"]) == (method, way)
            ]
            axes.plot(SIZES, seconds, f"oC{number}", label=way)
            if way in WAYS:
                axes.plot(SIZES, [costs.seconds(size, SHARDS, WAYS[way]["workers"]) for size in SIZES], f"-C{number}")
        axes.set(
            title=f"{method}: measured (dots) and modelled (lines)",
            xlabel="samples",
            ylabel="seconds an iteration",
            ylim=0,
        )
        axes.legend()
    figure.savefig(path, dpi=90)
