"""However the program ends, it shows no traceback."""

import os
import resource
import subprocess
import sys
from importlib import metadata

import pytest

from tests.samples import COMMAND, ROOT, cli

# Ctrl-C arrives as a module is imported. Like NumPy's compiled modules, that one then reports an error of its own.
INTERRUPTING = """
import signal, sys

class Interrupting:
    def find_spec(name, *_):
        if name == {module!r}:
            sys.meta_path.remove(Interrupting)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("initialization failed") from None

sys.meta_path.insert(0, Interrupting)
"""


def writing_to(stdout, *arguments, **options):
    done = subprocess.run([*map(str, arguments)], stdout=stdout, stderr=subprocess.PIPE, text=True, **options)
    return done.returncode, done.stderr


def test_the_version_is_the_packages():
    assert cli("--version").stdout == f"cnn-mr {metadata.version('cnn-mr')}\n"


@pytest.mark.parametrize("form", ["help", "table", "json", "script"])
def test_a_full_stdout_gets_a_short_error(finished_run, dataset, recipe, form):
    command = {
        "help": [*COMMAND, "--help"],
        "table": [*COMMAND, "inspect", finished_run],
        "json": [*COMMAND, "evaluate", finished_run, dataset, "--json"],
        "script": [sys.executable, ROOT / "jobs/train.py", dataset, "--recipe", recipe, "--iterations", 1, "-q"],
    }[form]
    with open("/dev/full", "w") as full:
        assert writing_to(full, *command) == (1, "error: cannot write the output: No space left on device.\n")


def test_a_table_that_is_cut_short_is_an_error_even_without_a_buffer(finished_run, dataset, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

    with (tmp_path / "labels.csv").open("w") as nearly_full:
        nearly_full.seek(10**6 - 100)
        options = {"preexec_fn": limit_file_size, "env": os.environ | {"PYTHONUNBUFFERED": "1"}}
        said = writing_to(nearly_full, *COMMAND, "predict", finished_run, dataset, "--csv", **options)
    assert said == (1, "error: cannot write the output: File too large.\n")


def test_a_reader_that_has_had_enough_gets_no_complaint(dataset):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        assert writing_to(pipe, *COMMAND, "inspect", dataset, "--json") == (1, "")


def test_a_terminal_that_lacks_a_character_gets_it_spelt_out(hostile_run):
    done = cli("inspect", hostile_run.parent / "data", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, r"\u4eac" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("module", "program"),
    [("numpy", COMMAND), ("click", COMMAND), ("matplotlib", COMMAND), ("mrjob", [sys.executable, "jobs/train.py"])],
)
def test_ctrl_c_during_imports_ends_the_program_quietly(finished_run, tmp_path, module, program):
    (tmp_path / "sitecustomize.py").write_text(INTERRUPTING.format(module=module))
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    arguments = "report", finished_run, "--out", tmp_path / "a.html"
    assert writing_to(None, *program, *arguments, cwd=ROOT, env=environment) == (130, "Interrupted.\n")
