"""Astigmatic spots give one molecule each, and round ones are not mistaken for them."""

import numpy as np
import pandas as pd
import pytest

from lowrank_sdp.apps.microscopy import EmitterLocalization, detection_scores
from lowrank_sdp.datasets.microscopy import make_astigmatic, make_frames, make_scattered, make_tubes


def fit_movie(frames, **options):
    return EmitterLocalization(gain=2, **options).fit(frames)


def compute_jaccard(model, truth):
    return detection_scores(model.localizations_, truth, 50)["jaccard"].item()


def simulate_diffraction(truth, frame_count, angle, rng):
    """Scalar diffraction through a pupil of NA 1.4 with one radian of astigmatism, at 670 nm."""
    kx, ky = np.meshgrid(*[np.fft.fftfreq(128, 100.0)] * 2)
    pupil = (kx + 1j * ky) * np.exp(-1j * np.radians(angle)) * 670 / 1.4
    kz = np.sqrt(np.maximum((1.515 / 670) ** 2 - kx**2 - ky**2, 0))
    light = np.full((frame_count, 64, 64), 30.0)
    for molecule in truth.itertuples():
        path = kz * molecule.z - kx * (molecule.x - 50) - ky * (molecule.y - 50)
        field = (np.abs(pupil) <= 1) * np.exp(1j * (2 * np.pi * path + (pupil**2).real))
        image = np.abs(np.fft.ifft2(field)) ** 2
        light[molecule.frame] += molecule.photons * image[:64, :64] / image.sum()
    return 100 + 2 * rng.poisson(light)


@pytest.mark.parametrize(
    ("frame_count", "density", "options"),
    [
        (20, 7, {}),
        (2, 7, {}),
        (6, 25, {}),
        (20, 7, {"photons": 50_000}),
        (20, 7, {"z_range": (-800, 800)}),
        (20, 7, {"z_range": (250, 251)}),
    ],
)
def test_astigmatic_spot_gives_one_molecule(frame_count, density, options):
    frames, truth = make_astigmatic(frame_count, density, random_state=0, **options)
    model = fit_movie(frames)
    assert model.psf_shape_ == "elliptical"
    assert compute_jaccard(model, truth) > 0.92


@pytest.mark.parametrize("angle", [0, 30])
def test_diffraction_pattern_gives_one_molecule_at_any_lens_angle(rng, angle):
    truth = make_astigmatic(25, 4, photons=5000, random_state=1)[1]
    model = fit_movie(simulate_diffraction(truth, 25, angle, rng))
    assert model.psf_angle_ == pytest.approx(angle, abs=2)
    assert len(model.localizations_) == pytest.approx(len(truth), rel=0.06)
    assert compute_jaccard(model, truth) > 0.85


def test_bead_scan_recovers_both_widths(tmp_path):
    widths = {"sigma_x": np.linspace(110, 220, 40), "sigma_y": np.linspace(220, 110, 40)}
    truth = pd.DataFrame({"frame": range(40), "x": 1510, "y": 1630, "photons": 20_000, **widths})
    model = fit_movie(make_frames(truth, (40, 32, 32), random_state=0))
    columns = ["x", "y", "photons", "sigma_x", "sigma_y"]
    np.testing.assert_allclose(model.localizations_[columns], truth[columns], rtol=0.05)
    model.to_csv(tmp_path / "molecules.csv")
    saved = pd.read_csv(tmp_path / "molecules.csv")
    np.testing.assert_allclose(saved["sigma2 [nm]"], truth["sigma_y"], rtol=0.05)


@pytest.mark.parametrize("density", [8, 25])
def test_crowded_filament_is_not_astigmatic(rng, density):
    frame = np.repeat(range(15), density)
    x, y = rng.uniform(300, 6100, len(frame)), rng.normal(3200, 12, len(frame))
    truth = {"frame": frame, "x": x, "y": y, "photons": rng.lognormal(7.3, 0.4, len(frame))}
    model = fit_movie(make_frames(truth, (15, 64, 64), random_state=0))
    assert model.psf_shape_ == "round"
    assert "sigma_x" not in model.localizations_


def test_dense_parallel_filaments_are_not_astigmatic():
    assert fit_movie(make_tubes(3, 450, random_state=0)[0]).psf_shape_ == "round"


def test_psf_shape_overrides_detection():
    frames, truth = make_scattered(10, 7, random_state=0)
    model = fit_movie(frames, psf_shape="elliptical")
    assert model.psf_shape_ == "elliptical"
    assert compute_jaccard(model, truth) > 0.95
    frames, truth = make_astigmatic(5, 7, random_state=0)
    assert len(fit_movie(frames, psf_shape="round").localizations_) > 1.3 * len(truth)


def test_convex_method_rejects_astigmatic_spots():
    with pytest.raises(ValueError, match="astigmatic"):
        fit_movie(make_astigmatic(5, 7, random_state=0)[0], method="convex")


def test_astigmatic_frames_match_published_count(data_directory):
    model = EmitterLocalization(160).fit(data_directory / "atomic/astigmatic_frames.tif")
    assert len(model.localizations_) == pytest.approx(856, rel=0.05)
