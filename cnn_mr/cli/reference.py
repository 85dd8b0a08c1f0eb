"""Prints the manual's reference of the commands, as Markdown."""

import inspect
from collections.abc import Iterator

import cnn_mr
from cnn_mr.cli.app import described, printing_flags
from cnn_mr.cli.views import VIEWS
from cnn_mr.commands import options_of
from cnn_mr.options import Argument, Flag, Keyword, flag_for

_OPENING = """# Commands

`make docs` writes this page from the code. Each command is also a function of `cnn_mr`, which returns what `--json`
prints. Options that a command must have may be given to the function by position.
"""


def _spelt(keyword: str, flag: Flag) -> str:
    if isinstance(flag, Keyword):
        return ""
    return flag.value if isinstance(flag, Argument) else f"{flag.short}, {flag_for(keyword)} {flag.value}".strip(", ")


def _row(flag: str, keyword: str, meaning: str) -> str:
    cells = [f"`{flag}`" if flag else "", f"`{keyword}`" if keyword else "", meaning]
    return f"| {' | '.join(cell.replace('|', ' or ') for cell in cells)} |"


def _section(name: str) -> Iterator[str]:
    model = options_of(function := getattr(cnn_mr, name))
    required = [keyword for keyword, field in model.model_fields.items() if field.is_required()]
    yield f"## {name}\n\n```text"
    if name in VIEWS:
        yield " ".join(["cnn-mr", name, *(_spelt(keyword, model.declared()[keyword]) for keyword in required)])
    yield f"cnn_mr.{name}({', '.join([*required, '**options'])})\n```\n\n{inspect.getdoc(function)}\n"
    yield "| Command line | Python | Meaning |\n|---|---|---|"
    for keyword, flag in model.declared().items():
        spelt = _spelt(keyword, flag) if name in VIEWS else ""
        yield _row(spelt, keyword, described(flag, model.model_fields[keyword]))
    if name in VIEWS:
        yield from (_row(f"--{form}", "", text) for form, text in printing_flags(name).items())


if __name__ == "__main__":
    print(_OPENING, *("\n".join(_section(name)) + "\n" for name in (*VIEWS, "load")), sep="\n", end="")
