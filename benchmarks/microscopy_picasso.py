"""Picasso on one movie, for microscopy.py: run by a Python that has picassosr.

Arguments: a .npy movie, and the .npz to write. Picasso gets the true camera, and is run at
several settings, of which the caller keeps the most accurate.
"""

import itertools
import sys
import time

import numpy as np
from picasso.localize import localize_frames

CAMERA = {"Baseline": 100, "Sensitivity": 0.5, "Gain": 1, "Pixelsize": 100}


def time_localization(frames, box, gradient):
    settings = {"Box Size": box, "Min. Net Gradient": gradient}
    start = time.perf_counter()
    found = localize_frames(
        frames, None, settings, camera_info=CAMERA, fitting_method="gaussmle-spherical"
    )
    seconds = time.perf_counter() - start
    return seconds, np.column_stack([found["frame"], (found[["x", "y"]] + 0.5) * 100])


if __name__ == "__main__":
    movie = np.load(sys.argv[1])
    time_localization(movie[:20], 5, 1000)  # compile
    runs = [
        time_localization(movie, *setting) for setting in itertools.product((5, 7), (800, 2000))
    ]
    np.savez(sys.argv[2], *[table for _, table in runs], seconds=[seconds for seconds, _ in runs])
