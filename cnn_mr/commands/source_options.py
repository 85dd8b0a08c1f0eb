"""The keywords that say how a source is read. Every command that takes one has them, beside the runner's."""

from collections.abc import Sequence

from cnn_mr.commands.runner_options import DEFAULTS, RunnerChoice, RunnerOptions
from cnn_mr.datasets.readers.options import Reading


class SourceOptions(RunnerOptions, total=False):
    """A column is given by its name, or by its number from 1."""

    file_column: str | int | None
    label_column: str | int | Sequence[str | int] | None
    group_column: str | int | None
    label_pattern: str | None
    task: str | None
    encoding: str | None
    bits: int | None


def taken_apart(options: SourceOptions) -> tuple[RunnerChoice, Reading]:
    labels = options.get("label_column")
    files, groups = (
        None if own is None else str(own) for own in (options.get("file_column"), options.get("group_column"))
    )
    reading = Reading(
        files,
        tuple(map(str, [labels] if isinstance(labels, str | int) else labels or ())),
        groups,
        options.get("label_pattern"),
        options.get("task"),
        options.get("encoding"),
        options.get("bits"),
    )
    return RunnerChoice(**{name: value for name, value in options.items() if name in DEFAULTS}), reading  # type: ignore[arg-type]
