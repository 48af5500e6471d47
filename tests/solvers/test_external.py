"""The standard form that Clarabel, SCS and MOSEK are given."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import lowrank_sdp as sdp
from lowrank_sdp.progress import Deadline, Progress
from lowrank_sdp.solvers import choice
from lowrank_sdp.solvers.engine import Settings
from lowrank_sdp.solvers.external import calls
from lowrank_sdp.solvers.external.cvxpy_model import build_model
from lowrank_sdp.solvers.external.standard_form import StandardForm, by_columns, by_rows
from tests.helpers import hermitian, random_problem


def arrow(t, x):
    matrix = t * np.eye(len(x) + 1)
    matrix[0, 1:] = matrix[1:, 0] = x
    return matrix


def least_norm(rng, spoil=0.0):
    """Its dual minimises ‖A·y − b‖, as t with an arrow of t and A·y − b; in mixed units."""
    A, b = rng.standard_normal((12, 3)), rng.standard_normal(12)
    units = np.exp(rng.standard_normal(13))
    matrices = [arrow(0, b), arrow(1, 0 * b), *(arrow(0, column) for column in A.T)]
    matrices[2][5, 5] = spoil
    C, *rows = (sp.csr_array(M * np.outer(units, units)) for M in matrices)
    return sdp.Problem(C, rows, [1, 0, 0, 0]), np.sqrt(np.linalg.lstsq(A, b)[1][0])


@pytest.mark.parametrize("method", ["clarabel", "scs"])
def test_an_arrow_is_a_second_order_cone(rng, method):
    problem, distance = least_norm(rng)
    assert StandardForm(problem.scaling.form, by_rows).second_order == [13]
    solution = sdp.solve(problem, method=method)
    assert (solution.status, solution.rank) == ("optimal", 1)
    assert solution.objective == pytest.approx(-distance, rel=1e-5)


def test_one_entry_spoils_an_arrow(rng):
    assert StandardForm(least_norm(rng, spoil=0.1)[0].form, by_rows).semidefinite == [13]


def build_mixed_problem(rng):
    """Equalities, inequalities, a square and both kinds of scalars."""
    arguments = random_problem(rng, 6, 3, 3)[0]
    blocks = [
        sdp.Block(arguments["C"], arguments["A_eq"], arguments["A_ub"], A_sq=[hermitian(rng, 6)]),
        sdp.Block([0.3], [[0], [1], [1]], cone="free"),
        sdp.Block([2.0], [[0], [1], [-1]], cone="nonnegative"),
    ]
    return sdp.Problem.from_blocks(blocks, arguments["b_eq"], arguments["b_ub"], b_sq=[2])


@pytest.fixture
def clarabel_as_mosek(monkeypatch):
    """MOSEK needs a licence, so another solver receives its cvxpy models."""
    monkeypatch.setattr(calls, "_require_mosek", lambda: None)
    monkeypatch.setattr(calls, "build_mosek_options", lambda *_: {"solver": "CLARABEL"})
    monkeypatch.setattr(choice._Engines, "rays", lambda *_: iter(()))


@pytest.mark.usefixtures("clarabel_as_mosek")
@pytest.mark.parametrize("build", [build_mixed_problem, lambda rng: least_norm(rng)[0]])
def test_mosek_bridge_returns_verified_optimum(rng, build):
    problem = build(rng)
    solution = sdp.solve(problem, 1e-5, method="mosek")
    assert (solution.status, solution.method) == ("optimal", "mosek")
    assert solution.objective == pytest.approx(sdp.solve(problem).objective, rel=2e-5)


@pytest.mark.usefixtures("clarabel_as_mosek")
@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (sdp.Problem(np.eye(2), [[[2, 1], [1, 2]]], [-1]), "infeasible"),
        (sdp.Problem([[1, 2], [2, 1]], [np.diag([1, -1])], [1]), "unbounded"),
    ],
)
def test_mosek_bridge_returns_certificates(problem, expected):
    solution = sdp.solve(problem, method="mosek")
    assert (solution.status, solution.method) == (expected, "mosek")


def test_mosek_receives_one_constraint_per_constraint(rng):
    """cvxpy dualizes for MOSEK, so each variable of the model becomes one of its constraints."""
    form = StandardForm(sdp.Problem(hermitian(rng, 20), diagonal=1.0).form, by_columns)
    model = build_model(form, cp.Variable(20)).problem
    assert model.get_problem_data("CLARABEL")[0]["A"].shape == (210, 20)


def test_mosek_eps_respects_parameter_minimum(rng):
    settings = Settings(1e-6, Deadline(), rng, Progress("test", verbose=False))
    assert calls.build_mosek_options(settings, 1e-10)["eps"] == 1e-9


def test_a_tiny_problem_goes_to_clarabel_and_a_larger_one_does_not(rng):
    methods = [sdp.solve(sdp.Problem(**random_problem(rng, n, 3, 0)[0])).method for n in (4, 25)]
    assert methods == ["clarabel", "fantope"]
