"""Formatting of a subcommand's summary: named values, and tables as lists of records."""

import json
import math
from collections.abc import Mapping
from typing import Any

_MAX_DISPLAYED_ITEMS = 20  # JSON output is not truncated


def get_fitted_attributes(model: Any, *names: str) -> dict[str, Any]:
    """Map each name to the fitted attribute ``name_`` of ``model``."""
    return {name: getattr(model, f"{name}_") for name in names}


def make_records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def escape_to_one_line(text: str) -> str:
    """Collapse whitespace and escape control characters, such as terminal escape codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))


def print_summary(summary: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(_convert_to_builtin(summary, for_json=True)), flush=True)
        return
    lines, tables, width = [], [], max(map(len, summary))
    for name, value in _convert_to_builtin(summary, for_json=False).items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            tables += ["", *_format_table(value)]
        elif value not in (None, []):
            lines.append(f"{name:<{width}}  {_format_value(value)}")
    print(*lines, *tables, sep="\n", flush=True)


def _convert_to_builtin(value: Any, for_json: bool) -> Any:
    """Convert numpy values to built-in types. For JSON, infinity and NaN become None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {name: _convert_to_builtin(item, for_json) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_builtin(item, for_json) for item in value]
    return None if for_json and isinstance(value, float) and not math.isfinite(value) else value


def _format_value(value: Any, digits: int = 9) -> str:
    if isinstance(value, list):
        return ", ".join(
            [
                *(_format_value(item, 4) for item in value[:_MAX_DISPLAYED_ITEMS]),
                *_format_omitted_count(value),
            ]
        )
    return f"{value:.{digits}g}" if isinstance(value, float) else escape_to_one_line(str(value))


def _format_table(rows: list[dict[str, Any]]) -> list[str]:
    displayed_rows = rows[:_MAX_DISPLAYED_ITEMS]
    cells = [
        list(rows[0]),
        *([_format_value(v, 7) for v in row.values()] for row in displayed_rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        *("  ".join(map(str.rjust, row, widths)) for row in cells),
        *_format_omitted_count(rows),
    ]


def _format_omitted_count(items: list[Any]) -> list[str]:
    return (
        [f"and {len(items) - _MAX_DISPLAYED_ITEMS} more"]
        if len(items) > _MAX_DISPLAYED_ITEMS
        else []
    )
