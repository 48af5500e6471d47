import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from lowrank_sdp import chunked

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

X = np.arange(60.0).reshape(20, 3)
KEPT = (X[:, 0] < 15) | (X[:, 0] > 33)


def array():
    return da.from_array(X, (5, 2))


def table():
    return dd.from_pandas(pd.DataFrame(X, columns=list("abc")), 4)


FORMS = {
    "column chunks": lambda: array()[KEPT],
    "unknown lengths": lambda: array()[da.from_array(KEPT, 5)],
    "table": lambda: table().query("a < 15 or a > 33"),
}


def row_sums(block):
    assert len(block)
    return np.asarray(block).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("form", FORMS)
def test_blocks_hold_whole_rows_in_order(form):
    data = FORMS[form]()
    blocks = chunked.compute(chunked.row_blocks(data))
    assert np.array_equal(np.vstack(blocks), X[KEPT])
    assert chunked.block_lengths(data) == [len(block) for block in blocks]
    assert chunked.stand_in(data).shape == (1, 3)
    sums = chunked.map_rows(row_sums, data, 1, float)
    assert isinstance(sums, da.Array)
    assert np.array_equal(sums.compute(), row_sums(X[KEPT]))


def test_recognising_collections_loads_no_dask():
    assert all(map(chunked.is_chunked, [array(), table(), table()["a"]]))
    assert not any(map(chunked.is_chunked, [X, pd.DataFrame(X), None, chunked.lazy(X)]))
    code = (
        "import sys, lowrank_sdp.chunked as c; sys.exit(c.is_chunked([]) or 'dask' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_tree_sum_keeps_the_order():
    assert chunked.compute(chunked.tree_sum([chunked.lazy(c) for c in "abcdefg"])) == "abcdefg"


def test_tasks_run_in_other_processes(cluster):
    assert chunked.compute(chunked.lazy(os.getpid)()) != os.getpid()
