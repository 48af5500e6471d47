"""Compress vectors into short codes that keep their inner products and distances.

FILE has one vector per row; a .npy file may be larger than memory. The output
holds the sketch and the codes, in the order of the rows. `lowrank-sdp query`
searches it.

    lowrank-sdp sketch vectors.npy --bits 4 -o vectors.npz --figure errors.png
"""

import argparse
from typing import Any

import numpy as np

from lowrank_sdp.apps.sketch import InnerProductSketch
from lowrank_sdp.cli.files import ArchiveFile, FigureFile, InputFile, open_figure
from lowrank_sdp.cli.parameters import add_parameters, get_parameters
from lowrank_sdp.cli.samples import add_sample_options, load_samples
from lowrank_sdp.cli.summary import get_fitted_attributes

_ERROR_SAMPLE_SIZE = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=InputFile, metavar="FILE", help="a table or .npy")
    add("-o", "--output", type=ArchiveFile, metavar="NPZ", help="save the sketch and the codes")
    add("--figure", type=FigureFile, help="draw the errors of some inner products")
    add_sample_options(parser)
    add_parameters(
        parser,
        InnerProductSketch,
        bits=(float, "bits per dimension, from 1 to 16 (default: 4)"),
        eps=(float, "instead of bits: the maximum error, relative to the largest squared norm"),
        failure_probability=(float, "the probability that any pair exceeds eps"),
        max_axes=(int, "the maximum number of principal axes"),
        shrink=(bool, "at 2 bits or fewer, bias small products toward 0 for a lower RMS error"),
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    samples = load_samples(options, in_chunks=True)
    X, model = samples.values, InnerProductSketch(**get_parameters(options))
    named_vectors = samples.to_frame()
    codes = model.fit(named_vectors).transform(named_vectors)
    if options.output:
        model.save(options.output, codes)
    rows = np.unique(np.linspace(0, len(X) - 1, _ERROR_SAMPLE_SIZE).astype(int))
    vectors, pairs = X[rows].astype(float), np.triu_indices(len(rows), len(rows) > 1)
    exact, estimates = (vectors @ vectors.T)[pairs], model.inner_products(codes[rows])[pairs]
    if options.figure:
        from lowrank_sdp.plotting.sketch import plot_estimates

        with open_figure(options.figure) as ax:
            plot_estimates(exact, estimates, ax)
    return {
        **samples.summary(),
        **get_fitted_attributes(model, "code_size", "model_size"),
        "sample_rms_error": np.hypot.reduce(estimates - exact) / np.sqrt(len(exact)),
        "sample_worst_error": np.abs(estimates - exact).max(),
    }
