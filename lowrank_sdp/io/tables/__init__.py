"""The table reader and writer. docs/files.md has the rules.

``source`` loads a file, ``layout`` finds the separator and the header in its first lines,
``parser`` validates the records and passes them to pandas, and ``column`` converts on demand.
"""

from lowrank_sdp.io.tables.column import Column
from lowrank_sdp.io.tables.reader import Table, format_column_names, load_table, read_table
from lowrank_sdp.io.tables.source import is_npy, read_npy
from lowrank_sdp.io.tables.writer import write_columns, write_table

__all__ = [
    "Column",
    "Table",
    "format_column_names",
    "is_npy",
    "load_table",
    "read_npy",
    "read_table",
    "write_columns",
    "write_table",
]
