"""Input and output paths. An option's ``type`` marks it as one, so every path is validated."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lowrank_sdp.io.atomic import atomic_path, writable_target

_FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


class InputFile(str):
    pass


class OutputFile(str):
    def validate(self) -> None:
        if self == "-":
            raise ValueError("Output goes to a file, not to -. Give its name.")
        writable_target(self)


class TableFile(OutputFile):
    def validate(self) -> None:
        from lowrank_sdp.io.tables.writer import get_separator

        super().validate()
        get_separator(self)


class ArchiveFile(OutputFile):
    def validate(self) -> None:
        super().validate()
        if Path(self).suffix.lower() not in (".npz", ""):
            raise ValueError(
                f"Cannot write {self}: the output is a NumPy archive. Use the extension .npz."
            )


class FigureFile(OutputFile):
    def validate(self) -> None:
        super().validate()
        if Path(self).suffix.lower() not in _FIGURE_SUFFIXES:
            raise ValueError(f"Cannot draw {self}: end its name in {', '.join(_FIGURE_SUFFIXES)}.")


def add_file_arguments(
    parser: argparse.ArgumentParser, file: str, output: str, figure: str
) -> None:
    """Add FILE, ``--output`` and ``--figure``, with the given help texts."""
    parser.add_argument("file", type=InputFile, metavar="FILE", help=file)
    parser.add_argument("-o", "--output", type=TableFile, metavar="TABLE", help=f"save {output}")
    parser.add_argument("--figure", type=FigureFile, help=f"draw {figure} (.png, .pdf or .svg)")


def validate_files(options: argparse.Namespace) -> None:
    """Validate all paths before the computation, so that its result can be written."""
    values = vars(options).values()
    roles: dict[object, str] = {}
    for path in (path for path in values if isinstance(path, InputFile)):
        os.stat(path)
        roles[_get_file_identity(path)] = "an input, and will not be overwritten"
    for output in (path for path in values if isinstance(path, OutputFile)):
        if role := roles.get(_get_file_identity(output)):
            raise ValueError(f"{output} is {role}.")
        output.validate()
        roles[_get_file_identity(output)] = "named for two outputs"


def _get_file_identity(path: str) -> object:
    """A key that is equal for all paths to one file. Writes also resolve paths with `realpath`."""
    target = os.path.realpath(path)
    if not os.path.exists(target):
        return target.casefold()  # some file systems are case-insensitive
    file_stat = os.stat(target)
    return file_stat.st_dev, file_stat.st_ino


@contextmanager
def open_figure(
    path: str, panel_count: int = 1, size: tuple[float, float] = (6.5, 4.8)
) -> Iterator[Any]:
    """Yield the axes of a new figure, then save it to ``path``. No window is opened."""
    from matplotlib.figure import Figure

    figure = Figure(size, layout="constrained")
    yield figure.subplots(1, panel_count)
    save_figure(figure, path)


def save_figure(figure: Any, path: str, dpi: int = 120) -> None:
    """Save ``figure`` to ``path`` atomically."""
    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=dpi)
