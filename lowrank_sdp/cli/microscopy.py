"""Find single molecules in a movie, overlapping ones too. The camera is
calibrated from the movie.

FILE holds raw camera counts: a TIFF stack, or a .npy array of shape (frames,
rows, columns). The output has ThunderSTORM's columns: nm, and frames from 1.

    lowrank-sdp microscopy movie.tif --pixel-size 100 -o molecules.csv --figure image.png
"""

import argparse
from typing import Any

from lowrank_sdp.apps import microscopy
from lowrank_sdp.cli.files import add_file_arguments, open_figure
from lowrank_sdp.cli.parameters import add_parameters, get_parameters
from lowrank_sdp.cli.summary import get_fitted_attributes
from lowrank_sdp.io.tables import is_npy, read_npy

_MAX_IMAGE_SIDE = 2000  # pixels


def _parse_series(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(
        parser, "a TIFF stack or .npy", "the molecules", "the super-resolution image"
    )
    selection = parser.add_argument_group("required if a TIFF file holds several; indices from 0")
    selection.add_argument(
        "--series", type=_parse_series, metavar="N", help="the series, or 'all' to concatenate them"
    )
    selection.add_argument("--channel", type=int, metavar="N", help="the channel or colour")
    selection.add_argument("--plane", type=int, metavar="N", help="the plane of a z-stack")
    add_parameters(
        parser,
        microscopy.EmitterLocalization,
        pixel_size=(float, "the side of a camera pixel in the specimen, in nm"),
        method=(["poisson", "convex"], "convex has a bound, and is far slower"),
        psf_shape=(["auto", "round", "elliptical"], "elliptical for astigmatic spots"),
        psf_sigma=(float, "the spot's standard deviation in nm; like the next four, estimated"),
        gain=(float, "counts per photon"),
        offset=(float, "counts in the dark"),
        read_noise=(float, "its standard deviation, in photons"),
        background=(float, "photons per pixel"),
        grid=(float, "for convex: the grid spacing of the positions, in nm"),
        alpha=(float, "for convex: the penalty, in standard deviations of the noise"),
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    frames = read_npy(options.file) if is_npy(options.file) else options.file
    model = microscopy.EmitterLocalization(**get_parameters(options))
    model.fit(frames, series=options.series, channel=options.channel, plane=options.plane)
    if options.output:
        model.to_csv(options.output)
    if options.figure:
        from lowrank_sdp.plotting.microscopy import plot_image

        resolution = options.pixel_size * max(0.1, max(model.frame_shape_) / _MAX_IMAGE_SIDE)
        with open_figure(options.figure, size=(7, 7)) as ax:
            plot_image(model.render(resolution), resolution, ax=ax)
    return {
        "molecules": len(model.localizations_),
        "frames": model.n_frames_,
        "pixel_size": options.pixel_size,
        **get_fitted_attributes(model, "psf_shape", "psf_sigma", "gain", "offset", "read_noise"),
        "background": model.background_.mean(),
        "largest_gap": model.gaps_.max() if options.method == "convex" else None,
    }
