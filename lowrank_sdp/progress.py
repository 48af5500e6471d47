"""Time limits, and the one way to report progress."""

import math
import sys
import time
from typing import Any, Self

from lowrank_sdp.parameters import require_between

#: Work that ends sooner than this many seconds shows no display.
QUIET_SECONDS = 2.0
_LEAST_GRACE, _GRACE_SHARE = 0.2, 0.03  # seconds, and a share of the time limit


class Deadline:
    """The moment ``time_limit`` seconds from now, or never."""

    def __init__(self, time_limit: float | None = None) -> None:
        if time_limit is not None:
            require_between("time_limit", time_limit, 0, math.inf)
        self._end = math.inf if time_limit is None else time.monotonic() + time_limit
        self._grace = _LEAST_GRACE + _GRACE_SHARE * (time_limit or 0.0)

    def with_grace(self) -> "Deadline":
        """This one, or a moment from now if that is later: for the last check of a result."""
        return Deadline(max(self.remaining, self._grace))

    @property
    def remaining(self) -> float:
        return max(self._end - time.monotonic(), 0.0)

    @property
    def expired(self) -> bool:
        return time.monotonic() >= self._end


class Progress:
    """A line on standard error that follows long work.

    ``verbose=None`` shows it at a terminal once the work has lasted a moment, ``True`` always
    and ``False`` never.
    """

    def __init__(
        self, label: str, total: int | None = None, unit: str = "it", verbose: bool | None = None
    ) -> None:
        self.step_count = 0
        self._bar: Any = None
        if verbose or (verbose is None and sys.stderr is not None and sys.stderr.isatty()):
            from tqdm import tqdm

            delay = 0.0 if verbose else QUIET_SECONDS
            self._bar = tqdm(desc=label, total=total, unit=unit, delay=delay, leave=bool(verbose))

    def advance(self, steps: int = 1, **figures: float | str) -> None:
        self.step_count += steps
        if self._bar is not None:
            self._bar.set_postfix(figures, refresh=False)
            self._bar.update(steps)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
