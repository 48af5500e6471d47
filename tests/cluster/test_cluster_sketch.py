"""Sketches of Dask collections equal those of the same rows in one array."""

import numpy as np
import pandas as pd
import pytest

from lowrank_sdp.apps.sketch import InnerProductSketch
from lowrank_sdp.datasets.sketch import make_unit_vectors

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

UNFILTERED = make_unit_vectors(900, 40, skew=1, random_state=0)
IS_KEPT = (np.arange(900) < 250) | (np.arange(900) > 610)
X = UNFILTERED[IS_KEPT]

COLLECTIONS = {
    "uneven": lambda: da.from_array(X, ((1, 0, 300, 238), 40)),
    "columns": lambda: da.from_array(X, (200, 7)),
    "unknown lengths": lambda: da.from_array(UNFILTERED, (150, 25))[da.from_array(IS_KEPT, 150)],
    "table": lambda: (
        dd.from_pandas(pd.DataFrame(UNFILTERED).assign(kept=IS_KEPT), 6).query("kept").iloc[:, :40]
    ),
}


@pytest.mark.parametrize("setting", [{"bits": 13}, {"eps": 0.1}])
@pytest.mark.parametrize("collection", COLLECTIONS)
def test_codes_are_independent_of_chunking(collection, setting, tmp_path):
    local = InnerProductSketch(**setting, random_state=0).fit(X)
    model = InnerProductSketch(**setting, random_state=0)
    lazy, codes = model.fit_transform(COLLECTIONS[collection]()), local.transform(X)
    assert isinstance(lazy, da.Array)
    model.save(tmp_path / "saved.npz", lazy)
    assert [path.name for path in tmp_path.iterdir()] == ["saved.npz"]
    assert np.array_equal(InnerProductSketch.load(tmp_path / "saved.npz")[1], codes)
    for metric in ("inner_product", "squared_distance"):
        actual, expected = (local.query_top_k(X[:4], c, k=6, metric=metric) for c in (lazy, codes))
        assert np.array_equal(actual[0], expected[0])
        assert np.allclose(actual[1], expected[1], atol=1e-6)
    assert np.array_equal(local.top_k(codes[:4], lazy)[0], local.top_k(codes[:4], codes)[0])
    assert np.array_equal(local.norms(lazy), local.norms(codes))
    model.fit(2 * X)  # refitting must not affect an existing task graph
    assert np.array_equal(lazy.compute(), codes)


def test_transform_is_lazy_and_rejects_invalid_input():
    model, with_nan = InnerProductSketch().fit(X), np.vstack([X, np.full(40, np.nan)])
    lazy = model.transform(da.from_array(with_nan, 100))
    for call, message in [
        (lazy.compute, "NaN"),
        (lambda: InnerProductSketch(eps=0.1).fit(da.from_array(with_nan, 100)), "NaN"),
        (lambda: model.transform(da.ones((9, 39))), "39 features"),
        (lambda: InnerProductSketch().fit(da.ones((0, 4))), "no rows"),
        (lambda: InnerProductSketch().fit(da.ones(4)), "two dimensions"),
        (lambda: model.query_top_k(X[0], da.from_array(X)), "query_ methods"),
        (lambda: model.query_top_k(X[0], lazy[:200], k=201), "from 1 to 200"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_worker_loss_does_not_change_codes(cluster):
    data = da.from_array(X, 60)
    model = InnerProductSketch(13, random_state=0).fit(data)
    codes = model.transform(cluster.losing_a_worker(data)).compute()
    assert np.array_equal(codes, InnerProductSketch(13, random_state=0).fit_transform(X))


def test_data_may_exceed_worker_memory(cluster, tmp_path):
    block_length, d = 4096, 512
    block_count = 3 * cluster.memory_limit // (8 * block_length * d) + 1

    def make_block(block_id):
        """Cheap to make, and different in every row."""
        values = np.tile(np.cos(np.arange(d) * (1.0 + block_id[0])), (block_length, 1))
        values[:, 0] = np.arange(block_length) / block_length
        return values

    data = da.map_blocks(
        make_block, chunks=((block_length,) * block_count, (d,)), meta=np.empty((0, 0))
    )
    assert data.nbytes > 3 * cluster.memory_limit
    model = InnerProductSketch(eps=0.2, random_state=0).fit(data)
    model.save(tmp_path / "saved.npz", model.transform(data))
    codes = InnerProductSketch.load(tmp_path / "saved.npz")[1].reshape(
        block_count, block_length, -1
    )
    for index in (0, 37, block_count - 1):
        assert np.array_equal(codes[index], model.transform(make_block([index])))
