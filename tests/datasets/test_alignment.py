import numpy as np
import pytest

from lowrank_sdp.datasets.alignment import make_shifted_signals


@pytest.mark.parametrize("signal", [7, np.arange(12.0).reshape(2, 6)])
def test_rows_are_shifted_copies_with_per_row_noise(signal):
    Y, signal, shifts = make_shifted_signals(3, signal, [0, 0, 1], max_shift=2, random_state=0)
    copies = np.array([np.roll(signal, shift, axis=-1) for shift in shifts])
    np.testing.assert_array_equal(Y[:2], copies[:2])
    assert (Y[2] != copies[2]).all()
    assert np.abs(shifts).max() <= 2


def test_fractional_shifts_are_exact_on_sinusoid():
    angles = 2 * np.pi * np.arange(8) / 8
    Y, _, shifts = make_shifted_signals(4, np.sin(angles), 0, fractional=True, random_state=0)
    np.testing.assert_allclose(Y, np.sin(angles - np.pi / 4 * shifts[:, None]), atol=1e-12)
