"""A movie in a Dask array gives a result bitwise identical to that of the array in memory."""

import numpy as np
import pandas as pd
import pytest

from lowrank_sdp.apps.microscopy import EmitterLocalization, centre_of_gravity
from lowrank_sdp.datasets.microscopy import make_scattered, make_tubes

da = pytest.importorskip("dask.array")

ALL_FRAMES = make_tubes(130, 7, random_state=0)[0]
IS_SELECTED = (np.arange(130) < 35) | (np.arange(130) >= 65)
FRAMES = ALL_FRAMES[IS_SELECTED]

CHUNKINGS = {
    "uneven": lambda: da.from_array(FRAMES, ((1, 0, 70, 29), 64, 64)),
    "tiles": lambda: da.from_array(FRAMES, (45, 30, 40)),
    "unknown lengths": lambda: da.from_array(ALL_FRAMES, (20, 64, 33))[
        da.from_array(IS_SELECTED, 20)
    ],
    "unknown width": lambda: da.from_array(FRAMES, 40)[:, :, da.ones(64, dtype=bool, chunks=40)],
}


def assert_models_equal(model, local):
    pd.testing.assert_frame_equal(model.localizations_, local.localizations_, check_exact=True)
    assert (model.n_frames_, model.gain_) == (local.n_frames_, local.gain_)
    assert np.array_equal(model.background_, local.background_)


@pytest.fixture(scope="module")
def local():
    return EmitterLocalization().fit(FRAMES)


@pytest.mark.parametrize("chunking", CHUNKINGS)
def test_any_chunking_matches_local_fit(chunking, local):
    assert_models_equal(EmitterLocalization().fit(CHUNKINGS[chunking]()), local)


def test_convex_baseline_and_sparse_movie_match_local_fit():
    frames = make_scattered(5, 3, shape=(24, 24), random_state=0)[0]
    lazy = da.from_array(frames, (2, 10, 24))
    model, local = (EmitterLocalization(method="convex", gain=2).fit(f) for f in (lazy, frames))
    assert_models_equal(model, local)
    assert np.array_equal(model.bounds_, local.bounds_)
    pd.testing.assert_frame_equal(centre_of_gravity(lazy, 100), centre_of_gravity(frames, 100))
    sparse = make_scattered(300, 0.03, random_state=1)[0]
    assert_models_equal(
        *(EmitterLocalization().fit(f) for f in (da.from_array(sparse, 70), sparse))
    )


def test_nan_error_reports_global_frame_index():
    frames = FRAMES.astype(float)
    frames[93, 5, 5] = np.nan
    with pytest.raises(ValueError, match=r"between frames 9\d and 9\d"):
        EmitterLocalization().fit(da.from_array(frames, (10, 64, 64)))


def test_fit_survives_worker_loss(cluster, local):
    # Calibration does not sample this block of one frame, so the worker dies while localizing.
    frames = da.from_array(FRAMES, ((49, 1, 50), 64, 64))
    assert_models_equal(EmitterLocalization().fit(cluster.losing_a_worker(frames, block=1)), local)


def test_fit_streams_movie_exceeding_worker_memory(cluster):
    """Extended precision takes the most bytes for the least work."""
    block = make_scattered(16, 8, shape=(256, 256), random_state=0)[0]
    repeats = 3 * cluster.memory_limit // (block.size * np.longdouble().itemsize) + 1
    stored = da.concatenate([da.from_array(block, -1)] * repeats)
    frames = stored.map_blocks(convert_to_longdouble, dtype=np.longdouble)
    assert frames.nbytes > 3 * cluster.memory_limit
    found = EmitterLocalization().fit(frames).localizations_
    tables = found.assign(frame=found["frame"] % 16).to_numpy().reshape(repeats, -1, 7)
    assert tables.shape[1] == pytest.approx(16 * 8, abs=2)
    assert (tables == tables[0]).all()


def convert_to_longdouble(block):
    return block.astype(np.longdouble)
