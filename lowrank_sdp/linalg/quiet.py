"""Silencing a library's warnings without touching those of other threads."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def ignored_warnings() -> Iterator[None]:
    """Drop the warnings that this thread raises in the block.

    ``warnings.catch_warnings`` swaps the filters of the whole process: it silences every thread,
    and for good if two such blocks overlap.
    """
    threads = {threading.get_ident()}

    class InThisThread(type):
        def __subclasscheck__(cls, category: type) -> bool:
            return threading.get_ident() in threads

    category: Any = InThisThread("AnyWarning", (Warning,), {})
    warnings.simplefilter("ignore", category)
    filters: Any = warnings.filters
    try:
        yield
    finally:
        threads.clear()  # another thread's catch_warnings may have copied the filter
        with suppress(ValueError):
            filters.remove(("ignore", None, category, None, 0))
