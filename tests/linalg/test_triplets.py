import numpy as np
import pytest
import scipy.sparse as sp

from lowrank_sdp.linalg.triplets import Triplets


@pytest.mark.parametrize("density", [0.0, 0.1, 0.6])
def test_products_agree_with_scipy(rng, density):
    left = sp.random_array((7, 5), density=density, format="csr", rng=rng)
    right = sp.random_array((5, 9), density=density, format="csc", rng=rng)
    product, expected = Triplets.of(left).times(Triplets.of(right)), (left @ right).toarray()
    np.testing.assert_allclose(product.to_csr((7, 9)).toarray(), expected)
    np.testing.assert_allclose(product.to_csc((7, 9)).toarray(), expected)
    np.testing.assert_allclose(product.apply(np.arange(9.0), 7), expected @ np.arange(9.0))


def test_what_cancels_to_rounding_vanishes():
    terms = Triplets(np.zeros(4, int), np.array([0, 1, 0, 0]), np.array([0.1, 1e-30, 0.2, -0.3]))
    assert terms.summed(1e-13).value.tolist() == [1e-30]
