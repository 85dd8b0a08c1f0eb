"""How the program ends after a signal, or when its output cannot be written. This must be quick to import."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cnn_mr.interrupts import STOP_SIGNALS

INTERRUPTED = 130


def _on_stop_signals(handler: Callable[..., object] | signal.Handlers) -> None:
    """A closed terminal or a `kill` must clear up as Ctrl-C does, or it would leave a cluster running."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, SIGHUP stays ignored.
            signal.signal(number, handler)


def _say(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"{message}\n".encode(errors="backslashreplace"))


@contextmanager
def importing() -> Iterator[None]:
    """Ctrl-C exits at once. There is nothing to clear up yet, and a library would turn it into an error of its own."""

    def leave(*_: object) -> None:
        _say("Interrupted.")
        os._exit(INTERRUPTED)

    _on_stop_signals(leave)
    gc.disable()  # What imports make lives to the end. Searching it for garbage is a tenth of a short command's time.
    yield
    gc.freeze()
    gc.enable()
    _on_stop_signals(signal.default_int_handler)


@contextmanager
def ending_without_traceback() -> Iterator[None]:
    """For the whole of a program. The commands report their own errors, so an `OSError` here comes from the output."""
    # It gets a buffer even under PYTHONUNBUFFERED, without which a write that is cut short would go unnoticed.
    place, encoding = (sys.stdout.fileno(), sys.stdout.encoding) if sys.stdout else (os.devnull, None)
    sys.stdout = open(place, "w", encoding=encoding, errors="backslashreplace", closefd=not sys.stdout)  # noqa: SIM115
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        _say("Interrupted.")
        sys.exit(INTERRUPTED)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` has had enough.
            _say(f"error: cannot write the output: {error.strerror or error}.")
        for stream in (1, 2):  # Or Python would try once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sys.exit(1)
    finally:
        _on_stop_signals(signal.SIG_DFL)
