"""One small job for the solver and for each application, checked against a known answer.

Each returns what it fitted and its numbers. As a script, this file runs them on an installed
package, so it imports nothing else of the checkout; and it imports late, as the command does.
"""

import sys

import numpy as np


def _torus(side):
    import scipy.sparse as sp

    ring = sp.eye_array(side, k=1) + sp.eye_array(side, k=1 - side)
    return sp.csr_array(sp.kronsum(ring + ring.T, ring + ring.T))


def solve():
    import lowrank_sdp as sdp

    problem = sdp.Problem(_torus(20), diagonal=1.0)
    solution = sdp.solve(problem)
    assert solution.status == "optimal"
    assert np.isclose(solution.objective, -4 * 20**2)  # the torus is bipartite
    return (problem, solution), solution.factor


def solve_through_cvxpy():
    import cvxpy as cp

    import lowrank_sdp as sdp

    C, X = np.diag([3.0, 1, 2]), cp.Variable((3, 3), PSD=True)
    problem = cp.Problem(cp.Minimize(cp.trace(C @ X)), [cp.trace(X) == 1])
    assert np.isclose(problem.solve(solver=sdp.CvxpySolver()), 1)
    solution = sdp.solve(sdp.Problem(C, [np.eye(3)], [1]), method="clarabel")
    assert np.isclose(solution.objective, 1)
    return solution, X.value


def fair_pca():
    from lowrank_sdp.apps.fair_pca import FairPCA
    from lowrank_sdp.datasets.fair_pca import make_groups

    X, groups = make_groups(600, 30, 3, random_state=0)
    model = FairPCA(3, random_state=0).fit(X, sensitive_features=groups)
    assert np.isclose(model.objective_, model.bound_, rtol=0.05)
    return model, model.transform(X)


def maxcut():
    from lowrank_sdp.apps.maxcut import max_cut

    cut = max_cut(_torus(8), random_state=0)
    assert cut.value == 2 * 8**2
    return cut, cut.bound


def localization():
    from lowrank_sdp.apps.localization import SensorLocalization, aligned_rmse
    from lowrank_sdp.datasets.localization import make_positions, measure_distances

    truth = make_positions(120, random_state=0)
    model = SensorLocalization(random_state=0).fit(measure_distances(truth, random_state=1))
    assert aligned_rmse(model.embedding_, truth) < 0.03
    return model, model.embedding_


def mvu():
    from lowrank_sdp.apps.mvu import MaximumVarianceUnfolding

    rng = np.random.default_rng(0)
    X = rng.random((350, 2)) @ rng.standard_normal((2, 40))
    model = MaximumVarianceUnfolding().fit(X)
    assert model.explained_variance_ratio_[:2].sum() > 0.99
    return model, model.transform(X[:9] + 0.01)


def alignment():
    from lowrank_sdp.apps.alignment import MultireferenceAlignment

    Y = [np.roll([0.0, 1, 5, 2, 0, 0, -1, 0], shift) for shift in (0, 3, 6, 1)]
    model = MultireferenceAlignment(method="sdp", random_state=0).fit(Y)
    assert model.shifts_.tolist() == [0, 3, 6, 1]
    return model, model.signal_


def atomic_norm():
    from lowrank_sdp.apps.atomic_norm import LineSpectrum

    t = np.arange(64.0)
    model = LineSpectrum().fit(t[:, None], 3 * np.exp(2j * np.pi * 0.123 * t))
    assert np.allclose(model.frequencies_, [0.123])
    return model, model.amplitudes_


def microscopy():
    from lowrank_sdp.apps.microscopy import EmitterLocalization
    from lowrank_sdp.datasets.microscopy import make_scattered

    frames, truth = make_scattered(30, 4, random_state=0)
    model = EmitterLocalization(pixel_size=100).fit(frames)
    assert np.isclose(len(model.localizations_), len(truth), rtol=0.2)
    return model, np.asarray(model.localizations_["x"])


def sketch():
    from lowrank_sdp.apps.sketch import InnerProductSketch

    X = np.random.default_rng(0).standard_normal((100, 256)) / 16
    model = InnerProductSketch(bits=4, random_state=0).fit(X)
    products = model.inner_products(*[model.transform(X)] * 2)
    assert np.abs(products - X @ X.T).max() < 0.04
    return model, products


CORE = (solve, solve_through_cvxpy, fair_pca, maxcut)
JOBS = {
    job.__name__: job
    for job in (*CORE, localization, mvu, alignment, atomic_norm, microscopy, sketch)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or JOBS:
        JOBS[name]()
