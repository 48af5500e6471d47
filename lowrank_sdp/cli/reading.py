"""The options of the table reader, and options that name columns."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

from lowrank_sdp.io.tables import Column, Table, load_table

_FORMAT_OPTIONS = ("sep", "decimal", "header", "footer", "encoding", "sheet", "keep_empty_rows")
_ID_NAMES = {"", "#", "id", "ids", "idx", "index", "no", "no.", "nr", "row", "key", "unnamed: 0"}
_ID_NAME = re.compile(r"(?i:.*[ _.-]id|id[ _.-].*)|.*[a-z](ID|Id)")


# argparse shows this function's name in its message: "invalid header value".
def header(text: str) -> int | str:
    return text if text in ("auto", "none") else int(text)


def add_format_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "format of FILE (needed only if a message asks for it)"
    ).add_argument
    add("--sep", help="the separator: a character, tab or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--header", type=header, default="auto", metavar="LINE", help="the header's line, or none")
    add("--footer", type=int, metavar="N", help="the number of trailing rows to skip")
    add("--encoding", help="a code page other than Unicode or Western European, such as cp1251")
    add("--sheet", metavar="NAME", help="the sheet of an .xlsx workbook that has several")
    add(
        "--keep-empty-rows",
        action=argparse.BooleanOptionalAction,
        help="read lines of only separators as missing values (default: skip them, with a warning)",
    )


def load_input_table(options: argparse.Namespace, **overrides: Any) -> Table:
    format_options = {name: getattr(options, name) for name in _FORMAT_OPTIONS}
    return load_table(options.file, **format_options, **overrides)


def load_secondary_table(path: str, options: argparse.Namespace) -> Table:
    """Load a second input file. It shares FILE's decimal mark and encoding, but not its layout."""
    try:
        return load_table(
            path,
            decimal=options.decimal,
            encoding=options.encoding,
            keep_empty_rows=False,
            min_columns=2,
        )
    except ValueError as error:
        if not re.search("--(sep|header|footer)", str(error)):
            raise
        cause = re.split(r"\. (Give|Correct|Delete) ", str(error))[0]
        raise ValueError(
            f"{cause}. Leave one header of words above the data, and no more."
        ) from None


def add_columns_option(parser: argparse.ArgumentParser, *flags: str, purpose: str) -> None:
    parser.add_argument(*flags, action="append", default=[], metavar="A,B", help=purpose)


def select_columns(table: Table, selectors: Sequence[str]) -> list[Column]:
    """Resolve ``selectors`` such as ``age,3,x1:x9``: names, positions from 1, and ranges."""
    selected = []
    for text in selectors:
        for item in [text] if table.has_column(text) else text.split(","):
            first, is_range, last = item.partition(":")
            if table.has_column(item) or not is_range:
                selected.append(table.find(item))
            else:
                first_position = table.find(first).position if first else 1
                last_position = table.find(last).position if last else table.columns[-1].position
                selected += [
                    column
                    for column in table.columns
                    if first_position <= column.position <= last_position
                ]
    if selectors and not selected:
        raise ValueError(f"No column of {table.origin.path} lies in {','.join(selectors)}.")
    return list(dict.fromkeys(selected))


def is_index(column: Column, table: Table) -> bool:
    """Whether the column's name marks it as a row index."""
    if not column.name:
        return table.has_header and column.position == 1
    return column.key in _ID_NAMES or column.key.startswith("unnamed: 0")


def is_id(column: Column, table: Table) -> bool:
    """Whether the column is a row index, or has a name such as user_id."""
    return is_index(column, table) or _ID_NAME.fullmatch(column.name) is not None
