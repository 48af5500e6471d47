import numpy as np
import pytest

from benchmarks.alignment_peers import solve_by_enumeration, solve_unreduced_sdp, stack_all_shifts
from lowrank_sdp.apps.alignment import MultireferenceAlignment, _relaxation, shift_errors
from lowrank_sdp.apps.alignment._certificates import AlignedPairs
from lowrank_sdp.apps.alignment._fourier import ShiftGrid, to_spectra
from lowrank_sdp.datasets.alignment import make_shifted_signals
from lowrank_sdp.linalg.dense import gaussian

pytestmark = pytest.mark.filterwarnings("ignore::lowrank_sdp.apps.alignment.PureNoiseWarning")


def make_centered_rows(row_count, signal, noise, seed=0):
    Y = make_shifted_signals(row_count, signal, noise, random_state=seed).rows
    return Y - Y.mean(axis=-1, keepdims=True)


def fit_model(Y, **options):
    return MultireferenceAlignment("sdp", random_state=0, **options).fit(Y)


@pytest.mark.parametrize(
    ("row_count", "signal", "noise", "is_tight"),
    [(4, 5, 0.3, True), (6, 5, 2, False), (8, 4, 3, False), (5, np.eye(2, 4), 0.2, True)],
)
def test_bound_and_distance_match_unreduced_sdp(row_count, signal, noise, is_tight):
    Y = make_centered_rows(row_count, signal, noise, seed=row_count)
    model, (value, V), length = fit_model(Y), solve_unreduced_sdp(Y), Y.shape[-1]
    assert value * (1 - 1e-7) <= model.bound_ <= value * (1 + 1e-4)
    assert model.certified_ == is_tight
    selected_indices = (
        length * np.arange(row_count) + (model.shifts_ + np.arange(length)[:, None]) % length
    )
    agreement = sum(V[np.ix_(index, index)] for index in selected_indices)
    distance = 1 - agreement[np.triu_indices(row_count, 1)].mean()
    assert model.integrality_distance_ == pytest.approx(distance, abs=0.02)


@pytest.mark.parametrize("length", [5, 6])
def test_phase_correlation_matches_relaxation_without_nonnegativity(length):
    Y = make_centered_rows(4, length, 2)
    V = solve_unreduced_sdp(Y, nonnegative=False)[1].reshape(4, length, 4, length)
    shifts = MultireferenceAlignment("phase_correlation").fit(Y).shifts_
    np.testing.assert_array_equal(V[:, :, 0, 0].argmax(axis=1), shifts)


@pytest.mark.parametrize("options", [{}, {"max_iter": 1}, {"time_limit": 0}, {"max_shift": 1}])
def test_bound_is_valid_after_early_termination(rng, options):
    certified_count = 0
    for seed in range(25):
        Y = (
            make_centered_rows(rng.integers(2, 6), rng.integers(2, 8), rng.uniform(0.1, 2), seed)
            + seed % 2
        )
        model, optimum = fit_model(Y, **options), solve_by_enumeration(Y, options.get("max_shift"))
        total = stack_all_shifts(Y)[np.arange(len(Y)), model.shifts_].sum(axis=0)
        assert model.objective_ == pytest.approx(total @ total)
        assert model.objective_ * (1 - 1e-12) <= optimum <= model.bound_ * (1 + 1e-12)
        assert not model.certified_ or optimum <= model.objective_ * (1 + 1e-10)
        certified_count += model.certified_
    assert certified_count >= 3


def test_bounds_hold_at_arbitrary_shifts_and_duals(rng):
    tight_count = 0
    for seed in range(300):
        row_count, length = rng.integers(2, 6), rng.integers(2, 7)
        Y, _, shifts = make_shifted_signals(
            row_count, length, rng.uniform(0, 1.2), random_state=seed
        )
        Y -= Y.mean(axis=1, keepdims=True)
        shifts[0] += seed % 5 == 0
        pairs, optimum = (
            AlignedPairs(to_spectra(Y[:, None]), ShiftGrid(length), shifts),
            solve_by_enumeration(Y),
        )
        factors = 0.1 * gaussian(rng, (length // 2, row_count, 2), is_complex=True)
        assert min(pairs.compute_closed_form_bound(), pairs.compute_bound(factors)) >= optimum * (
            1 - 1e-12
        )
        tight_count += pairs.compute_closed_form_bound() == pairs.objective
    assert 50 < tight_count < 250


@pytest.mark.parametrize(
    ("row_count", "length", "noise"), [(150, 32, 0.7), (20_000, 32, 0.25), (8, 1001, 2)]
)
def test_large_inputs_are_certified(row_count, length, noise):
    Y, _, shifts = make_shifted_signals(row_count, length, noise, random_state=0)
    model = fit_model(Y)
    assert model.certified_
    assert model.integrality_distance_ == 0
    assert not shift_errors(model.shifts_, shifts, length).any()


def test_periodic_signal_is_certified():
    assert fit_model(make_centered_rows(5000, np.tile([1.0, 3, -2], 4), 0)).certified_


@pytest.mark.parametrize("scale", [1e-150, 1e-9, 1e9])
def test_certificate_is_invariant_to_scale_and_offset(scale):
    for Y in make_centered_rows(6, 5, 2, seed=6), make_centered_rows(10, 12, 0.4):
        reference, transformed = fit_model(Y), fit_model(scale * (Y + 1e4))
        assert transformed.certified_ == reference.certified_
        np.testing.assert_array_equal(transformed.shifts_, reference.shifts_)


def test_fit_rejects_sdp_above_memory_limit():
    with pytest.raises(ValueError, match=r'GB of memory.*method="auto"'):
        fit_model(make_centered_rows(5000, 32, 2))


def test_fit_warns_at_default_iteration_limit(monkeypatch):
    monkeypatch.setattr(_relaxation, "_MAX_ITER", 2)
    with pytest.warns(UserWarning, match="not solved to tol"):
        fit_model(make_centered_rows(8, 4, 3, seed=8))


def test_invalid_bound_is_not_reported_as_certified(monkeypatch):
    monkeypatch.setattr(
        AlignedPairs, "compute_closed_form_bound", lambda pairs: 0.99 * pairs.objective
    )
    with pytest.raises(ArithmeticError, match="invalid"):
        fit_model(make_centered_rows(8, 4, 3))
