"""FairPCA on Dask data gives what it gives in memory."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.decomposition import PCA

from lowrank_sdp.apps.fair_pca import FairPCA, group_report
from lowrank_sdp.datasets.fair_pca import make_groups

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

NAMES = list("abcdefgh")
X, GROUPS = make_groups(600, 8, 3, random_state=0)
# Sorted, so that most blocks lack a group; and with a mean that dwarfs the spread.
X, GROUPS = X[np.argsort(-GROUPS)] + 1e6, np.sort(GROUPS)[::-1]
TEXT = np.array(["low", "mid", "high"])[GROUPS]
TABLE = pd.DataFrame(X, columns=NAMES).assign(
    row=np.arange(600),
    text=TEXT,
    level=pd.Categorical(TEXT, ["low", "mid", "high", "unseen"]),
    odd=np.arange(600) % 2 == 1,
    weight=np.where(np.arange(600) < 110, 0, np.arange(600) % 4),
)
KEPT = (TABLE["row"] < 90) | (TABLE["row"] > 210)


def fit(X, groups, weights=None, **options):
    model = FairPCA(3, random_state=0, **options)
    return model.fit(X, sensitive_features=groups, sample_weight=weights)


def assert_same_fit(model, expected):
    assert model.groups_.tolist() == expected.groups_.tolist()
    assert model.n_samples_seen_ == expected.n_samples_seen_
    assert model.bound_ == pytest.approx(expected.bound_, rel=1e-7, abs=1e-12)
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-6)
    np.testing.assert_allclose(model.group_errors_, expected.group_errors_, rtol=1e-7)
    np.testing.assert_allclose(model.mean_, expected.mean_, rtol=1e-13, atol=1e-13)


def table(parts=6):
    return dd.from_pandas(TABLE, parts)


def array(values=X, rows=100):
    return da.from_array(values, rows)


def filtered(values, rows=100):
    return array(values, rows)[array(KEPT.to_numpy(), rows)]


def with_an_empty_partition():
    return table().query("row < 90 or row > 210")


FORMS = {
    "no groups": lambda: (array(), None),
    "arrays": lambda: (array(), array(GROUPS)),
    "column chunks": lambda: (array(X, (150, 3)), array(TEXT, 70)),
    "empty chunks": lambda: (array(X, ((0, 599, 0, 1, 0), 8)), array(GROUPS, ((0, 5, 0, 595),))),
    "unknown lengths": lambda: (filtered(X, 100), filtered(GROUPS, 100)),
    "unknown and unlike": lambda: (filtered(X, 100), filtered(GROUPS, 101)),
    "labels in memory": lambda: (filtered(X), TABLE["level"][KEPT], TABLE["weight"][KEPT]),
    "rows in memory": lambda: (X, table()["text"], table()["weight"]),
    "a list and a number": lambda: (table()[NAMES], TEXT.tolist(), 2.0),
    "text": lambda: ((t := with_an_empty_partition())[NAMES], t["text"]),
    "categories": lambda: (table()[NAMES], table()["level"], table()["weight"]),
    "unknown categories": lambda: (array(), table()["odd"].astype("category")),
    "two columns": lambda: (table()[NAMES], table(4)[["level", "odd"]]),
    "two columns of an array": lambda: (array(), array(np.c_[GROUPS, TABLE["odd"]], (90, 1))),
    "nullable": lambda: (table()[NAMES].astype("Float64"), (table()["row"] % 3).astype("Int8")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_fit_in_memory(form):
    given = FORMS[form]()
    local = [part.compute() if hasattr(part, "compute") else part for part in given]
    assert_same_fit(fit(*given), fit(*local))


def test_sparse_blocks():
    thin = np.where(X > 1e6 + 0.3, X - 1e6, 0.0)
    blocks = array(thin).map_blocks(sp.csr_array)
    assert_same_fit(model := fit(blocks, GROUPS), fit(thin, GROUPS))
    np.testing.assert_allclose(model.transform(blocks).compute(), model.transform(thin), atol=1e-12)


def test_a_table_is_read_once_and_transform_waits():
    reads = []

    def read(start):
        reads.append(start)
        return TABLE[start : start + 100]

    source = dd.from_map(read, range(0, 600, 100), meta=TABLE[:0])
    model = fit(source[NAMES], source["text"], source["weight"])
    lazy = model.transform(source[NAMES])
    assert sorted(reads) == list(range(0, 600, 100))
    assert model.feature_names_in_.tolist() == NAMES
    expected = model.transform(TABLE[NAMES])
    model.fit(X[:, :4])
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-12)


def test_columns_of_a_parquet_file_stay_together(tmp_path):
    table().to_parquet(tmp_path)
    source = dd.read_parquet(tmp_path).shuffle("odd")
    assert_same_fit(fit(source[NAMES], source["text"]), fit(X, TEXT))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_types_and_the_way_back(dtype):
    local = pd.DataFrame((10 * (X - 1e6)).astype(dtype), columns=NAMES)
    model = fit(source := dd.from_pandas(local, 4), GROUPS)
    there, expected = model.transform(source), model.transform(local)
    back = model.inverse_transform(there)
    assert model.components_.dtype == there.dtype == back.dtype == expected.dtype
    np.testing.assert_allclose(back.compute(), model.inverse_transform(expected), atol=1e-4)
    with pytest.raises(ValueError, match="same order"):
        model.transform(source[NAMES[::-1]])


def test_scores_reports_and_batches():
    model = fit(X, TEXT)
    assert model.score(array(), sensitive_features=array(TEXT)) == pytest.approx(-model.objective_)
    plain = PCA(3, svd_solver="full").fit(X)
    pd.testing.assert_frame_equal(group_report(plain, array(), TEXT), group_report(plain, X, TEXT))
    batches = fit(X[:300], TEXT[:300]).partial_fit(array()[300:], sensitive_features=TEXT[300:])
    assert_same_fit(batches, model)


def spoilt(values, fill, *rows):
    values = values.astype(float)
    values[list(rows)] = fill
    return values


@pytest.mark.parametrize(
    "arguments",
    [
        (spoilt(X, np.nan, 250), GROUPS),
        (spoilt(X, np.inf, 250), GROUPS),
        (X, spoilt(GROUPS, np.nan, 250, 251, 599)),
        (X, GROUPS[1:]),
        (X, GROUPS, -np.ones(600)),
        (X, GROUPS, np.zeros(600)),
        (X[:2], GROUPS[:2]),
        (X[:, :2], GROUPS),
    ],
)
def test_errors_are_those_in_memory(arguments):
    with pytest.raises(ValueError) as local:
        fit(*arguments)
    with pytest.raises(ValueError) as chunked:
        fit(*map(array, arguments))
    assert str(chunked.value) == str(local.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(array(), GROUPS, method="matrix_free"), "needs X in memory"),
        (lambda: fit(array(GROUPS), GROUPS), "two dimensions"),
        (lambda: fit(array().map_blocks(lambda x: x[1:]), GROUPS), "than Dask expects"),
        (lambda: fit(array()[:0], None), "no rows"),
        (lambda: fit(table()[NAMES], "text"), "not its name"),
        (lambda: fit(table()[[*NAMES, "text"]], None), "string"),
        (lambda: fit(da.ones((3000, 3), chunks=500), da.arange(3000, chunks=500)), "limit is 1000"),
        (lambda: fit(da.ones((10**6, 10**7), chunks=(1000, -1)), None), "GB of memory"),
        (lambda: fit(X, GROUPS).transform(array(X * np.nan)).compute(), "NaN"),
    ],
)
def test_other_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_table_on_the_cluster_and_its_errors(cluster):
    source = table()
    model = fit(source[NAMES], source["level"])
    assert_same_fit(model, fit(X, TABLE["level"]))
    expected = model.transform(TABLE[NAMES])
    np.testing.assert_allclose(model.transform(source[NAMES]).compute(), expected, atol=1e-12)
    with pytest.raises(ValueError, match="Input X contains NaN"):
        fit(array(spoilt(X, np.nan, 250)), GROUPS)


WIDE = np.hstack([np.roll(X, k, axis=0) for k in range(4)])
COPIES = 100  # of these rows in a block, which then takes 15 MB


def shifted_copies(block_id=None):
    return np.tile(WIDE + block_id[0] / 200, (COPIES, 1))


def test_data_far_beyond_the_workers_memory_with_a_worker_lost(cluster):
    count, rows = 170, 600 * COPIES
    data = da.map_blocks(shifted_copies, chunks=((rows,) * count, (32,)), meta=X[:0])
    labels = da.map_blocks(lambda: np.tile(GROUPS, COPIES), chunks=data.chunks[:1], meta=GROUPS[:0])
    assert data.nbytes > 4 * cluster.memory_limit
    model = fit(cluster.losing_a_worker(data), labels)
    once = fit(np.vstack([WIDE + k / 200 for k in range(count)]), np.tile(GROUPS, count))
    once.n_samples_seen_ *= COPIES
    assert_same_fit(model, once)
