import itertools
import runpy
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

from lowrank_sdp.apps.maxcut import max_cut
from tests.helpers import hermitian


@pytest.mark.parametrize("seed", range(6))
def test_brute_force_lies_between_the_cut_and_the_bound(seed):
    weights = hermitian(np.random.default_rng(seed), 14, density=0.3)
    weights = np.abs(weights) if seed % 2 else weights
    sides = np.array(list(itertools.product([0, 1], repeat=14)))
    best = ((sides @ weights) * (1 - sides)).sum(axis=1).max()
    cut = max_cut(sp.csr_array(weights))
    assert cut.value == pytest.approx(cut.side @ weights @ ~cut.side)
    assert 0.95 * best <= cut.value <= best + 1e-9 <= cut.bound + 2e-9


def test_labels_parallel_edges_and_loops():
    graph = nx.MultiGraph([("a", "b"), ("a", "b"), ("b", "c"), ("c", "c")])
    graph.add_edge("a", "c", weight=0.5)
    cut = max_cut(graph)
    assert (cut.value, cut.partition) == (3, ({"a", "c"}, {"b"}))


def test_a_table_keeps_its_labels():
    table = nx.to_pandas_adjacency(nx.path_graph("abc"))
    assert max_cut(table[["b", "c", "a"]]).partition == ({"a", "c"}, {"b"})


def test_a_misspelt_attribute_is_refused():
    with pytest.raises(ValueError, match="wieght"):
        max_cut(nx.karate_club_graph(), weight="wieght")


def test_one_triangle_is_the_same_graph():
    matrix = nx.to_scipy_sparse_array(nx.petersen_graph())
    assert [max_cut(m).value for m in (matrix, sp.triu(matrix), sp.tril(matrix))] == [12] * 3


def test_a_bipartite_graph_is_cut_whole():
    cut = max_cut(graph := nx.grid_2d_graph(20, 20))
    assert cut.value == graph.number_of_edges() == pytest.approx(cut.bound, rel=2e-4)


@pytest.mark.parametrize("n", [1, 5, 200])
def test_no_edges(n):
    cut = max_cut(nx.empty_graph(n))
    assert (cut.value, cut.bound) == (0, 0)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (nx.DiGraph([(0, 1)]), "directed"),
        (nx.Graph(), "no nodes"),
        (nx.Graph([(0, 1, {"weight": "heavy"})]), "must hold numbers"),
        (nx.Graph([(0, 1, {"weight": np.nan})]), "NaN"),
        ([[0, 1], [2, 0]], "symmetric"),
        (np.ones((2, 3)), "square"),
    ],
)
def test_bad_graphs_are_named(graph, message):
    with pytest.raises(ValueError, match=message):
        max_cut(graph)


def test_the_application_runs(tmp_path, monkeypatch, capsys):
    figure = tmp_path / "cut.png"
    monkeypatch.setattr("sys.argv", ["maxcut.py", "--nodes", "100", "--output", str(figure)])
    runpy.run_path(str(Path(__file__).parents[2] / "applications/maxcut.py"), run_name="__main__")
    assert "karate club" in capsys.readouterr().out
    assert figure.stat().st_size > 0
