"""The spot as a family of atoms, against quadrature, brute force and cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from lowrank_sdp.apps.atomic_norm import Grid, recover
from lowrank_sdp.apps.microscopy import (
    EmitterLocalization,
    PointSpreadAtoms,
    Spot,
    detection_scores,
)
from lowrank_sdp.atoms.protocol import Combination, Query
from lowrank_sdp.datasets.microscopy import make_scattered, make_tubes


def test_profile_matches_quadrature():
    expected = quad(norm(3.3, 1.2).pdf, 4, 5)[0]
    assert Spot(1.2).compute_profile(np.array(4), np.array(3.3)) == pytest.approx(expected)


def test_products_agree_with_finite_differences(rng):
    family = PointSpreadAtoms((14, 40), 1.1, rng.uniform(0, 2, (14, 40)))
    points, residual = rng.uniform(0, (14, 40), (6, 2)), rng.standard_normal(14 * 40)
    columns = np.hstack(
        [part.toarray() for part in (family.vectors(points), *family.derivatives(points))]
    )
    products = family.products(points, residual, derivatives=True)
    np.testing.assert_allclose(products.gram, columns.T @ columns, atol=1e-7)
    np.testing.assert_allclose(products.first, columns.T @ residual, atol=1e-7)
    np.testing.assert_allclose(products.second, family.curvatures(points, residual), atol=1e-5)


@pytest.mark.parametrize("sigma", [0.6, 1.1, 2.5])
def test_search_bound_is_valid_and_tight(sigma, rng):
    family = PointSpreadAtoms((9, 22), sigma, rng.uniform(0, 2, (9, 22)))
    for v in [*rng.standard_normal((5, 9, 22)), np.ones((9, 22)), -np.ones((9, 22))]:
        found = family.search(v, Query(np.inf, Combination.empty(), rng))
        grid_maximum = family.scan([np.linspace(0, 9, 700), np.linspace(0, 22, 1700)], v).max()
        attained = family.compute_alignments(found.parameters, v).max()
        assert grid_maximum <= found.bound <= attained + 1e-6


def test_grid_objective_matches_cvxpy_and_exceeds_gridless(rng):
    family = PointSpreadAtoms((10, 10), 1.1)
    image = family.combine(np.array([[4.2, 3.7], [5.1, 5.9]]), np.array([100.0, 60.0]))
    image = image + 0.3 * rng.standard_normal(100)
    grid = Grid(family, 21)
    points = np.stack(np.meshgrid(*grid.axes), axis=-1).reshape(-1, 2)
    weights = cp.Variable(len(points), nonneg=True)
    loss = cp.sum_squares(family.vectors(points) @ weights - image) / 2 + 0.3 * cp.sum(weights)
    expected = cp.Problem(cp.Minimize(loss)).solve(solver="CLARABEL")
    on_grid, gridless = (recover(None, image, atoms, 0.3) for atoms in (grid, family))
    assert on_grid.objective == pytest.approx(expected, rel=1e-5)
    assert gridless.certified
    assert gridless.bound <= gridless.objective * (1 + 1e-9) < on_grid.objective


def test_convex_fit_reports_molecules_and_gaps():
    frames, truth = make_tubes(8, 8, random_state=0)
    frames[:, 5, 5] = 60_000
    gridless, on_grid = (
        EmitterLocalization(method="convex", grid=grid, gain=2).fit(frames) for grid in (None, 10)
    )
    for model in (gridless, on_grid):
        assert detection_scores(model.localizations_, truth, 50)["jaccard"].item() > 0.9
        assert model.localizations_["photons"].sum() == pytest.approx(
            truth["photons"].sum(), rel=0.03
        )
        assert model.gaps_.shape == (8,)
        assert model.gaps_.max() <= 1e-4
    assert np.all(gridless.bounds_ <= on_grid.objectives_)
    np.testing.assert_allclose(on_grid.localizations_[["x", "y"]] % 10, 5)
    assert not hasattr(gridless.set_params(method="poisson").fit(frames), "gaps_")


@pytest.mark.parametrize("frames", [make_scattered(5, 0, random_state=0)[0], np.zeros((2, 9, 9))])
def test_blank_frames_give_no_rows(frames):
    assert EmitterLocalization(method="convex").fit(frames).localizations_.empty
