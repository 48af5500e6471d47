"""Argument parsing and dispatch to the subcommands.

A subcommand's module defines ``add_arguments(parser)``, and ``run(options)``, which writes the
output files and returns a summary. Its docstring is its help. Only the selected one is imported.
"""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

from lowrank_sdp.cli.files import validate_files
from lowrank_sdp.cli.reporting import CommandParser, run_with_error_reporting
from lowrank_sdp.cli.summary import print_summary


class Subcommand(NamedTuple):
    module: str
    description: str
    aliases: Sequence[str] = ()


SUBCOMMANDS = {
    "solve": Subcommand("solve", "solve a semidefinite program in an SDPA file"),
    "fair-pca": Subcommand("fair_pca", "one projection that serves every group", ["fair_pca"]),
    "maxcut": Subcommand("maxcut", "cut a graph, and bound every cut", ["max-cut", "max_cut"]),
    "localize": Subcommand("localize", "positions from noisy distances", ["localization"]),
    "mvu": Subcommand("mvu", "flatten a manifold by maximum variance unfolding", ["unfold"]),
    "align": Subcommand("align", "one signal from noisy, shifted copies", ["alignment"]),
    "line-spectrum": Subcommand(
        "line_spectrum",
        "the sinusoids in a series",
        ["line_spectrum", "atomic-norm", "atomic_norm"],
    ),
    "complete": Subcommand("complete", "fill the gaps of a low-rank matrix", ["impute"]),
    "microscopy": Subcommand("microscopy", "find single molecules in a movie"),
    "sketch": Subcommand("sketch", "compress vectors, keeping their inner products"),
    "query": Subcommand("query", "find the nearest vectors in a saved sketch"),
}

EXIT_CODES = {"infeasible": 3, "unbounded": 4, "inaccurate": 5, "time_limit": 6}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run ``lowrank-sdp`` with these arguments, and return its exit code."""
    return run_with_error_reporting(
        lambda: _run_subcommand(list(sys.argv[1:] if arguments is None else arguments))
    )


def console() -> NoReturn:
    """Entry point of the console script: `main`, with process-wide settings."""
    # Garbage collection during imports and at exit would take a quarter of a second.
    gc.set_threshold(200_000)
    # Arrow's default allocator does not release freed memory for numpy to reuse.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        raise SystemExit(main())
    finally:
        gc.freeze()
        try:
            print(end="", flush=True)
        except OSError:  # otherwise Python reports the broken pipe again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run_subcommand(arguments: list[str]) -> int:
    options = _parse_arguments(arguments)
    validate_files(options)
    summary = options.run(options)
    print_summary(summary, options.json)
    return EXIT_CODES.get(summary.get("status"), 0)


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from importlib.metadata import version

        print(version("lowrank-sdp"))
        parser.exit()


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    for name, subcommand in SUBCOMMANDS.items():
        if arguments and arguments[0] in (name, *subcommand.aliases):
            return _build_subcommand_parser(name).parse_args(arguments[1:])
    listing = [f"  {name:<15}{subcommand.description}" for name, subcommand in SUBCOMMANDS.items()]
    parser = CommandParser(
        prog="lowrank-sdp",
        usage="%(prog)s SUBCOMMAND FILE [-o OUTPUT] [--figure FIGURE] [--json] ...",
        description="\n".join(
            ["Low-rank semidefinite programming, with certificates.\n\nsubcommands:", *listing]
        ),
        epilog="lowrank-sdp SUBCOMMAND --help describes its file and its options.",
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="print the version and exit"
    )
    parser.parse_known_args(arguments)
    suffix = f", not {arguments[0]!r}" if arguments else ""
    parser.error(f"begin with one of {', '.join(SUBCOMMANDS)}{suffix}")


def _build_subcommand_parser(name: str) -> CommandParser:
    module = import_module(f"{__package__}.{SUBCOMMANDS[name].module}")
    parser = CommandParser(
        prog=f"lowrank-sdp {name}", description=module.__doc__, allow_abbrev=False
    )
    module.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    positional_names = [action.metavar for action in parser._actions if not action.option_strings]
    parser.usage = f"%(prog)s {' '.join(map(str, positional_names))} [options]"
    parser.set_defaults(run=module.run)
    return parser
