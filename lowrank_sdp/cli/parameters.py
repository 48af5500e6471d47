"""Options derived from a library function's parameters, with the same names and defaults."""

import argparse
import inspect
from collections.abc import Callable, Sequence
from typing import Any

#: A type or a list of choices, and the help text.
Parameter = tuple[Callable[[str], Any] | Sequence[str], str]


# argparse shows this function's name in its message: "invalid seed value".
def seed(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(text)
    return int(text)


#: Added automatically for any function that has a parameter of the same name.
_COMMON_PARAMETERS: dict[str, Parameter] = {
    "tol": (float, "the relative accuracy to reach"),
    "time_limit": (float, "seconds, after which the best result so far is returned"),
    "max_iter": (int, "the maximum number of iterations"),
    "random_state": (seed, "the seed of all random choices"),
    "n_jobs": (int, "the number of threads"),
}
_METAVARS: dict[Any, str] = {int: "N", float: "X", seed: "SEED"}


def add_parameters(
    parser: argparse.ArgumentParser, function: Callable[..., Any], **specific: Parameter
) -> None:
    """Add ``--n-components`` for ``n_components``, and so on. `get_parameters` collects them."""
    signature, group = inspect.signature(function).parameters, parser.add_argument_group("method")
    common_names = [
        name for name in _COMMON_PARAMETERS if name in signature and name not in specific
    ]
    selected = specific | {name: _COMMON_PARAMETERS[name] for name in common_names}
    for name, (type_or_choices, help_text) in selected.items():
        # A fixed seed makes the command reproducible.
        default = 0 if name == "random_state" else signature[name].default
        settings: dict[str, Any] = {"choices": type_or_choices}
        if type_or_choices is bool:
            settings = {"action": argparse.BooleanOptionalAction}
        elif callable(type_or_choices):
            settings = {"type": type_or_choices, "metavar": _METAVARS.get(type_or_choices)}
        help_text += "" if default is None else f" (default: {default})"
        group.add_argument(
            f"--{name.replace('_', '-')}", default=default, help=help_text, **settings
        )
    parser.set_defaults(parameter_names=list(selected))


def get_parameters(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in options.parameter_names}
