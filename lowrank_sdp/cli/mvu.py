"""Flatten points that lie on a curved manifold, by maximum variance unfolding.

FILE has one point per row. Text and id columns are not features; they are copied
to the output. A .npy file may also hold images, with the shape (images,
height, width).

    lowrank-sdp mvu points.csv --n-neighbors 8 -o embedding.csv --figure unfolded.png
"""

import argparse
from typing import Any

import numpy as np

from lowrank_sdp.apps.mvu import MaximumVarianceUnfolding
from lowrank_sdp.arrays import Array
from lowrank_sdp.cli.files import add_file_arguments, open_figure
from lowrank_sdp.cli.parameters import add_parameters, get_parameters
from lowrank_sdp.cli.samples import add_sample_options, load_samples, name_columns
from lowrank_sdp.cli.summary import get_fitted_attributes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(
        parser, "a table or .npy", "each row's coordinates", "the embedding and its spectrum"
    )
    add_sample_options(parser)
    add_parameters(
        parser,
        MaximumVarianceUnfolding,
        n_components=(int, "the dimension of the result"),
        n_neighbors=(int, "the number of nearest neighbours per point"),
        method=(["auto", "exact", "laplacian"], "exact has a bound, and is slow past 300 points"),
        n_eigenvectors=(int, "the size of the Laplacian basis"),
        metric=(["euclidean", "precomputed"], "precomputed if FILE is a matrix of distances"),
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    if options.figure and options.n_components == 1:
        raise ValueError("The figure needs --n-components of at least 2.")
    samples = load_samples(options)
    X = samples.values
    if options.metric == "euclidean" and not options.columns and _is_distance_matrix(X):
        raise ValueError(
            f"{options.file} looks like a matrix of distances. Give --metric precomputed, or name "
            "the coordinates with --columns."
        )
    model = MaximumVarianceUnfolding(**get_parameters(options)).fit(X.reshape(len(X), -1))
    if options.output:
        parts = {"part": model.component_labels_} if model.n_connected_components_ > 1 else {}
        samples.save(options.output, name_columns("mvu", model.embedding_) | parts)
    if options.figure:
        from lowrank_sdp.plotting.mvu import plot_embedding, plot_spectrum

        with open_figure(options.figure, 2, (10, 4.5)) as (left, right):
            plot_embedding(model.embedding_, images=X if X.ndim == 3 else None, ax=left)
            plot_spectrum(model.eigenvalues_, right)
    return {
        **get_fitted_attributes(model, "method", "objective"),
        "bound": model.bound_ if model.method_ == "exact" else None,
        "explained_variance_ratio": model.explained_variance_ratio_[: options.n_components + 2],
        "outliers": int(model.outliers_.sum()),
        "short_circuits": len(model.short_circuits_),
        "connected_parts": model.n_connected_components_,
        **samples.summary(),
    }


def _is_distance_matrix(X: Array) -> bool:
    return X.shape == (len(X),) * 2 and not X.diagonal().any() and np.allclose(X, X.T, atol=0)
