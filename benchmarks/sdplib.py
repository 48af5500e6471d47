"""SDPLIB: every status and optimum, and the time beside CSDP and DSDP.

python -m benchmarks.sdplib [NAME-PATTERN] [--cap SECONDS] [--cvxpy]
"""

import argparse
import copy
import csv
import gzip
import re
import tempfile
from decimal import Decimal
from pathlib import Path

import lowrank_sdp as sdp
from benchmarks import peers
from benchmarks.harness import Table, geometric_mean, get_data_directory, timed

WORTH_TIMING = 0.3  # seconds that the faster peer must need


def is_near(value, published, share):
    """Within this share of a published value, or one unit of its last digit."""
    last_digit = 10.0 ** Decimal(published).as_tuple().exponent
    return abs(value - float(published)) <= max(share * abs(float(published)), last_digit)


def verdict(name, solution, published):
    if not published:
        return "no reference"
    if published.isalpha():
        return "right" if solution.status == published else "WRONG"
    may_be_rough = name.startswith(("hinf", "qap")) and solution.status == "inaccurate"
    is_near_enough = is_near(solution.objective, published, 1e-4 if may_be_rough else 1e-5)
    return "right" if is_near_enough and (may_be_rough or solution.status == "optimal") else "WRONG"


def solved(path):
    """Seconds from the problem in memory to the verified solution, and that solution."""
    read = sdp.read_sdpa(path)
    fresh = [sdp.Problem.from_form(copy.deepcopy(read.form), read.blocks, True) for _ in range(2)]
    return timed(lambda: sdp.solve(fresh.pop()), repeats=2, budget=1.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".*")
    parser.add_argument("--cap", type=float, default=60.0, help="seconds for each peer; 0 for none")
    parser.add_argument("--cvxpy", action="store_true", help="also run SCS and Clarabel")
    options = parser.parse_args()
    folder = get_data_directory() / "sdplib"
    with (folder / "optima.csv").open() as file:
        optima = {row["name"]: row["optimum"] for row in csv.DictReader(file)}
    extra = ["SCS", "CLARABEL"] if options.cvxpy else []
    peers.warm_up()
    columns = ["problem", "status", "objective", "verdict", "engine", "seconds", "CSDP", "DSDP"]
    table, ratios = Table(*columns, *extra, "ratio"), {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in filter(re.compile(options.pattern).fullmatch, optima):
            path = Path(scratch) / f"{name}.dat-s"
            path.write_bytes(gzip.decompress((folder / f"{name}.dat-s.gz").read_bytes()))
            seconds, solution = solved(path)
            runs = [peers.program("dsdp5", path, options.cap)]
            # Only the faster counts, so the second need not run much longer than the first.
            cap = min(options.cap, 1.1 * runs[0].seconds + 1)
            runs.insert(0, peers.program("csdp", path, cap))
            if (fastest := min(run.seconds for run in runs)) >= WORTH_TIMING:
                ratios[name] = fastest / seconds
            runs += [peers.through_cvxpy(s, sdp.read_sdpa(path), options.cap) for s in extra]
            found = [solution.status, f"{solution.objective:.8g}"]
            found += [verdict(name, solution, optima[name]), solution.method]
            table.row(name, *found, seconds, *runs, ratios.get(name, ""))
    if ratios:
        least, mean = min(ratios, key=ratios.get), geometric_mean(list(ratios.values()))
        print(
            f"\n{len(ratios)} timed: geometric mean {mean:.3g}, least {ratios[least]:.3g} ({least})"
        )


if __name__ == "__main__":
    main()
