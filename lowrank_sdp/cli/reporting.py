"""Reporting of input errors and warnings, as one line each on standard error."""

import argparse
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from lowrank_sdp.cli.summary import escape_to_one_line

BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 2, 130, 141  # the conventions of argparse and of shells
_REPORTED_ERRORS = (ValueError, OSError, ImportError, RuntimeError, MemoryError, OverflowError)


def run_with_error_reporting(function: Callable[[], int]) -> int:
    """Return the exit code from ``function``, or the one for the exception that it raises."""
    reported: set[str] = set()

    def show_warning(message: Warning | str, *_: object) -> None:
        if str(message) not in reported:
            reported.add(str(message))
            _print_message(f"warning: {message}")

    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = show_warning  # type: ignore[assignment]
            return function()
    except BrokenPipeError:
        return CLOSED_PIPE
    except _REPORTED_ERRORS as error:
        _print_message(_format_error(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        _print_message("interrupted")
        return INTERRUPTED


def _print_message(message: str) -> None:
    print(f"lowrank-sdp: {escape_to_one_line(message)}", file=sys.stderr)


def _format_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"there is not enough memory. {error}"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error) or type(error).__name__


class CommandParser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")
