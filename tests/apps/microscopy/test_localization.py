"""The self-calibrating estimator against simulated ground truth."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import j1
from sklearn.base import clone

from lowrank_sdp.apps.microscopy import (
    EmitterLocalization,
    UncertainGainWarning,
    centre_of_gravity,
    detection_scores,
)
from lowrank_sdp.datasets.microscopy import make_frames, make_scattered, make_tubes

# Many of these movies are too short to determine the gain.
pytestmark = pytest.mark.filterwarnings("ignore::lowrank_sdp.apps.microscopy.UncertainGainWarning")

GRID_Y, GRID_X = np.mgrid[:64, :64] / 63
BLEACHING = 0.2 + 3 * np.exp(-np.arange(60) / 20)[:, None, None]


def fit_movie(frames, **options):
    return EmitterLocalization(**options).fit(frames)


def compute_jaccard(model, truth):
    return detection_scores(model.localizations_, truth, 50)["jaccard"].item()


@pytest.fixture(scope="module")
def movie():
    return make_tubes(100, 7, random_state=0)


@pytest.mark.parametrize("sigma", [100, 140])
@pytest.mark.parametrize(("density", "n_frames", "min_jaccard"), [(7, 200, 0.95), (40, 40, 0.8)])
def test_overlapping_molecules_are_separated(density, n_frames, min_jaccard, sigma):
    frames, truth = make_tubes(n_frames, density, psf_sigma=sigma, random_state=1)
    model = fit_movie(frames)
    assert compute_jaccard(model, truth) >= min_jaccard
    centroids = detection_scores(centre_of_gravity(frames, 100), truth, 50)["jaccard"].item()
    assert 0.3 < centroids < compute_jaccard(model, truth) - 0.08


@pytest.mark.parametrize(
    "setting",
    [
        {"gain": 0.2},
        {"gain": 40, "offset": 2000},
        {"gain": 1, "read_noise": 10},
        {"gain": 1, "offset": 0, "read_noise": 0, "background": 0},
        {"gain": 0.5, "photons": 50_000},
        {"photons": 500, "background": 2, "read_noise": 0.5},
        {"photons": 5000, "background": 1000},
        {"psf_sigma": 65},
        {"psf_sigma": 300, "photons": 8000, "shape": (90, 90)},
        {"background": 10 + 190 * GRID_X},
        {"background": 20 + 100 * np.exp(-((GRID_X - 0.5) ** 2 + (GRID_Y - 0.4) ** 2) / 0.03)},
        {"background": 10 + np.exp(-np.arange(60) / 20)[:, None, None] * (60 + 80 * GRID_X)},
        {"photons": 8000, "background": BLEACHING * 1500 * (1 + GRID_X)},
        {"shape": (9, 301)},
    ],
)
def test_calibration_recovers_sigma_and_gain(setting):
    frames, truth = make_scattered(60, 7, random_state=2, **setting)
    model = fit_movie(frames)
    assert compute_jaccard(model, truth) > 0.94
    assert model.psf_sigma_ == pytest.approx(setting.get("psf_sigma", 110), rel=0.02)
    assert model.gain_ == pytest.approx(setting.get("gain", 2), abs=4 * model.gain_error_)
    assert model.gain_error_ < 0.2 * model.gain_


def test_calibration_separates_offset_read_noise_and_background():
    background = 5 + 20 * GRID_X
    frames, _ = make_scattered(
        400, 7, gain=3, offset=500, read_noise=4, background=background, random_state=3
    )
    model = fit_movie(frames)
    assert model.offset_ == pytest.approx(500, abs=6)
    assert model.read_noise_ == pytest.approx(4, abs=0.4)
    assert np.abs(model.background_ - background).mean() < 2


@pytest.mark.parametrize(("n_frames", "density"), [(1, 1), (1, 30), (2, 7), (5, 40)])
def test_fit_calibrates_on_few_frames(n_frames, density):
    frames, truth = make_scattered(n_frames, density, psf_sigma=130, random_state=4)
    model = fit_movie(frames.squeeze())
    assert compute_jaccard(model, truth) > 0.88
    assert model.psf_sigma_ == pytest.approx(130, rel=0.08)


@pytest.mark.parametrize(("x", "y"), [(1500, 900), (120, 150), (2950, 700)])
@pytest.mark.parametrize(("photons", "sigma"), [(1000, 100), (50_000, 110), (10_000, 200)])
def test_fit_localizes_single_molecule(x, y, photons, sigma):
    truth = {"frame": [0], "x": [x], "y": [y], "photons": [photons]}
    frames = make_frames(truth, (1, 20, 30), psf_sigma=sigma, background=30, random_state=0)
    assert compute_jaccard(fit_movie(frames), truth) == 1


@pytest.mark.parametrize("n_frames", [5, 20, 100])
def test_fit_resolves_movie_of_close_pairs(n_frames):
    frame = np.repeat(range(n_frames), 2)
    truth = pd.DataFrame({"frame": frame, "x": [1500, 1650] * n_frames, "y": 900, "photons": 1500})
    frames = make_frames(truth, (n_frames, 32, 32), background=30, random_state=1)
    assert compute_jaccard(fit_movie(frames), truth) > 0.9


@pytest.mark.parametrize("seed", range(6))
def test_gain_from_30_molecules_is_accurate_or_warns(seed):
    frames, _ = make_scattered(10, 3, random_state=seed)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = fit_movie(frames)
    categories = [warning.category for warning in caught]
    assert categories == [UncertainGainWarning] or model.gain_ == pytest.approx(2, rel=0.15)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n_frames", "gain"), [(10, 2), (150, None)])
def test_given_or_well_determined_gain_does_not_warn(n_frames, gain):
    frames, _ = make_scattered(n_frames, 3, random_state=1)
    assert fit_movie(frames, gain=gain).gain_ == pytest.approx(2, rel=0.15)


def test_fit_handles_duplicate_frames():
    frames, truth = make_scattered(1, 12, random_state=13)
    repeated = pd.concat([truth.assign(frame=frame) for frame in range(70)])
    assert compute_jaccard(fit_movie(np.tile(frames, (70, 1, 1))), repeated) > 0.9


def test_dense_movie_calibrates_accurately():
    frames, truth = make_tubes(4, 224, random_state=5)
    model = fit_movie(frames)
    assert model.psf_sigma_ == pytest.approx(110, rel=0.05)
    assert compute_jaccard(model, truth) > 0.4


def test_fit_calibrates_mostly_empty_movie():
    frames, _ = make_scattered(150, 0, random_state=6)
    frames[52:55], truth = make_scattered(3, 7, psf_sigma=190, random_state=6)
    assert compute_jaccard(fit_movie(frames), truth.assign(frame=truth["frame"] + 52)) > 0.85


@pytest.mark.parametrize("kind", ["airy", "defocused", "noiseless"])
def test_model_mismatch_does_not_split_spots(kind, rng):
    _, truth = make_scattered(30, 8, photons=6000, random_state=7)
    light = np.full((30, 64, 64), 35.0)
    for frame, x, y, photons in truth.itertuples(index=False):
        radius = np.hypot(63 * GRID_Y + 0.5 - y / 100, 63 * GRID_X + 0.5 - x / 100)
        sigma = 1.2 * rng.lognormal(0, 0.1 * (kind == "defocused"))
        gaussian = np.exp(-((radius / sigma) ** 2) / 2) / (2 * np.pi * sigma**2)
        light[frame] += photons * (
            (j1(1.15 * radius) / radius) ** 2 / np.pi if kind == "airy" else gaussian
        )
    assert (
        compute_jaccard(
            fit_movie(light if kind == "noiseless" else 100 + 2 * rng.poisson(light)), truth
        )
        > 0.95
    )


def test_static_molecule_error_matches_uncertainty():
    truth = pd.DataFrame({"frame": range(400), "x": 1050.0, "y": 720.0, "photons": 1500.0})
    frames = make_frames(truth, (400, 16, 24), background=30, random_state=8)
    found = fit_movie(frames, gain=2).localizations_
    assert found["frame"].tolist() == list(range(400))
    errors = (found[["x", "y"]] - [1050, 720]).to_numpy()
    assert np.abs(errors.mean(axis=0)).max() < 0.8
    assert errors.std() == pytest.approx(found["uncertainty"].mean(), rel=0.08)
    assert found["photons"].mean() == pytest.approx(1500, rel=0.02)


@pytest.mark.parametrize(
    "frames",
    [
        make_scattered(200, 0, random_state=9)[0],
        make_scattered(1, 0, random_state=9)[0],
        make_scattered(50, 0, background=0.3, read_noise=0, random_state=9)[0],
        make_scattered(20, 0, background=10 + 190 * GRID_X, random_state=9)[0],
        np.zeros((3, 20, 20)),
        np.full((3, 20, 20), 65535, np.uint16),
    ],
)
def test_blank_frames_give_no_rows(frames):
    model = fit_movie(frames)
    assert model.localizations_.empty
    assert np.isnan(model.psf_sigma_)
    assert not model.render().any()


@pytest.mark.parametrize("density", [0, 7])
@pytest.mark.parametrize("defect", ["hot", "cosmic", "patches", "dead", "padding"])
def test_defects_do_not_become_molecules(defect, density, rng):
    frames, truth = make_tubes(40, density, random_state=10)
    frame, row, column = rng.integers(40, size=200), *rng.integers(64, size=(2, 200))
    if defect == "hot":
        frames[:, row[:20], column[:20]] += np.geomspace(60, 60_000, 20).astype(np.uint16)
        frames[:, 0, 0] = 5000
    elif defect == "cosmic":
        frames[frame, row, column] = rng.choice([600, 9000, 65535], 200)
    elif defect == "patches":
        frames[:, 3:6, 10:13], frames[:, 58:60, 50:52] = 65535, 4000
        frames[:, :, 2] += 300
    elif defect == "dead":
        frames[:, row[:30], column[:30]] = 0
    else:
        frames = np.pad(frames, ((0, 2), (0, 12), (0, 9)))
    assert compute_jaccard(fit_movie(frames), truth) > 0.95


@pytest.mark.parametrize("photons", [20_000, 200_000])
def test_saturated_molecule_is_not_split(photons):
    frames, truth = make_scattered(30, 5, photons=photons, random_state=11)
    assert compute_jaccard(fit_movie(np.minimum(frames, 4095)), truth) > 0.95


TRUE_PARAMETERS = {"psf_sigma": 110, "gain": 2, "offset": 100, "read_noise": 1.5, "background": 30}


@pytest.mark.parametrize(
    "names",
    [
        *([name] for name in TRUE_PARAMETERS),
        ["offset", "read_noise"],
        ["offset", "background"],
        ["gain", "offset"],
        TRUE_PARAMETERS,
    ],
)
def test_given_values_are_used(names):
    frames, truth = make_scattered(60, 7, background=30, random_state=12)
    model = fit_movie(frames, **{name: TRUE_PARAMETERS[name] for name in names})
    for name in names:
        assert getattr(model, f"{name}_") == pytest.approx(TRUE_PARAMETERS[name])
    assert compute_jaccard(model, truth) > 0.97
    assert model.localizations_["photons"].mean() == pytest.approx(1500, rel=0.12)


@pytest.mark.parametrize(
    ("scale", "shift", "dtype"), [(1e-9, 0, "f8"), (1e9, 0, "f4"), (1, 1e9, "f8"), (1, -500, ">i2")]
)
def test_fit_is_invariant_to_scale_and_offset(movie, scale, shift, dtype):
    frames, _ = movie
    expected = fit_movie(frames).localizations_
    scaled = fit_movie(
        (frames * float(scale) + shift).astype(dtype), pixel_size=100 * scale
    ).localizations_
    scaled[["x", "y"]] /= scale
    assert detection_scores(scaled, expected, 2)["jaccard"].item() > 0.98
    assert scaled["photons"].median() == pytest.approx(expected["photons"].median(), rel=0.01)


def test_threaded_fit_matches_serial_on_read_only_input(movie, capsys):
    frames = movie[0].astype(np.float32)
    frames.flags.writeable = False
    serial = EmitterLocalization(n_jobs=1).fit(frames)
    threaded = clone(serial).set_params(n_jobs=2, verbose=True).fit(frames)
    pd.testing.assert_frame_equal(serial.localizations_, threaded.localizations_)
    assert "100/100" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        (np.ones((5, 20, 20, 3)), {}, "colour"),
        (np.ones((20, 20, 3)), {}, "colour"),
        (np.ones((5, 2, 20, 20)), {}, "channels"),
        (np.ones((0, 20, 20)), {}, "at least one frame"),
        (np.full((2, 20, 20), np.nan), {}, "NaN"),
        (np.broadcast_to(np.uint16(1), (10**6, 10**6)), {}, "memory"),
        (np.ones((20, 20)), {"pixel_size": 0}, "pixel_size"),
        (np.ones((20, 20)), {"psf_sigma": 1.2}, "in nm"),
        (np.ones((20, 20)), {"gain": "high"}, "gain"),
        (np.ones((20, 20)), {"background": np.ones((3, 3))}, "background"),
        (np.ones((20, 20)), {"method": "best"}, "method"),
        (np.ones((20, 20)), {"grid": 10}, "convex"),
        (np.ones((20, 20)), {"method": "convex", "grid": 1e-7}, "in nm"),
    ],
)
def test_fit_rejects_invalid_input(frames, options, message):
    with pytest.raises(ValueError, match=message):
        fit_movie(frames, **options)


def test_fit_resolves_epfl_tubes(data_directory):
    frames = np.load(data_directory / "atomic/epfl2013_bundled_tubes_hd_frames.npz")["frames"]
    found = fit_movie(frames[:50]).localizations_
    # Eight tubes cross this strip obliquely. The optics blur each over 400 nm of it.
    y = np.sort(found["y"][abs(found["x"] - 4200) < 30])
    tubes = [tube for tube in np.split(y, np.flatnonzero(np.diff(y) > 100) + 1) if len(tube) > 3]
    assert len(tubes) == 8
    assert np.median([tube.std() for tube in tubes]) < 35


@pytest.mark.parametrize(
    ("sigma", "side", "density", "photons", "seed"),
    [
        (400, 48, 2, 1e5, 0),
        (200, 20, 1, 1e5, 1),
        (200, 20, 1, 3e5, 0),
        (110, 12, 1, 3e5, 1),
        (130, 16, 2, 1e5, 0),
        (130, 16, 2, 3e5, 0),
    ],
)
def test_bright_spots_in_small_frame_give_no_false_positives(sigma, side, density, photons, seed):
    frames, truth = make_scattered(
        20, density, shape=(side, side), photons=photons, psf_sigma=sigma, random_state=seed
    )
    model = fit_movie(frames)
    assert model.psf_sigma_ == pytest.approx(sigma, rel=0.02)
    assert compute_jaccard(model, truth) > 0.94
    assert model.localizations_["photons"].min() > photons / 30


@pytest.mark.parametrize(
    ("n_frames", "density", "sigma"), [(100, 7, 110), (40, 40, 110), (100, 1, 110), (1, 7, 200)]
)
def test_fit_rejects_inverted_movie(n_frames, density, sigma):
    frames, _ = make_tubes(n_frames, density, psf_sigma=sigma, random_state=0)
    with pytest.raises(ValueError, match="inverted"):
        fit_movie(65535 - frames)


def test_fit_accepts_vignetting():
    field = 2000 / (1 + np.exp(40 * (np.hypot(GRID_Y - 0.5, GRID_X - 0.5) - 0.5)))
    assert fit_movie(make_scattered(1, 0, background=field, random_state=0)[0]).n_frames_ == 1


def test_fit_accepts_static_dark_spots():
    frames, truth = make_scattered(40, 1, background=300, photons=3000, random_state=0)
    frames[:, 10:14, 20:24] = frames[:, 40:44, 50:54] = 100
    assert detection_scores(fit_movie(frames).localizations_, truth, 50)["recall"].item() > 0.9


def test_fit_rejects_sigma_out_of_range(movie):
    for frames in (make_scattered(20, 7, psf_sigma=35, random_state=0)[0], movie[0].T):
        with pytest.raises(ValueError, match="too sharp"):
            fit_movie(frames)
    wide = make_scattered(15, 2, shape=(128, 128), photons=3e4, psf_sigma=700, random_state=0)[0]
    with pytest.raises(ValueError, match="too wide"):
        fit_movie(wide)
