"""Argument parsing and error reporting for the scripts in applications/."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from lowrank_sdp.cli.files import FigureFile, InputFile, validate_files
from lowrank_sdp.cli.reporting import CommandParser, run_with_error_reporting


def run_script(main: Callable[..., int | None]) -> None:
    """Call ``main`` with its parameters from the command line, and exit if it fails.

    Keyword-only parameters are options, of their default's type. ``output`` is a figure to save.
    A default of None, with no annotation, stands for a file to read. The help is the script's
    docstring.
    """

    def parse_and_call() -> int:
        parser = CommandParser(description=main.__globals__["__doc__"])
        for name, parameter in inspect.signature(main).parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY:
                parser.add_argument(
                    f"--{name.replace('_', '-')}", **_get_argument_settings(parameter)
                )
            else:
                parser.add_argument(name, nargs="?", **_get_argument_settings(parameter))
        options = parser.parse_args()
        validate_files(options)
        return main(**vars(options)) or 0

    if exit_code := run_with_error_reporting(parse_and_call):
        sys.exit(exit_code)


def _get_argument_settings(parameter: inspect.Parameter) -> dict[str, Any]:
    default = parameter.default
    if default is None:
        return {"type": InputFile if parameter.annotation is parameter.empty else str}
    settings = {"default": default, "help": "default: %(default)s"}
    if isinstance(default, tuple):
        return settings | {"type": type(default[0]), "nargs": "+"}
    return settings | {"type": FigureFile if parameter.name == "output" else type(default)}
