"""`make bench-pipeline`."""

import argparse
from pathlib import Path

from benchmarks.networks import CASES, NORMALISED_CASES
from benchmarks.pipeline.speed import Figures, Subject
from benchmarks.timing import on_cores, spread


def show(task: str, ways: dict[str, Figures]) -> None:
    for name, (speed_ups, busy) in ways.items():
        print(f"  {task:9}{name:31}{spread(speed_ups, '.2f')} × one core, {busy:.0%} busy", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds mnist/ and cifar10/")
    data = parser.parse_args().data
    for case in (*NORMALISED_CASES, CASES[0]):
        print(case.name)
        subject = Subject(case, data)
        with on_cores(2):
            show("training", subject.training())
            show("forward", subject.forward())
        bounds = [subject.forward_bound() for _ in range(5)]
        print(f"  The slower stage's bound on forward passes: {spread(bounds, '.2f')}")
        for stages in (2, 4, 8):
            if simulated := [speed_up for _ in range(5) if (speed_up := subject.simulated(stages))]:
                print(f"  Simulated training in {stages} stages: {spread(simulated, '.2f')}", flush=True)


if __name__ == "__main__":
    main()
