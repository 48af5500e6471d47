"""Reading and writing tables, compared with pandas given the correct dialect."""

from functools import partial

import pandas as pd

import lowrank_sdp as sdp
from benchmarks.wide import Case

ROW_COUNTS = {"small": 100, "usual": 10_000, "large": 100_000}


def cases(size, rng, directory):
    n = ROW_COUNTS[size]
    numbers = pd.DataFrame(rng.standard_normal((n, 20))).add_prefix("x")
    edges = pd.DataFrame(rng.integers(1, n, (10 * n, 3)), columns=["i", "j", "weight"])
    for k, (name, table, dialect) in enumerate(
        [
            (f"{n:,} × 20, commas", numbers, {}),
            (f"{n:,} × 20, decimal commas", numbers.round(6), {"sep": ";", "decimal": ","}),
            (f"{10 * n:,} edges, blanks", edges, {"sep": " "}),
        ]
    ):
        table.to_csv(path := directory / f"table{k}.csv", index=False, **dialect)
        ours, peer = partial(sdp.read_table, path), partial(pd.read_csv, path, **dialect)
        yield Case("read_table", name, {"function": ours}, "pandas", peer)
    path = directory / "written.csv"
    ours, peer = partial(sdp.write_table, numbers, path), partial(numbers.to_csv, path, index=False)
    yield Case("write_table", f"{n:,} × 20", {"function": ours}, "pandas", peer)
