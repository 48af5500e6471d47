import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

from lowrank_sdp.linalg.ky_fan import Approximation, negative_sum_bound
from tests.helpers import hermitian

SPECTRA = {
    "gap": np.r_[-3, -2, -1, np.linspace(0.5, 4, 517)],
    "tie": np.r_[-3, -2, 0, np.linspace(0.5, 4, 517)],
    "flat rest": np.r_[-3, -2, -1, np.zeros(517)],
    "definite": np.linspace(1, 4, 520),
}


@pytest.fixture(scope="module", params=[False, True], ids=["real", "complex"])
def axes(request):
    return np.linalg.qr(hermitian(np.random.default_rng(0), 520, request.param))[0]


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_a_good_hint_gives_a_tight_bound(rng, axes, spectrum, implicit):
    values = SPECTRA[spectrum]
    matrix = (axes * values) @ axes.conj().T
    hint = axes[:, :3] + 1e-6 * rng.standard_normal((520, 3))
    bound = negative_sum_bound(aslinearoperator(matrix) if implicit else matrix, hint, 1e-6, rng)
    assert -1e-12 <= np.minimum(values, 0).sum() - bound.value <= 1e-6
    assert (bound.failure_probability > 0) == implicit


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("columns", [slice(0), slice(1, 3), slice(0, 2), slice(100, 103)])
def test_a_hint_that_misses_an_eigenvector_is_found_out(rng, columns, implicit):
    values = np.r_[-3, -2, -1e-3, np.linspace(0.5, 4, 517)]
    matrix = sp.diags_array(values, format="csr")
    hint = np.eye(520)[:, columns]
    bound = negative_sum_bound(aslinearoperator(matrix) if implicit else matrix, hint, 1e-6, rng)
    assert -1e-12 <= -5.001 - bound.value <= 1e-6


def test_the_error_of_an_approximation_is_allowed_for(rng):
    """The cheaper matrix hides a negative eigenvalue, but by no more than it admits."""
    values = np.r_[-1, 5, -0.01, np.linspace(5, 9, 517)]
    exact, cheaper = (aslinearoperator(sp.diags_array(v)) for v in (values, values + 0.1))
    hint = np.eye(520, 2)
    bound = negative_sum_bound(exact, hint, 1e-6, rng, exact @ hint, Approximation(cheaper, 0.1))
    assert bound.value <= -1.01 + 1e-12
