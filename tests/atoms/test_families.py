"""Each family against a planted model, and against cvxpy or brute force."""

import itertools
import warnings

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from lowrank_sdp.apps import atomic_norm as an
from lowrank_sdp.atoms.families.spectrum import Spectrum
from lowrank_sdp.linalg.dense import gaussian

GROUPS = [range(start, start + 6) for start in range(0, 55, 3)]


def make_planted_model(name, rng):
    """A family, a signal, a number of measurements below its size, and the number of atoms."""
    normal, x = rng.standard_normal, np.zeros(60)
    if name == "sparse":
        x[[3, 20, 21, 59]] = 1, -2, 0.5, 3
        return an.SparseVectors(60), x, 28, 4
    if name == "groups":
        x[9:15], x[39:45] = normal((2, 6))
        return an.Subspaces(60, GROUPS), x, 42, 2
    if name == "subspaces":
        bases = normal((12, 40, 3))
        return an.Subspaces(40, bases), bases[5] @ normal(3), 20, 1
    if name == "low rank":
        return an.LowRank((10, 14)), normal((10, 2)) @ normal((2, 14)), 105, 2
    if name == "permutations":
        first, second = np.eye(8)[[1, 2, 3, 4, 5, 6, 7, 0]], np.eye(8)
        return an.Permutations(8), 2 * first + second, 40, 2
    if name == "moments":
        return an.Moments(14), (np.array([-0.8, 0.6]) ** np.c_[:15]) @ [1.0, 2.0], 10, 2
    if name.endswith("cuts"):
        shape = (13, 13) if name == "cuts" else (7, 24)
        left, right = (rng.choice([-1.0, 1.0], (size, 2)) for size in shape)
        return an.CutMatrices(shape), left * [1.0, 0.5] @ right.T, 100, 2
    if name == "tensors":
        factors = np.linalg.qr(normal((3, 6, 2)))[0]
        return an.LowRankTensors((6, 6, 6)), np.einsum("ir,jr,kr,r", *factors, [2, 1]), 130, 2
    x = np.exp(2j * np.pi * np.c_[:48] * [-0.31, 0.07, 0.2]) @ [1, 2j, -1]
    return an.Lines(48), x, 24, 3


EXACT = ["sparse", "groups", "subspaces", "low rank", "permutations", "moments", "lines"]
EXACT += ["narrow cuts"]
APPROXIMATE = ["cuts", "tensors"]


@pytest.mark.parametrize(("size", "gain"), [(1, 1), (1e9, 1e-9), (1e-9, 1e9)])
@pytest.mark.parametrize("name", EXACT + APPROXIMATE)
def test_recover_finds_planted_model_at_any_scale(name, size, gain, rng):
    family, x, count, n_atoms = make_planted_model(name, rng)
    operator = gain * rng.standard_normal((count, x.size))
    result = an.recover(operator, operator @ (size * x).ravel(), family)
    assert count < x.size
    assert result.converged
    np.testing.assert_allclose(result.signal / size, x, atol=1e-4)
    np.testing.assert_allclose(np.tensordot(result.weights, result.atoms, 1) / size, x, atol=1e-4)
    assert np.count_nonzero(np.abs(result.weights) > 1e-4 * size) == n_atoms
    assert result.certified == (result.status == "optimal") == (name in EXACT)
    assert (result.bound_kind == "approximate") == ("no certificate" in result.message)
    assert (result.bound_kind == "approximate") == (name in APPROXIMATE)


@pytest.mark.parametrize("name", EXACT + APPROXIMATE)
def test_zero_data_and_large_penalties_give_no_atoms(name, rng):
    family, x, *_ = make_planted_model(name, rng)
    cases = [(0 * x, {}), (0 * x, {"alpha": 1}), (0 * x, {"radius": 1}), (x, {"alpha": 1e6})]
    for y, form in [*cases, (x, {"radius": 0})]:
        result = an.recover(None, y, family, **form)
        assert result.converged
        assert not result.signal.any()
        assert result.atoms.shape == (0, *x.shape)


def build_cvxpy_model(name):
    """The flattened signal, its norm, and constraints."""
    if name == "sparse":
        x = cp.Variable(60)
        return x, cp.norm1(x), []
    if name == "groups":
        parts, lift = cp.Variable((len(GROUPS), 6)), np.eye(60)[:, np.concatenate(GROUPS)]
        return lift @ cp.vec(parts, "C"), cp.sum(cp.norm(parts, 2, axis=1)), []
    if name == "low rank":
        X = cp.Variable((10, 14))
        return cp.vec(X, "C"), cp.normNuc(X), []
    if name == "permutations":
        X, mass = cp.Variable((8, 8), nonneg=True), cp.Variable()
        return cp.vec(X, "C"), mass, [cp.sum(X, axis=0) == mass, cp.sum(X, axis=1) == mass]
    m, index = cp.Variable(15), np.add.outer(range(8), range(8))
    return m, m[0], [m[index] >> 0, m[index[1:, 1:] - 2] - m[index[1:, 1:]] >> 0]


@pytest.mark.parametrize("form", ["alpha", "radius"])
@pytest.mark.parametrize("name", ["sparse", "groups", "low rank", "permutations", "moments"])
def test_both_solvers_agree_with_cvxpy(name, form, rng):
    family, x, count, _ = make_planted_model(name, rng)
    operator = rng.standard_normal((count, x.size))
    y = operator @ x.ravel() + 0.3 * rng.standard_normal(count)
    signal, norm, constraints = build_cvxpy_model(name)
    cost = cp.sum_squares(operator @ signal - y) / 2
    if form == "alpha":
        problem = cp.Problem(cp.Minimize(cost + 2.0 * norm), constraints)
    else:
        problem = cp.Problem(cp.Minimize(cost), [*constraints, norm <= 2.0])
    with warnings.catch_warnings(action="ignore"):  # Clarabel warns on Hankel matrices
        expected = problem.solve(solver="CLARABEL")
    for method in ["conditional_gradient", "proximal_gradient"][: 1 + (name != "moments")]:
        result = an.recover(operator, y, family, method=method, **{form: 2.0})
        assert result.certified
        assert result.objective == pytest.approx(expected, rel=1e-5)
        assert result.bound <= expected * (1 + 1e-6)


@pytest.mark.parametrize("method", ["conditional_gradient", "proximal_gradient"])
def test_recover_finds_complex_sparse_vector(method, rng):
    operator, x = gaussian(rng, (20, 50), True), np.zeros(50, complex)
    x[[4, 30]] = 1 + 1j, -2j
    result = an.recover(operator, operator @ x, an.SparseVectors(50), method=method)
    np.testing.assert_allclose(result.signal, x, atol=1e-5)


@pytest.mark.parametrize("signed", [True, False])
def test_large_working_sets_agree_with_proximal_gradient(signed, rng):
    operator = sp.random_array((600, 1500), density=0.02, rng=rng, data_sampler=rng.standard_normal)
    y, family = rng.standard_normal(600), an.SparseVectors(1500, signed)
    expected = an.recover(operator, y, family, 2.0, method="proximal_gradient").objective
    for given in (operator, operator.toarray()):
        result = an.recover(given, y, family, 2.0)
        assert len(result.weights) > 200
        assert result.objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("convert_operator", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("rows", [70, 400])
@pytest.mark.parametrize("groups", [None, [range(k, k + 1 + k % 7) for k in range(0, 190, 2)]])
def test_coordinate_descent_handles_degenerate_columns(convert_operator, rows, groups, rng):
    operator = rng.standard_normal((rows, 200)) * (rng.random((rows, 200)) < 0.3)
    operator[:, 1::2] -= 0.9 * operator[:, ::2]
    operator[:, 5], operator[:, 9] = 0, operator[:, 8]
    family = an.Subspaces(200, groups) if groups else an.SparseVectors(200)
    y = rng.standard_normal(rows)
    descent, proximal = (
        an.recover(convert_operator(operator), y, family, 1.0, method=method)
        for method in ("auto", "proximal_gradient")
    )
    assert descent.method == "conditional_gradient"
    assert descent.certified
    assert descent.objective == pytest.approx(proximal.objective, rel=2e-6)


@pytest.mark.parametrize("times", [np.arange(-7.0, 5), np.arange(3600.0), np.arange(4001.0) - 77.5])
def test_line_products_match_explicit_columns(times, rng):
    family, frequencies = an.Lines(times), np.c_[[-0.5, 0.0, 0.2, 0.20001]]
    family._takes_real_part = True
    columns = np.hstack([family.vectors(frequencies), *family.derivatives(frequencies)])
    column_scales = np.outer(*[np.linalg.norm(columns, axis=0)] * 2)
    products = family.products(frequencies, rng.standard_normal(len(times)), derivatives=True)
    assert np.abs((products.gram - columns.conj().T @ columns) / column_scales).max() < 1e-11
    assert np.abs((products.pseudo_gram - columns.T @ columns) / column_scales).max() < 1e-11


def test_norms_match_closed_forms(rng):
    X = gaussian(rng, (5, 8), is_complex=True)
    u, values, vt = np.linalg.svd(X, full_matrices=False)
    family = an.LowRank((5, 8))
    assert an.norm(X, family) == pytest.approx(values.sum(), rel=1e-5)
    assert an.dual_norm(X, family) == pytest.approx(values[0])
    np.testing.assert_allclose(an.shrink(X, family, 2.0), u * np.maximum(values - 2, 0) @ vt)
    assert np.vdot(family.best_atom(X), X) == pytest.approx(values[0])


def test_oracles_match_brute_force(rng):
    V = rng.standard_normal((5, 5))
    best = max(V[range(5), order].sum() for order in itertools.permutations(range(5)))
    assert an.dual_norm(V, an.Permutations(5)) == pytest.approx(best)
    for shape in [(5, 9), (9, 5), (1, 4), (13, 13)]:
        W, signs = rng.standard_normal(shape), list(itertools.product([-1, 1], repeat=shape[1]))
        best = np.abs(signs @ W.T).sum(axis=1).max()
        assert an.dual_norm(W, an.CutMatrices(shape)) == pytest.approx(best)
    values = np.polynomial.polynomial.polyval(np.linspace(-0.5, 1.1, 10**5), V.ravel())
    for signed, best in [(False, values.max()), (True, np.abs(values).max())]:
        family = an.Moments(24, (-0.5, 1.1), signed)
        assert best * (1 - 1e-12) <= an.dual_norm(V.ravel(), family) == pytest.approx(best)
        assert abs(family.best_atom(V.ravel()) @ V.ravel()) == pytest.approx(best)


@pytest.mark.parametrize("seed", range(6))
def test_spectrum_bound_is_valid_and_tight(seed):
    rng = np.random.default_rng(seed)
    times = rng.uniform(5, 45, 25) if seed % 2 else np.sort(rng.permutation(40)[:25]) + 5.0
    v = gaussian(rng, (25,), is_complex=True)
    waves = np.exp(-2j * np.pi * np.linspace(-0.5, 0.5, 20_001)[:, None] * times)
    frequencies, values, bound = Spectrum(times, 0.5, not seed % 2).find_peaks(v, 0.0)
    assert 1 <= bound / np.abs(waves @ v).max() < 1 + 1e-5
    np.testing.assert_allclose(values, np.exp(-2j * np.pi * np.c_[frequencies] * times) @ v, 1e-8)
    assert np.abs(values).max() == pytest.approx(bound, rel=1e-8)


@pytest.mark.parametrize("is_real", [False, True])
@pytest.mark.parametrize("is_periodic", [False, True])
def test_segmented_transform_matches_direct_sum(rng, is_real, is_periodic):
    times = rng.integers(20_000, size=7) + rng.random(7) * (not is_periodic)
    v, spectrum = gaussian(rng, (7,), not is_real), Spectrum(times, 0.5, is_periodic, is_real)
    nodes = spectrum.grid_spacing * np.arange(
        0 if is_real else -spectrum.half_size, spectrum.half_size + 1
    )
    expected = np.exp(-2j * np.pi * np.outer(nodes, spectrum.times)) @ v
    assert np.abs(spectrum.compute_table(v) - expected).max() < 1e-10 / 3 * np.abs(v).sum()


@pytest.mark.parametrize("shape", [(330, 310), (40, 500)])
def test_completion_bound_matches_full_svd(shape, rng):
    X = rng.standard_normal((shape[0], 3)) @ rng.standard_normal((3, shape[1]))
    observed = tuple(
        rng.integers(size, size=X.size // 3) for size in shape
    )  # unordered, with repeats
    y = X[observed] + 0.1 * rng.standard_normal(len(observed[0]))
    result = an.recover(an.Entries(observed, shape), y, an.LowRank(shape), 3.0)
    assert result.certified
    assert result.bound_kind == ("probabilistic" if min(shape) > 300 else "proved")
    assert np.linalg.norm(sp.coo_array((result.dual, observed), shape).toarray(), 2) <= 3 * (
        1 + 1e-12
    )
    residual = y - result.signal[observed]
    objective = residual @ residual / 2 + 3 * np.linalg.norm(result.signal, "nuc")
    assert result.dual @ (y - result.dual / 2) == pytest.approx(objective, rel=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: an.SparseVectors(0), "positive integers"),
        (lambda: an.LowRank((2, 3, 4)), "two axes"),
        (lambda: an.Subspaces(5, [[0, 5]]), r"groups\[0\]"),
        (lambda: an.Moments(3, (1, 0)), "lower first"),
        (lambda: an.Lines([0, 1e9]), "limit is"),
        (lambda: an.Grid(an.Moments(3), [0.0, 2.0]), "within the family's bounds"),
        (lambda: an.Grid(an.Lines(8), 10**12), "at most"),
        (lambda: an.Entries(([0], [3]), (2, 3)), r"indices\[1\]"),
    ],
)
def test_families_reject_invalid_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
