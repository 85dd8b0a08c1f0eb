"""The command line: arguments in, tables and progress out."""

from cnn_mr.cli.process import ending_without_traceback, importing


def main() -> None:
    with importing():
        # Deep in a chain of imports, CPython may map and unmap a piece of its stack for each call that NumPy's makes.
        import numpy  # noqa: F401

        from cnn_mr.cli.app import app, import_command

        import_command()
    with ending_without_traceback():
        app(prog_name="cnn-mr")
