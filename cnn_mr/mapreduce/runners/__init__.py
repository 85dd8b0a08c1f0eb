"""Where tasks run. mrjob has had no release since 2020, and the workarounds for its runners live in this package."""

import pkgutil

from cnn_mr.interrupts import uninterrupted
from cnn_mr.mapreduce.runners.runner import PendingClaim, Runner, Settings

# Imported on demand: mrjob's cluster runners bring in boto3 and PySpark, which take longer than a small job.
RUNNERS = {
    "inline": "InlineRunner",
    "local": "LocalRunner",
    "hadoop": "HadoopRunner",
    "emr": "EmrRunner",
    "spark": "SparkRunner",
}


def make_runner(name: str, settings: Settings) -> Runner:
    with uninterrupted():
        kind: type[Runner] = pkgutil.resolve_name(f"{__name__}.{name}:{RUNNERS[name]}")
    return kind(settings)


__all__ = ["PendingClaim", "Runner", "Settings", "make_runner"]
