"""Export and rendering of a table of localizations."""

import math
import os

import numpy as np
import pandas as pd
from scipy import ndimage

from lowrank_sdp.arrays import Array
from lowrank_sdp.io.tables import write_table
from lowrank_sdp.memory import require_memory
from lowrank_sdp.parameters import positive

_THUNDERSTORM_COLUMNS = {
    "frame": "frame",
    "x": "x [nm]",
    "y": "y [nm]",
    "sigma": "sigma [nm]",
    "sigma_x": "sigma1 [nm]",
    "sigma_y": "sigma2 [nm]",
    "photons": "intensity [photon]",
    "background": "offset [photon]",
    "uncertainty": "uncertainty [nm]",
}


def write_thunderstorm(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Save localizations as CSV under ThunderSTORM's column names. Its frames count from 1.

    Parameters
    ----------
    table : DataFrame
        Localizations, with columns as in ``EmitterLocalization.localizations_``.
    path : path
        The file to write.
    """
    columns = [name for name in _THUNDERSTORM_COLUMNS if name in table]
    renamed = table[columns].assign(frame=table["frame"] + 1).rename(columns=_THUNDERSTORM_COLUMNS)
    renamed.insert(0, "id", np.arange(1, len(table) + 1))
    write_table(renamed.reset_index(drop=True), path)


def render(
    table: pd.DataFrame,
    field: tuple[float, float],
    resolution: float = 10.0,
    blur: float | None = None,
) -> Array:
    """A super-resolution image: molecules per pixel of ``resolution`` nm.

    Parameters
    ----------
    table : DataFrame
        Localizations, with columns x and y in nm.
    field : (float, float)
        The height and width of the field of view, in nm.
    resolution : float
        The side of a pixel of the image, in nm.
    blur : float, optional
        The standard deviation of a Gaussian blur in nm. By default, ``resolution``.

    Returns
    -------
    ndarray
        The blurred histogram of the positions, with y along the first axis.
    """
    resolution = positive("resolution", resolution)
    blur = resolution if blur is None else positive("blur", blur, or_zero=True)
    shape = [math.ceil(positive("field", side) / resolution - 1e-9) for side in field]
    require_memory(
        24 * shape[0] * shape[1],
        f"An image of {shape[0]} × {shape[1]} pixels",
        "Choose a coarser resolution.",
    )
    edges = [resolution * np.arange(size + 1) for size in shape]
    counts = np.histogram2d(table["y"], table["x"], edges)[0]
    return ndimage.gaussian_filter(counts, blur / resolution)
