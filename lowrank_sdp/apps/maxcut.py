"""Maximum cut: a cut, and a bound on every cut (Goemans and Williamson, 1995)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import laplacian

from lowrank_sdp.arrays import Array, Seed, Sparse
from lowrank_sdp.linalg.triplets import Triplets
from lowrank_sdp.model.inputs import numbers, order_of
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.solution import Solution
from lowrank_sdp.rounding.randomized import round_to_signs
from lowrank_sdp.solvers.driver import solve

__all__ = ["Cut", "max_cut", "relaxation"]


@dataclass(frozen=True)
class Cut:
    """
    Attributes
    ----------
    value : float
        The weight of the edges between the two sides.
    bound : float
        No cut weighs more. It holds whatever the status; ``solution.bound_kind`` says how surely.
    side : bool array
        Each node's side, in the order of ``nodes``.
    nodes : sequence
    solution : Solution
        Of the relaxation.
    """

    value: float
    bound: float
    side: Array = field(repr=False)
    nodes: Sequence[Hashable] = field(repr=False)
    solution: Solution = field(repr=False)

    @property
    def partition(self) -> tuple[set[Hashable], set[Hashable]]:
        first = {self.nodes[i] for i in np.flatnonzero(self.side).tolist()}
        return first, set(self.nodes) - first


def max_cut(
    graph: Any,
    *,
    weight: str | None = "weight",
    tol: float = 1e-4,
    time_limit: float | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> Cut:
    """Solve the relaxation, round it with random hyperplanes, and improve that by local search.

    Parameters
    ----------
    graph : undirected networkx graph, or a weight matrix, sparse or dense
        A matrix is symmetric or has one triangle only. Weights may be negative; parallel edges
        add up; loops are ignored.
    weight : str or None
        The edge attribute of a networkx graph. An edge without it weighs 1.
    tol, time_limit, random_state, verbose
        As in `solve`. The time limit is for the relaxation.

    Examples
    --------
    >>> import networkx as nx
    >>> cut = max_cut(nx.cycle_graph(5))
    >>> cut.value, round(cut.bound, 2)
    (4.0, 4.52)
    """
    nodes, weights = _weights(graph, weight)
    rng = np.random.default_rng(random_state)
    solution = solve(_problem(weights), tol, time_limit, random_state=rng, verbose=verbose)
    signs = round_to_signs(weights, solution.factor, rng)
    side = signs == signs[0]
    return Cut(float(side @ (weights @ ~side)), solution.bound, side, nodes, solution)


def relaxation(graph: Any, *, weight: str | None = "weight") -> Problem:
    """Maximise ⟨L,X⟩/4 over X ≽ 0 with a unit diagonal, where L is the graph's Laplacian."""
    return _problem(_weights(graph, weight)[1])


def _problem(weights: Sparse) -> Problem:
    return Problem(laplacian(weights) / 4, diagonal=1.0, maximize=True)


def _weights(graph: Any, weight: str | None) -> tuple[Sequence[Hashable], Sparse]:
    if hasattr(graph, "is_directed"):
        nodes, graph = list(graph), _adjacency(graph, weight)
        return nodes, _symmetric(graph)
    indices = range(order_of(graph, "graph"))
    if hasattr(graph, "columns"):  # a labelled table
        if set(graph.index) == set(graph.columns):
            return list(graph.index), _symmetric(numbers(graph[graph.index], "graph"))
        return list(graph.columns), _symmetric(numbers(graph, "graph"))
    return indices, _symmetric(graph if sp.issparse(graph) else numbers(graph, "graph"))


def _adjacency(graph: Any, weight: str | None) -> Sparse:
    import networkx as nx

    if graph.is_directed():
        raise ValueError("graph is directed. Pass graph.to_undirected() with the right weights.")
    if not len(graph):
        raise ValueError("graph has no nodes.")
    is_named = weight not in ("weight", None) and graph.number_of_edges()
    if is_named and not nx.get_edge_attributes(graph, weight):
        raise ValueError(f"No edge has the attribute {weight!r}.")
    try:
        return nx.to_scipy_sparse_array(graph, weight=weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The edge attribute {weight!r} must hold numbers: {error}") from None


def _symmetric(matrix: Any) -> Sparse:
    i, j, weight = Triplets.of(sp.csr_array(matrix))
    i, j, weight = Triplets(i, j, numbers(weight, "graph")).select((i != j) & (weight != 0))
    given = sp.csr_array((weight, (i, j)), matrix.shape)
    mirrored = given.T.tocsr()
    weights = given + mirrored
    if (i < j).any() and (i > j).any():
        if np.abs((given - mirrored).data).max(initial=0.0) > 1e-6 * np.abs(weight).max():
            raise ValueError("graph must be a symmetric matrix, or hold one triangle only.")
        weights.data /= 2
    return weights
