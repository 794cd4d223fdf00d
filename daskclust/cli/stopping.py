"""How a command ends early: with one short message, after cleaning up, and with a telling exit status."""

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
from typing import Any

import typer

from daskclust.cli.parsing import storage_options
from daskclust.cli.wording import with_flags
from daskclust.io.credentials import printable, redacted

_CLEANUP_SECONDS = 5.0  # a repeated signal does not interrupt the clean-up for this long


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Report a command's warnings, errors and interruption on stderr, without tracebacks or credentials."""

    @wraps(command)
    def run(**values: Any) -> None:
        options: dict[str, Any] = {}

        def say(text: str) -> None:
            with suppress(OSError):  # the terminal may have hung up
                print(printable(redacted(text, options)), file=sys.stderr)

        with _interruptible() as signals, _quiet_libraries(say):
            try:
                options |= storage_options(values.get("storage_option"))
                command(**values)
            except typer.BadParameter:
                raise
            except (Exception, KeyboardInterrupt) as error:
                if signals or isinstance(
                    error, KeyboardInterrupt
                ):  # libraries turn it into their own errors
                    say("Interrupted.")
                    raise typer.Exit(128 + (signals[0] if signals else signal.SIGINT)) from None
                if os.environ.get("DASKCLUST_DEBUG"):
                    say(traceback.format_exc())
                say(f"Error: {_describe(error)}")
                raise typer.Exit(1) from None

    return run


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if isinstance(error, ValueError | TypeError | OSError | ImportError):
        return with_flags(error)
    if isinstance(error, MemoryError):
        return f"Out of memory. {with_flags(error) or 'Try fewer --threads.'}"
    if type(error).__name__ == "KilledWorker":  # by name, to leave distributed unimported
        return "Several workers died on the same chunk, most likely out of memory: give each worker more."
    return f"{type(error).__name__}: {error} (DASKCLUST_DEBUG=1 shows where.)"


@contextmanager
def _quiet_libraries(say: Callable[[str], None]) -> Iterator[None]:
    """Warnings become single lines, and logs, which may quote credentials, are off."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {with_flags(message)}")
        logging.disable()
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)


@contextmanager
def _interruptible() -> Iterator[list[int]]:
    """Have SIGTERM and SIGHUP unwind the stack as Ctrl-C does, and list the signals that arrive."""
    received: list[int] = []
    deaf_until = 0.0

    def interrupt(number: int, frame: object) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _CLEANUP_SECONDS
            received.append(number)
            raise KeyboardInterrupt

    def resend(unraisable: Any) -> None:
        # Python drops an exception raised in a finaliser or in one of the compiler's callbacks.
        nonlocal deaf_until
        if received and unraisable.exc_type is KeyboardInterrupt:
            deaf_until = 0.0
            threading.Timer(0.05, os.kill, [os.getpid(), received[0]]).start()
        else:
            previous_hook(unraisable)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if (
        hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    ):  # as under nohup
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    previous_hook, sys.unraisablehook = sys.unraisablehook, resend
    try:
        yield received
    finally:
        sys.unraisablehook = previous_hook
        for number, handler in previous.items():
            signal.signal(number, handler)
