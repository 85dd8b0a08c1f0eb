"""The commands, whose flags come from their options."""

import inspect
import re
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import click
from pydantic.fields import FieldInfo

import cnn_mr
from cnn_mr.cli.views import PRINTING, VIEWS
from cnn_mr.commands import options_of
from cnn_mr.errors import Error
from cnn_mr.options import Argument, Flag, Keyword, Options, WrongType, flag_for


class _Commands(click.Group):
    """Each is made only when it is asked for. Until then `commands` has only the names, for click to suggest."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(VIEWS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return _command(name) if name in VIEWS else None


@click.group(
    cls=_Commands,
    commands=list(map(click.Command, VIEWS)),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="cnn-mr", message="cnn-mr %(version)s")
def app() -> None:
    """Train convolutional networks as MapReduce jobs."""


def import_command() -> None:
    """The one that the command line names, ahead of its use."""
    for name in VIEWS.keys() & sys.argv[1:2]:
        getattr(cnn_mr, name)


def _command(name: str) -> click.Command:
    model = options_of(function := getattr(cnn_mr, name))
    flags = {keyword: flag for keyword, flag in model.declared().items() if not isinstance(flag, Keyword)}
    parameters = [_parameter(keyword, flag, model) for keyword, flag in flags.items()]
    parameters += [click.Option([f"--{form}"], is_flag=True, help=text) for form, text in printing_flags(name).items()]
    summary = (inspect.getdoc(function) or "").partition("\n")[0]
    arguments = [f"{flag.value}: {flag.help}" for flag in flags.values() if isinstance(flag, Argument)]
    runs_jobs = "mrjob_args" in model.model_fields
    return click.Command(
        name,
        callback=partial(_run, name, model),
        params=parameters,
        help="\n\n".join([summary, *dict.fromkeys(arguments)]),
        short_help=summary,
        epilog="mrjob's other options may follow these." if runs_jobs else None,
        context_settings={"allow_extra_args": runs_jobs, "ignore_unknown_options": runs_jobs},
    )


def printing_flags(name: str) -> dict[str, str]:
    return {form: text for form, text in PRINTING.items() if form == "json" or name == "predict"}


def described(flag: Flag, field: FieldInfo) -> str:
    """Its help, with what the declaration says besides."""
    parts = [flag.help, f"Sets `{flag.sets}`." if flag.sets else ""]
    parts += [f"At most {limit.le:,}." for limit in field.metadata if hasattr(limit, "le")]
    if isinstance(default := field.default, str | int | float) and default is not False and default != "":
        parts.append(f"Default: {default}.")
    return " ".join(filter(None, parts))


def _parameter(keyword: str, flag: Flag, model: type[Options]) -> click.Parameter:
    """Values stay text, which the options convert."""
    field = model.model_fields[keyword]
    if isinstance(flag, Argument):
        return click.Argument([keyword], metavar=flag.value, required=True, nargs=-1 if "..." in flag.value else 1)
    return click.Option(
        [keyword, flag_for(keyword), *filter(None, [flag.short])],
        metavar=flag.value or None,
        help=described(flag, field),
        required=field.is_required(),
        is_flag=None if flag.value else True,  # False would make the value optional.
        multiple=field.default == (),
    )


def _run(name: str, model: type[Options], **given: Any) -> None:
    forms = [form for form in PRINTING if given.pop(form, False)]
    if len(forms) > 1:
        raise click.UsageError("choose one of --csv and --json.")
    keywords = {keyword: value for keyword, value in given.items() if value is not None}
    if "mrjob_args" in model.model_fields:
        keywords["mrjob_args"] = others = click.get_current_context().args
        # Such an argument takes every word that is left, so mrjob's options are among them.
        for keyword in (
            keyword
            for keyword, flag in model.declared().items()
            if flag.value.endswith("...") and isinstance(flag, Argument)
        ):
            words = keywords[keyword]
            first = next((number for number, word in enumerate(words) if re.match(r"--|-[a-zA-Z]$", word)), len(words))
            keywords[keyword], others[:] = words[:first], words[first:]

    def call(**added: Any) -> Any:
        _refuse_abbreviations(keywords.get("mrjob_args", ()))
        try:
            return getattr(cnn_mr, name)(**keywords, **added)
        except WrongType as error:
            raise click.UsageError(re.sub(r"^`(\w+)`", lambda found: flag_for(found[1]), str(error))) from error

    VIEWS[name](call, keywords, forms[0] if forms else None)


def _refuse_abbreviations(words: Sequence[str]) -> None:
    """mrjob completes what it is given, so --out, on a command that has none, would pass for its --output-dir."""
    for flag in (word.partition("=")[0] for word in words if word.startswith("--")):
        ours = (flag_for(keyword) for name in VIEWS for keyword in options_of(getattr(cnn_mr, name)).model_fields)
        if flag not in ("--label", "--file") and any(name.startswith(flag) for name in ours):  # Those are mrjob's own.
            raise Error(f"unrecognized option: {flag}.\nThis command's are in --help, and cannot be abbreviated.")
