import numpy as np
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure

from lowrank_sdp.apps.maxcut import max_cut
from lowrank_sdp.plotting.matrices import plot_completion, plot_sides


def test_the_blocks_off_the_diagonal_weigh_the_cut():
    weights = sp.triu(sp.random_array((80, 80), density=0.1, rng=0), 1)
    cut = max_cut(weights)
    cells = plot_sides(weights, cut, Figure().subplots()).collections[0].get_array()
    half = len(cells) // 2
    assert cells[:half, half:].sum() == pytest.approx(cut.value)


def test_gaps_are_blank_before_and_filled_after():
    given = np.array([[1.0, np.nan], [3.0, 5.0]])
    axes = plot_completion(given, np.zeros((2, 2)), Figure().subplots(1, 2))
    before, after = (ax.images[0].get_array() for ax in axes)
    assert before.mask.tolist() == np.isnan(given).tolist()
    assert after.tolist() == [[-1, -1], [1, 1]]
