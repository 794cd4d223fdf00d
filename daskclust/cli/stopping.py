"""How a command ends early: after cleaning up, with one short message and a telling exit status."""

import logging
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from types import FrameType
from typing import Any, Self

import typer

from daskclust.cli.flags.values import storage_options
from daskclust.cli.wording import with_flags
from daskclust.io.credentials import printable, redacted

# For this long after a signal, another does not interrupt the clean-up.
_CLEANUP_SECONDS = 5.0

# A signal that Python has dropped is sent again after this long.
_RESEND_SECONDS = 0.05

# By the shell's convention, a program that a signal ends exits with this plus the signal's number.
_SIGNAL_STATUS = 128


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Report a command's warnings, errors and interruption, with no traceback or credential."""

    @wraps(command)
    def run(**values: Any) -> None:
        storage: dict[str, Any] = {}

        def say(text: str) -> None:
            # The terminal may have hung up.
            with suppress(OSError):
                print(printable(redacted(text, storage)), file=sys.stderr)

        with _Interruptions() as interruptions, _quiet_libraries(say):
            try:
                storage.update(storage_options(values.get("storage_option")))
                command(**values)
            except typer.BadParameter:
                raise
            except (Exception, KeyboardInterrupt) as error:
                status = _report(error, interruptions.first_signal, say)
                raise typer.Exit(status) from None

    return run


def _report(error: BaseException, signal_number: int | None, say: Callable[[str], None]) -> int:
    """Say why the command has stopped, and return its exit status."""
    # Libraries turn an interruption into errors of their own, so a signal counts before the error.
    if signal_number or isinstance(error, KeyboardInterrupt):
        say("Interrupted.")
        return _SIGNAL_STATUS + (signal_number or signal.SIGINT)
    if os.environ.get("DASKCLUST_DEBUG"):
        say(traceback.format_exc())
    say(f"Error: {_describe(error)}")
    return 1


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if isinstance(error, ValueError | TypeError | OSError | ImportError):
        return with_flags(error)
    if isinstance(error, MemoryError):
        return f"Out of memory. {with_flags(error) or 'Try fewer --threads.'}"
    # To ask for the class itself would import distributed.
    if type(error).__name__ == "KilledWorker":
        return (
            "Several workers died on the same chunk, most likely out of memory: "
            "give each worker more."
        )
    return f"{type(error).__name__}: {error} (DASKCLUST_DEBUG=1 shows where.)"


@contextmanager
def _quiet_libraries(say: Callable[[str], None]) -> Iterator[None]:
    """Show warnings as single lines, and turn off logs, which may quote credentials."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {with_flags(message)}")
        logging.disable()
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)


class _Interruptions:
    """Within this context, SIGTERM and SIGHUP unwind the stack as Ctrl-C does."""

    def __init__(self) -> None:
        self.first_signal: int | None = None
        self._ignore_until = 0.0

    def __enter__(self) -> Self:
        self._earlier_handlers = {
            number: signal.signal(number, self._interrupt) for number in _stopping_signals()
        }
        self._earlier_hook = sys.unraisablehook
        sys.unraisablehook = self._resend
        return self

    def __exit__(self, *_: object) -> None:
        sys.unraisablehook = self._earlier_hook
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() < self._ignore_until:
            return
        self._ignore_until = time.monotonic() + _CLEANUP_SECONDS
        if self.first_signal is None:
            self.first_signal = number
        raise KeyboardInterrupt

    def _resend(self, dropped: "sys.UnraisableHookArgs") -> None:
        """Send the signal again if Python has dropped its exception.

        That happens when it is raised in a finaliser, or in one of the compiler's callbacks.
        """
        if self.first_signal and dropped.exc_type is KeyboardInterrupt:
            self._ignore_until = 0.0
            threading.Timer(_RESEND_SECONDS, os.kill, [os.getpid(), self.first_signal]).start()
        else:
            self._earlier_hook(dropped)


def _stopping_signals() -> list[signal.Signals]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Windows has no SIGHUP, and under nohup it must stay ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    return numbers
