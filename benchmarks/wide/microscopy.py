"""A bleaching movie from another camera, beside centre of gravity, which is far less accurate."""

import numpy as np
import tifffile

from benchmarks.wide import Case
from lowrank_sdp.apps.microscopy import EmitterLocalization, centre_of_gravity
from lowrank_sdp.datasets.microscopy import make_scattered

FRAME_COUNTS = {"small": 20, "usual": 400, "large": 4000}
SHAPE, PIXEL_SIZE, DENSITY = (72, 100), 130, 15


def make_movie(n_frames, rng):
    bleaching = np.linspace(1, 0.5, n_frames)[:, None, None]
    camera = {"gain": 5.5, "offset": 400, "read_noise": 2.5, "pixel_size": PIXEL_SIZE}
    light = {"photons": 2500, "psf_sigma": 165, "background": bleaching * np.linspace(50, 110, 100)}
    return make_scattered(n_frames, DENSITY, shape=SHAPE, random_state=rng, **camera, **light)


def cases(size, rng, output_directory):
    frames, path = make_movie(FRAME_COUNTS[size], rng)[0], output_directory / "movie.tif"
    tifffile.imwrite(path, frames)
    yield Case(
        "Localize molecules",
        f"{len(frames):,} frames of {SHAPE[0]} × {SHAPE[1]}, {DENSITY} a frame",
        {"estimator": lambda: EmitterLocalization(PIXEL_SIZE).fit(frames)},
        "centre of gravity",
        lambda: centre_of_gravity(frames, PIXEL_SIZE),
        ["microscopy", path, "--pixel-size", PIXEL_SIZE, "-o", output_directory / "molecules.csv"],
        "scipy.ndimage, pandas, tifffile",
    )
