"""The graphs that Max-Cut is measured on, as symmetric weight matrices."""

import networkx as nx
import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from benchmarks.harness import get_data_directory


def from_edges(n, i, j, weights=1.0):
    i, j, weights = np.broadcast_arrays(i, j, weights)
    upper = sp.csr_array((weights[i != j], (i[i != j], j[i != j])), (n, n))
    return upper + upper.T


def gset(name):
    path = get_data_directory() / "gset" / f"{name}.txt.gz"
    n = int(np.loadtxt(path, max_rows=1)[0])
    i, j, weights = np.loadtxt(path, skiprows=1, dtype=int).T
    return from_edges(n, i - 1, j - 1, weights.astype(float))


def sparse_random(n, degree, rng):
    return from_edges(n, *rng.integers(n, size=(2, n * degree // 2)))


def geometric(n, degree, rng):
    pairs = KDTree(rng.random((n, 2))).query_pairs(
        np.sqrt(degree / np.pi / n), output_type="ndarray"
    )
    return from_edges(n, *pairs.T)


def weighted(graph, draw):
    i, j = np.transpose(nx.convert_node_labels_to_integers(graph).edges)
    return from_edges(len(graph), i, j, draw(len(i)))


def families(seed, n=1000):
    rng = np.random.default_rng(seed)
    side = round(n ** (1 / 3))
    return {
        "geometric": geometric(n, 10, rng),
        "preferential attachment": weighted(nx.barabasi_albert_graph(n, 3, seed), np.ones),
        "small world": weighted(nx.watts_strogatz_graph(n, 6, 0.05, seed), np.ones),
        "3-regular": weighted(nx.random_regular_graph(3, n, seed), np.ones),
        "3-D spin glass": weighted(nx.grid_graph([side] * 3, periodic=True), rng.standard_normal),
        "triangular lattice": weighted(
            nx.triangular_lattice_graph(round(n**0.5), 2 * round(n**0.5)), np.ones
        ),
        "log-normal weights": weighted(
            nx.gnm_random_graph(n, 4 * n, seed), lambda m: rng.lognormal(0, 2, m)
        ),
        "dense spin glass": weighted(nx.complete_graph(n), rng.standard_normal),
    }
