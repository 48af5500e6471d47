"""Single-molecule localization beside centre of gravity and Picasso.

Sections: memory, accuracy, speed, picasso, convex, epfl, astigmatism. For picasso,
PICASSO_PYTHON names a Python that has picassosr, if this one does not.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import tifffile

from benchmarks.harness import Table, get_data_directory, peak_gigabytes, timed
from lowrank_sdp.apps.microscopy import EmitterLocalization, centre_of_gravity, detection_scores
from lowrank_sdp.datasets.microscopy import make_astigmatic, make_scattered, make_tubes
from lowrank_sdp.plotting.microscopy import plot_image

SCENES = {"scattered": make_scattered, "tubes": make_tubes}
STORM_ANALYSIS_COUNT = 856  # what that program finds in its own test movie


def compute_jaccard(found, truth):
    return float(detection_scores(found, truth, 50)["jaccard"].iloc[0])


def fit_movie(frames, **options):
    return EmitterLocalization(100, verbose=False, **options).fit(frames)


def measure_accuracy():
    table = Table(
        "Scene", "Emitters", "σ (nm)", "Jaccard", "Centre of gravity", "σ found", "Gain (2)"
    )
    cases = itertools.product(SCENES, [(7, 1000), (40, 400)], (100, 120, 140))
    for seed, (scene, (density, n_frames), sigma) in enumerate(cases, 100):
        frames, truth = SCENES[scene](n_frames, density, psf_sigma=sigma, random_state=seed)
        model = fit_movie(frames)
        scores = (
            compute_jaccard(model.localizations_, truth),
            compute_jaccard(centre_of_gravity(frames, 100), truth),
        )
        table.row(scene, density, sigma, *scores, f"{model.psf_sigma_:.1f}", model.gain_)


def measure_speed():
    table = Table("Movie", "Emitters", "σ (nm)", "Frames/s", "× centre of gravity", "On one thread")
    cases = [
        (n, d, s, 64)
        for d, sizes in [(7, (200, 1000, 12_000)), (40, (200, 1000))]
        for n in sizes
        for s in (100, 140)
    ]
    for n_frames, density, sigma, side in [*cases, (40, 7 * 64, 120, 512)]:
        make = make_tubes if side == 64 else make_scattered
        frames, _ = make(n_frames, density, shape=(side, side), psf_sigma=sigma, random_state=1)
        baseline, threaded, serial = (
            timed(partial(run, frames), budget=1.0)[0]
            for run in (
                partial(centre_of_gravity, pixel_size=100),
                fit_movie,
                partial(fit_movie, n_jobs=1),
            )
        )
        table.row(
            f"{n_frames} × {side}²",
            density,
            sigma,
            round(n_frames / threaded),
            threaded / baseline,
            serial / baseline,
        )


def measure_picasso():
    table = Table("Emitters", "Jaccard", "Frames/s", "Picasso's Jaccard", "Picasso's frames/s")
    python, script = (
        os.environ.get("PICASSO_PYTHON", sys.executable),
        Path(__file__).with_name("microscopy_picasso.py"),
    )
    for density in (7, 40):
        frames, truth = make_tubes(1000, density, psf_sigma=120, random_state=2)
        seconds, model = timed(partial(fit_movie, frames))
        with tempfile.TemporaryDirectory() as directory:
            movie, result = Path(directory, "movie.npy"), Path(directory, "result.npz")
            np.save(movie, frames)
            subprocess.run([python, "-P", script, movie, result], check=True)
            with np.load(result) as runs:
                score, picasso_seconds = max(
                    (
                        compute_jaccard(
                            pd.DataFrame(runs[f"arr_{k}"], columns=["frame", "x", "y"]).dropna(),
                            truth,
                        ),
                        time,
                    )
                    for k, time in enumerate(runs["seconds"])
                )
        table.row(
            density,
            compute_jaccard(model.localizations_, truth),
            round(1000 / seconds),
            score,
            round(1000 / picasso_seconds),
        )


def measure_convex():
    table = Table("Emitters", "Method", "Jaccard", "Largest gap", "Frames/s")
    for density, n_frames in [(7, 60), (40, 20)]:
        frames, truth = make_tubes(n_frames, density, psf_sigma=120, random_state=3)
        for name, grid in [("gridless", None), ("10 nm grid", 10)]:
            seconds, model = timed(
                partial(fit_movie, frames, method="convex", grid=grid), repeats=1
            )
            table.row(
                density,
                name,
                compute_jaccard(model.localizations_, truth),
                model.gaps_.max(),
                n_frames / seconds,
            )


def measure_memory():
    """The process's peak only rises, so this section runs first, and its movies grow."""
    table = Table("Frames", "File (MB)", "Peak resident (MB)", "Table (MB)")
    frames, _ = make_tubes(250, random_state=4)
    for repeats in (8, 32, 128):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "movie.tif")
            pages = itertools.chain.from_iterable([frames] * repeats)
            tifffile.imwrite(path, pages, shape=(250 * repeats, 64, 64), dtype=frames.dtype)
            model = fit_movie(path)
            sizes = path.stat().st_size, peak_gigabytes() * 2**30, model.localizations_.size * 8
            table.row(model.n_frames_, *(round(size / 1e6) for size in sizes))


def measure_epfl():
    frames = np.load(get_data_directory() / "atomic/epfl2013_bundled_tubes_hd_frames.npz")["frames"]
    seconds, model = timed(partial(fit_movie, frames), repeats=1)
    table = Table("Molecules", "Seconds", "σ (nm)", "Gain", "Offset", "Picture")
    figure_path = Path(tempfile.gettempdir(), "epfl_tubes.png")
    plot_image(model.render(), 10, ax=plt.subplots(figsize=(8, 8))[1]).figure.savefig(figure_path)
    table.row(
        len(model.localizations_),
        seconds,
        model.psf_sigma_,
        model.gain_,
        model.offset_,
        figure_path,
    )


def measure_astigmatism():
    table = Table("Astigmatic movie", "Spot model", "Molecules", "Expected", "Jaccard", "Seconds")
    stack = tifffile.imread(get_data_directory() / "atomic/astigmatic_frames.tif")
    movies = {"storm-analysis": (stack, None)}
    for density, frame_count in [(7, 1000), (25, 400)]:
        movies[f"{density} a frame"] = make_astigmatic(frame_count, density, random_state=100)
    for (name, (frames, truth)), shape in itertools.product(movies.items(), ("auto", "round")):
        seconds, model = timed(partial(fit_movie, frames, psf_shape=shape), repeats=1)
        found = model.localizations_
        reference = (
            (STORM_ANALYSIS_COUNT, "")
            if truth is None
            else (len(truth), compute_jaccard(found, truth))
        )
        table.row(name, model.psf_shape_, len(found), *reference, seconds)


if __name__ == "__main__":
    sections = {
        "memory": measure_memory,
        "accuracy": measure_accuracy,
        "speed": measure_speed,
        "picasso": measure_picasso,
        "convex": measure_convex,
        "epfl": measure_epfl,
        "astigmatism": measure_astigmatism,
    }
    fit_movie(make_tubes(20, random_state=0)[0], gain=2)  # compile
    for name in sys.argv[1:] or sections:
        sections[name]()
