import numpy as np
import pytest

from lowrank_sdp.linalg.dense import adjoint, gaussian, hermitian_part
from lowrank_sdp.linalg.projections import project_simplex, split_semidefinite


@pytest.mark.parametrize("total", [1e-9, 1.0, 50.0])
@pytest.mark.parametrize("shape", [(1,), (7,), (4, 3, 20)])
def test_simplex_projection_meets_the_optimality_conditions(rng, shape, total):
    points = rng.standard_normal(shape).round(1)
    nearest = project_simplex(points, total)
    assert nearest.min() >= 0
    np.testing.assert_allclose(nearest.sum(axis=-1), total)
    pull = points - nearest  # no vertex lies further along it than the projection does
    np.testing.assert_allclose((pull * nearest).sum(axis=-1), total * pull.max(axis=-1))


def test_simplex_projection_at_the_edges():
    np.testing.assert_allclose(project_simplex(np.array([1, -np.inf, 1])), [0.5, 0, 0.5])
    np.testing.assert_allclose(project_simplex(np.array([1e30, 0.0])), [1, 0])
    np.testing.assert_allclose(project_simplex(np.array([3, 1]), 0), [0, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_semidefinite_split_is_the_moreau_decomposition(rng, dtype):
    matrices = hermitian_part(gaussian(rng, (3, 6, 6), np.dtype(dtype).kind == "c"))
    matrices[1], matrices[2] = np.eye(6), -np.eye(6)
    positive, factors = split_semidefinite(np.tril(matrices).astype(dtype))
    negative = np.array([factor @ adjoint(factor) for factor in factors])
    assert positive.dtype == dtype
    assert np.linalg.eigvalsh(positive).min() > -1e-5
    np.testing.assert_allclose(positive - negative, matrices, atol=1e-5)
    np.testing.assert_allclose(positive @ negative, 0, atol=1e-5)
