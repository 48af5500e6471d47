"""The protocol, the three forms, statuses and input checks."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog, nnls
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from lowrank_sdp.apps import atomic_norm as an
from lowrank_sdp.atoms.corrective import solve_nonnegative_quadratic
from lowrank_sdp.datasets.atomic_norm import make_sparse
from lowrank_sdp.linalg.dense import gaussian


class Columns(an.AtomicSet):
    def __init__(self, matrix, signed):
        self.matrix, self.signed = matrix, signed

    def best_atom(self, v):
        return self.matrix[:, np.argmax(v @ self.matrix)]


class Bumps(an.ParametricAtoms):
    signed, bounds, width = False, ((0.0, 1.0),), 0.08

    def vectors(self, parameters):
        return np.exp(-(((np.linspace(0, 1, 30)[:, None] - parameters[:, 0]) / 0.1) ** 2))


@pytest.mark.parametrize("signed", [True, False])
def test_best_atom_defines_norm_dual_norm_and_shrinkage(signed, rng):
    matrix = rng.standard_normal((6, 25))
    family, atoms = Columns(matrix, signed), np.hstack([matrix, -matrix]) if signed else matrix
    x = matrix @ rng.random(25)
    expected = linprog(np.ones(atoms.shape[1]), A_eq=atoms, b_eq=x).fun
    assert an.norm(x, family) == pytest.approx(expected, rel=1e-5)
    assert an.dual_norm(x, family) == pytest.approx((x @ atoms).max())
    shrunk = an.shrink(x, family, 0.5)
    assert an.dual_norm(x - shrunk, family) == pytest.approx(0.5)
    assert (x - shrunk) @ shrunk == pytest.approx(0.5 * an.norm(shrunk, family), rel=1e-5)


def test_grid_objective_converges_from_above(rng):
    family = Bumps()
    y = family.combine(np.array([[0.0], [0.313], [0.72]]), np.ones(3)) + 0.02 * rng.normal(size=30)
    gridless = an.recover(None, y, family, 0.1)
    assert gridless.converged
    assert not gridless.certified
    grids = [an.recover(None, y, an.Grid(family, 2**k + 1), 0.1, tol=1e-9) for k in (3, 6, 9, 12)]
    excess = np.array([grid.objective for grid in grids]) / gridless.objective - 1
    assert all(grid.certified for grid in grids)
    assert (np.diff(excess) < 0).all()
    assert -1e-9 < excess[-1] < 1e-6


def test_line_grid_matches_complex_lasso(rng):
    y = np.exp(1j * np.arange(16)) + 0.1 * rng.standard_normal(16)
    for points in (64, np.linspace(-0.3, 0.4, 50)):
        grid = an.Grid(an.Lines(16), points)
        dictionary = np.exp(2j * np.pi * np.c_[:16] * grid.axes[0])
        lasso = an.recover(dictionary, y, an.SparseVectors(dictionary.shape[1]), 2.0)
        assert an.recover(None, y, grid, 2.0).objective == pytest.approx(lasso.objective, rel=2e-6)


@pytest.mark.parametrize("convert_operator", [np.ndarray.tolist, sp.coo_matrix, aslinearoperator])
@pytest.mark.parametrize("method", ["conditional_gradient", "proximal_gradient"])
def test_recover_accepts_all_operator_types(convert_operator, method):
    operator, y, x = make_sparse(40, 3, 20, random_state=0)
    result = an.recover(convert_operator(operator), y, an.SparseVectors(40), method=method)
    assert result.certified
    np.testing.assert_allclose(result.signal, x, atol=1e-5)


def test_basis_pursuit_matches_linear_program():
    operator, y, _ = make_sparse(80, 20, 30, random_state=0)
    result = an.recover(operator, y, an.SparseVectors(80))
    expected = linprog(np.ones(160), A_eq=np.hstack([operator, -operator]), b_eq=y).fun
    assert result.certified
    assert result.objective == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("condition", [1, 100, 1e5])
@pytest.mark.parametrize("is_complex", [False, True])
def test_exact_form_reports_dual_for_original_operator(condition, is_complex, rng):
    left, _, right = np.linalg.svd(gaussian(rng, (20, 50), is_complex), full_matrices=False)
    operator = left * np.geomspace(1, condition, 20) @ right
    y = operator[:, :3] @ [1, -2, 1]
    result = an.recover(operator, y, an.SparseVectors(50))
    assert result.certified
    assert np.linalg.norm(operator @ result.signal - y) <= 1e-6 * np.linalg.norm(y)
    assert np.abs(result.dual.conj() @ operator).max() == pytest.approx(1)
    assert np.vdot(result.dual, y).real == pytest.approx(result.norm, rel=1e-6)


def test_redundant_atoms_are_removed(rng):
    distinct = rng.standard_normal((12, 3))
    operator, y = np.repeat(distinct, 2, axis=1), distinct @ [1.0, 2.0, 3.0]
    result = an.recover(operator, y, an.SparseVectors(6), 0.1, method="proximal_gradient")
    assert result.certified
    assert sorted(result.parameters[:, 0] // 2) == [0, 1, 2]


def test_inactive_radius_gives_least_squares(rng):
    for shape in [(20, 5), (10, 30)]:
        operator, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
        result = an.recover(operator, y, an.SparseVectors(shape[1]), radius=100)
        residual = y - operator @ np.linalg.lstsq(operator, y)[0]
        assert result.certified
        assert result.objective == pytest.approx(residual @ residual / 2, rel=1e-5, abs=1e-10)


@pytest.mark.parametrize("noise", [1.0, 1e-4])
@pytest.mark.parametrize("family", [an.SparseVectors(12), an.LowRank((3, 4))])
def test_overdetermined_noisy_system_is_infeasible(family, noise, rng):
    operator = rng.standard_normal((30, 12))
    y = operator @ rng.standard_normal(12) + noise * rng.standard_normal(30)
    result = an.recover(operator, y, family)
    assert result.status == "infeasible"
    assert "give alpha" in result.message
    assert result.dual @ y > 1e5 * np.abs(result.dual @ operator).max()


@pytest.mark.parametrize(
    ("x", "family"),
    [
        ([1.0, -0.1], an.SparseVectors(2, signed=False)),
        ([-1.0, -1.0], an.SparseVectors(2, signed=False)),
        ([1.0, 1.0, 1.0], an.Subspaces(3, [[0, 1]])),
        ([[1.0, 0.5], [0.0, 1.0]], an.Permutations(2)),
        ([1.0, 0.5, 0.1], an.Moments(2)),
    ],
)
def test_norm_is_infinite_outside_cone(x, family):
    assert an.norm(x, family) == np.inf


def test_interrupted_solve_has_valid_bound_and_resumes():
    operator, y, _ = make_sparse(400, 60, 150, random_state=0)
    for method in ("conditional_gradient", "proximal_gradient"):
        problem = operator, y, an.SparseVectors(400), 0.01
        best = an.recover(*problem, method=method).objective
        assert an.recover(*problem, method=method, time_limit=0).status == "time_limit"
        early = an.recover(*problem, method=method, max_iter=2)
        assert (early.status, early.n_iter) == ("inaccurate", 2)
        assert early.bound < best < early.objective
        resumed = an.recover(*problem, method=method, warm_start=early)
        assert resumed.objective == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("count", [8, 60])
def test_corrective_step_matches_nnls(count, rng):
    columns, y = rng.standard_normal((80, count)), rng.standard_normal(80)
    x = rng.random(count)
    for _ in range(3):
        x = solve_nonnegative_quadratic(columns.T @ columns, (y - columns @ x) @ columns, x)
    np.testing.assert_allclose(x, nnls(columns, y)[0], atol=1e-9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [1.0, 2.0]}, "3 rows, but y has 2"),
        ({"operator": np.ones((3, 5))}, r"shape \(5,\), but the atoms have \(4,\)"),
        ({"operator": None}, r"y has shape \(3,\)"),
        ({"operator": None, "y": np.ones((2, 3)), "atoms": an.LowRank((3, 2))}, "y has shape"),
        ({"y": [1.0, np.nan, 0.0]}, "y contains NaN"),
        ({"operator": sp.eye_array(3, 4) * np.inf}, "operator contains NaN"),
        ({"operator": aslinearoperator(np.full((3, 4), np.nan))}, "result contains NaN"),
        ({"operator": LinearOperator((3, 4), lambda x: x[:3], dtype=float)}, "requires an adjoint"),
        ({"alpha": 0}, "alpha must be a positive"),
        ({"alpha": "auto"}, "alpha must be a positive"),
        ({"y": np.full(3, 1e-170)}, "smaller units"),
        ({"warm_start": np.ones(4)}, "a result of recover"),
        ({"atoms": Bumps()}, "a column of 4 entries"),
        ({"atoms": type("Bare", (an.ParametricAtoms,), {"signed": True})()}, "set bounds"),
        ({"atoms": type("Reversed", (Bumps,), {"bounds": [(1, 0)]})()}, r"\(low, high\)"),
        ({"atoms": type("Flat", (Bumps,), {"width": 0})()}, "width must be positive"),
        (
            {
                "operator": np.eye(3, 4) + 1j,
                "atoms": an.LowRank((2, 2)),
                "method": "conditional_gradient",
            },
            "real matrices only",
        ),
        ({"alpha": 1, "radius": 1}, "not both"),
        ({"method": "newton"}, "method must be"),
        ({"atoms": an.Moments(3), "method": "proximal_gradient"}, "no shrinkage"),
        ({"atoms": Columns(np.eye(4), None)}, "must set signed"),
        ({"atoms": an.SparseVectors}, "an instance"),
    ],
)
def test_recover_rejects_invalid_input(changes, message):
    arguments = {"operator": np.eye(3, 4), "y": np.ones(3), "atoms": an.SparseVectors(4)}
    with pytest.raises((ValueError, TypeError), match=message):
        an.recover(**arguments | changes)


def test_pentagon_theta_bodies_give_lovasz_and_stability_numbers():
    x = an.variables(5)
    equations = [a**2 - a for a in x] + [x[i] * x[i - 1] for i in range(5)]
    for level, largest, norm in [(1, 5**0.5, 5**0.5), (2, 2.0, 2.5)]:
        body = an.ThetaBody(equations, level, signed=False)
        assert an.dual_norm(np.ones(5), body) == pytest.approx(largest, rel=1e-5)
        assert an.norm(np.ones(5), body) == pytest.approx(norm, rel=1e-5)


def test_theta_bounds_converge_to_cut_norm(rng):
    x = an.variables(5)
    equations, coordinates = [a**2 - 1 for a in x], np.outer(x[:2], x[2:])
    signs = [np.array(s) for s in itertools.product([-1.0, 1.0], repeat=5)]
    listed = Columns(np.array([np.outer(s[:2], s[2:]).ravel() for s in signs]).T, True)
    operator = rng.standard_normal((8, 6))
    y = operator @ [1.0, 1.0, 0.3, 1.0, -1.0, 0.2]
    for form in [{}, {"alpha": 0.5}, {"radius": 1.0}]:
        first, second = (
            an.recover(operator, y, an.ThetaBody(equations, k, coordinates=coordinates), **form)
            for k in (1, 2)
        )
        truth = an.recover(operator, y, listed, **form)
        assert first.status == second.status == "optimal"
        assert first.objective < 0.95 * second.objective
        assert second.objective == pytest.approx(truth.objective, rel=1e-4)
        np.testing.assert_allclose(second.signal.ravel(), truth.signal, atol=1e-3)


@pytest.mark.parametrize(("size", "gain"), [(1e-9, 1e9), (1e9, 1), (1, 1e-9)])
def test_theta_body_is_scale_invariant(size, gain, rng):
    cube, operator = an.ThetaBody([a**2 - 1 for a in an.variables(6)]), rng.standard_normal((4, 6))
    y = operator @ np.ones(6)
    for form, unit in [("alpha", size * gain**2), ("radius", size)]:
        for value in (None, 0.3):
            unscaled = an.recover(operator, y, cube, **{form: value})
            scaled = an.recover(
                gain * operator, gain * size * y, cube, **{form: value and value * unit}
            )
            np.testing.assert_allclose(scaled.signal / size, unscaled.signal, atol=1e-4)


def test_theta_body_rejects_invalid_equations():
    x, y = an.variables(2)
    assert an.norm([3.0, 4.0], an.ThetaBody([x**2 + y**2 - 1])) == pytest.approx(5, rel=1e-5)
    assert an.norm([1.0, 2.0], an.ThetaBody([x**2 - 1, x - y])) == np.inf
    with pytest.raises(ValueError, match="level of at least 2"):
        an.ThetaBody([x**4 + y**4 - 1])
    with pytest.raises(ValueError, match="no real solution"):
        an.dual_norm([1.0], an.ThetaBody([x**2 + 1]))
    with pytest.raises(ValueError, match="contradict"):
        an.ThetaBody([x - 1, x * y - 1, y - 2])
    with pytest.raises(ValueError, match="lower level"):
        an.ThetaBody([a**2 - 1 for a in an.variables(100)], 3)


@pytest.mark.parametrize(
    ("larger_family", "create_family"),
    [
        (an.SparseVectors(5), lambda: an.SparseVectors(5, signed=False)),
        (an.Moments(4), lambda: an.Moments(4, (0, 1))),
        (an.Grid(an.Lines(5), 100), lambda: an.Grid(an.Lines(5), 7)),
        (an.Subspaces(5, [range(5)]), lambda: an.Subspaces(5, [[0, 1], [2, 3, 4]])),
        (Columns(3 * np.eye(5), True), lambda: Columns(np.eye(5), True)),
    ],
)
def test_warm_start_rejects_other_family(larger_family, create_family):
    y = (-0.8) ** np.arange(5)
    with pytest.raises(ValueError, match="another family"):
        an.recover(
            None, y, create_family(), 0.1, warm_start=an.recover(None, y, larger_family, 0.1)
        )
    result = an.recover(None, y, create_family(), 0.1)
    resumed = an.recover(None, y, create_family(), 0.1, warm_start=result)
    assert resumed.objective == pytest.approx(result.objective, rel=1e-5)


def test_warm_start_enforces_signs_and_bounds():
    y, family = (-0.8) ** np.arange(5), an.Moments(4, (0, 1))
    outside = an.Combination(np.array([[-0.8]]), np.ones(1))
    result = an.recover(None, y, family, 0.1, warm_start=outside)
    assert result.objective == pytest.approx(an.recover(None, y, family, 0.1).objective, rel=1e-5)
    with pytest.raises(ValueError, match="not positive"):
        an.recover(None, y, family, 0.1, warm_start=outside._replace(weights=-np.ones(1)))


def test_ill_conditioned_system_is_feasible():
    operator = np.array([[1, 1e-8], [1, -1e-8]])
    result = an.recover(operator, [2, 0], an.SparseVectors(2))
    assert result.certified
    np.testing.assert_allclose(result.signal, [1, 1e8], rtol=1e-5)


def test_inactive_radius_bounds_iteration_count(rng):
    problem = rng.standard_normal((9, 12)), rng.standard_normal(9), an.LowRank((3, 4))
    loose = an.recover(*problem, radius=100)
    assert loose.certified
    assert loose.n_iter < 4 * an.recover(*problem).n_iter


@pytest.mark.parametrize("unit", [1e-3, 10])
def test_moments_recover_measure_at_any_scale(unit):
    points, weights = unit * np.array([9.0, 5.0, 2.0]), [3.0, 2.0, 1.0]
    y = np.vander(points, 9, increasing=True).T @ weights
    result = an.recover(None, y, an.Moments(8, (0, 10 * unit)))
    assert result.certified
    np.testing.assert_allclose(result.parameters[:, 0], points, rtol=1e-3)


@pytest.mark.parametrize("convert_operator", [np.asarray, sp.csr_array])
def test_exact_form_equilibrates_rows(convert_operator):
    operator, y, x = make_sparse(40, 3, 20, random_state=0)
    units = np.logspace(-6, 6, 20)
    result = an.recover(
        convert_operator(units[:, None] * operator), units * y, an.SparseVectors(40)
    )
    assert result.certified
    np.testing.assert_allclose(result.signal, x, atol=1e-5)
    dual = units * result.dual
    assert dual @ y / np.abs(dual @ operator).max() == pytest.approx(result.bound)


@pytest.mark.parametrize(("family", "width"), [(an.Lines(6), 1), (an.LowRank((2, 3)), 5)])
def test_empty_result_preserves_parameter_width(family, width):
    for y, alpha in [(np.ones(6), 1e3), (np.zeros(6), None)]:
        assert an.recover(np.eye(6), y, family, alpha).parameters.shape == (0, width)


def test_subspaces_accepts_sets_and_rejects_labels():
    assert an.norm([3, 4, 1], an.Subspaces(3, [{0, 1}, {2}])) == pytest.approx(6)
    with pytest.raises(ValueError, match="one label per entry"):
        an.Subspaces(3, [0, 0, 1])
