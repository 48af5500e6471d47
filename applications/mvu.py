"""Unfold a Swiss roll and a turning photograph, and lower the dimension of a 40-cycle.

--images, a .npy file of shape (images, height, width), goes to `lowrank-sdp mvu` instead.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.manifold import trustworthiness

from lowrank_sdp import cli
from lowrank_sdp.apps.mvu import MaximumVarianceUnfolding, reduce_dimension
from lowrank_sdp.datasets.mvu import make_flat_swiss_roll, make_turning_images
from lowrank_sdp.plotting.mvu import plot_embedding, plot_spectrum


def fit_and_summarize(name, X, n_neighbors):
    start = time.perf_counter()
    model = MaximumVarianceUnfolding(n_neighbors=n_neighbors).fit(X)
    return model, {
        "data": name,
        "method": model.method_,
        "seconds": time.perf_counter() - start,
        "variance in 2 dimensions": model.explained_variance_ratio_[:2].sum(),
        "trustworthiness": trustworthiness(X, model.embedding_),
    }


def reduce_cycle_dimension(n=40):
    corners = np.eye(n)  # a simplex, in n − 1 dimensions
    edges = np.c_[np.arange(n), np.roll(np.arange(n), 1)]
    points = reduce_dimension(corners, edges)
    change = np.abs(np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1) - np.sqrt(2))
    print(f"A {n}-cycle goes from {n - 1} dimensions to {points.shape[1]};", end=" ")
    print(f"no edge changes by more than {change.max():.1g}.")


def main(*, points=2000, images=None, output="mvu.png"):
    if images:
        return cli.main(["mvu", images, "--n-neighbors", "4", "--figure", output])
    roll, flat = make_flat_swiss_roll(points, random_state=0)
    images, _ = make_turning_images(200)
    roll_model, roll_row = fit_and_summarize("Swiss roll", roll, n_neighbors=10)
    image_model, image_row = fit_and_summarize(
        "images", images.reshape(len(images), -1), n_neighbors=4
    )
    print(pd.DataFrame([roll_row, image_row]).to_string(index=False, float_format="{:.3f}".format))
    reduce_cycle_dimension()

    figure, axes = plt.subplots(
        2, 2, figsize=(9, 6), width_ratios=[2, 1], height_ratios=[1, 2], layout="constrained"
    )
    plot_embedding(roll_model.embedding_, flat[:, 0], ax=axes[0, 0]).set_title("Swiss roll")
    plot_embedding(image_model.embedding_, images=images, ax=axes[1, 0]).set_title("Images")
    plot_spectrum(roll_model.eigenvalues_, axes[0, 1])
    plot_spectrum(image_model.eigenvalues_, axes[1, 1])
    cli.save_figure(figure, output, dpi=80)
    print(f"Saved {output}")


if __name__ == "__main__":
    cli.run_script(main)
