"""Single-molecule imaging: eight tubes of 30 nm, drawn at 10 nm from pixels of 100 nm.

A TIFF stack replaces the simulation. It is scored against --truth, a table of frame
(from 0), x and y (nm). To save the molecules, use `lowrank-sdp microscopy`.
"""

import matplotlib.pyplot as plt
import pandas as pd

import lowrank_sdp as sdp
from lowrank_sdp import cli
from lowrank_sdp.apps import microscopy
from lowrank_sdp.datasets.microscopy import make_tubes
from lowrank_sdp.plotting.microscopy import plot_image, plot_score


def main(stack=None, *, truth=None, pixel_size=100.0, frames=12_000, output="microscopy.png"):
    if stack:
        movie, truth = stack, truth and sdp.read_table(truth).rename(columns=str.lower)
    else:
        movie, truth = make_tubes(frames, pixel_size=pixel_size, random_state=0)
    model = microscopy.EmitterLocalization(pixel_size).fit(movie)
    centroids = microscopy.centre_of_gravity(movie, pixel_size)
    found = {"Sparse": model.localizations_, "Centre of gravity": centroids}
    print(
        f"{len(model.localizations_):,} molecules in {model.n_frames_:,} frames. Spot σ "
        f"{model.psf_sigma_:.1f} nm, gain {model.gain_:.3g}, offset {model.offset_:.1f}, "
        f"background {model.background_.min():.0f} to {model.background_.max():.0f} photons."
    )

    layout = [[name for name in found for _ in range(2)]] * 2
    if truth is not None:
        layout.append(["precision", "recall", "jaccard", "f_score"])
    figure, axes = plt.subplot_mosaic(layout, figsize=(10, 2.5 * len(layout)), layout="constrained")
    field = [side * pixel_size for side in model.frame_shape_]
    resolution = max(pixel_size / 10, max(field) / 4000)
    for name, table in found.items():
        plot_image(microscopy.render(table, field, resolution), resolution, name, axes[name])
    if truth is not None:
        radii = range(5, 55, 5)
        scores = {name: microscopy.detection_scores(found[name], truth, radii) for name in found}
        print(pd.concat({name: table.iloc[1::2] for name, table in scores.items()}).round(3))
        for score in layout[-1]:
            plot_score(scores, score, axes[score])
    cli.save_figure(figure, output, dpi=72)
    print(f"Saved {output}")


if __name__ == "__main__":
    cli.run_script(main)
