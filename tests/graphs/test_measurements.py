import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from lowrank_sdp.graphs.measurements import merge_readings, read_distances

ROWS = [(0, 1, 3.0), (1, 2, 4.0), (0, 2, 5.0)]
FULL = np.array([[0, 3, 5], [3, 0, 4], [5, 4, 0]])


def merged(distances, weights=None):
    readings = read_distances(distances, weights)
    graph, nodes = merge_readings(readings), readings.nodes
    edges = zip(graph.i, graph.j, graph.distance, graph.weight, strict=True)
    return {(nodes[i], nodes[j]): (distance, weight) for i, j, distance, weight in edges}


@pytest.mark.parametrize(
    "distances",
    [
        ROWS,
        np.array(ROWS, np.float32),
        pd.DataFrame(ROWS, columns=["from", "to", "metres"]),
        pd.DataFrame(ROWS, columns=["i", "j", "distance"]).assign(note="x").iloc[:, ::-1],
        pd.DataFrame(ROWS, columns=["source", "target", "weight"]),
        [(i, j, str(d)) for i, j, d in ROWS],
        FULL,
        FULL + 1e-9 * np.eye(3),
        pd.DataFrame(FULL, columns=["0", "1", "2"]),
        sp.csr_matrix(FULL),
        sp.coo_array(np.tril(FULL)),
        nx.Graph([(i, j, {"distance": d}) for i, j, d in ROWS]),
        nx.MultiDiGraph([(i, j, {"weight": d}) for i, j, d in ROWS * 2]),
    ],
)
def test_input_formats_give_equal_graphs(distances):
    assert merged(distances) == {(i, j): (d, 1.0) for i, j, d in ROWS}


def test_labels_of_any_type_are_accepted():
    assert list(read_distances([("007", 7, 1.0), ((1, 2), "007", 1.0)]).nodes) == ["007", (1, 2), 7]


def test_stored_zero_is_distance_and_duplicates_are_not_summed():
    matrix = sp.coo_array(([0.0, 2.0, 2.0], ([0, 1, 1], [1, 2, 2])), (3, 3))
    assert merged(matrix) == {(0, 1): (0, 1), (1, 2): (2, 1)}


def test_weights_are_kept_and_zero_weight_drops_reading():
    expected = {(0, 1): (3, 2), (0, 2): (5, 1)}
    assert merged(ROWS, [2, 0, 1]) == merged(np.c_[ROWS, [2, 0, 1]]) == expected
    assert merged(sp.csr_array(FULL), np.array([[0, 2, 1], [2, 0, 0], [1, 0, 0]])) == expected


def test_repeats_average_without_their_outliers(rng):
    values = np.r_[5 + 0.1 * rng.standard_normal(400), np.full(100, 1e6)]
    assert merged([(0, 1, value) for value in values])[0, 1][0] == pytest.approx(5, abs=0.02)


def test_shorter_of_two_conflicting_readings_is_kept():
    rows = [(k, k + 1, 1.0) for k in range(9)] + [(k + 1, k, 1.1) for k in range(1, 9)]
    edges = merged([*rows, (1, 0, 3.0)])
    assert (edges[0, 1][0], edges[1, 2][0]) == (1.0, 1.05)


@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf, "far", None])
def test_invalid_distance_error_names_row(bad):
    with pytest.raises(ValueError, match="Row 3: the distance"):
        read_distances([*ROWS, (2, 3, bad)])
    with pytest.raises(ValueError, match=r"Edge \('a', 'b'\)"):
        read_distances(nx.Graph([("a", "b", {"distance": bad})]))


@pytest.mark.parametrize(
    ("distances", "message"),
    [
        (sp.csr_array([[0, 1], [-1, 0]]), "Row 1, column 0"),
        (sp.csr_array(np.ones((2, 3))), "square"),
        (np.triu(np.ones((5, 5)), 1), "zero may be"),
        ([(0, 1, 3), (1, 0, 3), (2, 1, 0)], "a matrix or a table"),
        ([(0, 0, 1.0)], "from itself"),
        ([(0, 1, 1.0), (0, None, 1.0)], "Row 1: a node is missing"),
        ([(0, 1, 1.0, -2.0)], "Row 0: the weight"),
        (np.ones((5, 2)), "columns"),
        ([], "columns"),
        (sp.bsr_array(np.eye(4, k=1), blocksize=(2, 2)), "pads its blocks"),
        (sp.csr_array(FULL > 0), "booleans"),
        (np.ones((5, 5)), "Row 0, column 0: a node is at distance 1 from itself"),
        (pd.DataFrame(FULL, list("abc"), list("ABC")), "same distinct labels"),
        ([(0.1, 0.2, 0.3), (0.4, 0.5, 0.6)], "not coordinates"),
        ([("1", 2, 1.0), ("gate", 1, 1.0)], "the number 1 and the text '1'"),
        (nx.Graph([(0, 1, {"length": 2})]), r"distance or weight; the first has \['length'\]"),
        ("ranges.csv", "must be a sparse matrix"),
    ],
)
def test_read_distances_rejects_invalid_input(distances, message):
    with pytest.raises(ValueError, match=message):
        read_distances(distances)


def test_labeled_matrix_from_file_is_parsed():
    names, full = list("abcde"), np.abs(np.subtract.outer(*[2.0 ** np.arange(5)] * 2))
    table = pd.DataFrame(full, names, names)
    expected = merged(table)
    assert expected["b", "e"] == (14, 1)
    for variant in (table.iloc[:, ::-1], table.reset_index(drop=True), table.replace(0, np.nan)):
        assert merged(variant) == expected


def test_long_identifiers_stay_distinct():
    ends = {"i": np.array([2**60], np.uint64), "j": np.array([2**60 + 1], np.int64)}
    assert merged(pd.DataFrame({**ends, "distance": 1.0})) == {(2**60, 2**60 + 1): (1, 1)}


@pytest.mark.parametrize("repeats", [2, 3, 4])
def test_clean_repeats_have_accuracy_of_mean(rng, repeats):
    values, k = rng.normal(10, 1, (repeats, 2000)), np.tile(np.arange(2000), repeats)
    graph = merge_readings(read_distances(np.c_[k, k + 1, values.ravel()]))
    assert np.isclose(graph.distance, values.mean(axis=0)).mean() > 0.995
