"""Simulated single-molecule movies."""

from typing import Any

import numpy as np
import pandas as pd

from lowrank_sdp.apps.microscopy import Spot
from lowrank_sdp.arrays import Array, Seed

_TUBE_COUNT, _TUBE_DIAMETER = 8, 30.0  # nm
_MOLECULES_PER_FRAME = 81_049 / 12_000
_LOG_BRIGHTNESS_STD = 0.3
_BATCH_PIXELS = 2**20
_DEFAULT_SIGMA = 1.1  # pixels
_FOCAL_OFFSET, _FOCAL_DEPTH = 250.0, 400.0  # nm


def make_tubes(
    n_frames: int = 12_000,
    density: float = _MOLECULES_PER_FRAME,
    *,
    shape: tuple[int, int] = (64, 64),
    pixel_size: float = 100.0,
    photons: float = 1500.0,
    random_state: Seed = None,
    **camera: Any,
) -> tuple[Array, pd.DataFrame]:
    """Simulate a movie of a bundle of 8 tubes, 30 nm wide, that meet at both ends.

    The defaults are the experiment in B. Recht, "The Algorithmic Frontiers of Atomic Norm
    Minimization": 81,049 molecules on 12,000 frames.

    Parameters
    ----------
    n_frames : int, default=12_000
        The number of frames.
    density : float, default=6.75
        The mean number of molecules per frame.
    shape : (int, int), default=(64, 64)
        The rows and columns of a frame.
    pixel_size : float, default=100.0
        The side of a pixel, in nm.
    photons : float, default=1500.0
        The mean brightness of a molecule.
    random_state : int, Generator or None
        The seed.
    **camera
        Passed to `make_frames`.

    Returns
    -------
    frames : ndarray of uint16, shape (n_frames, *shape)
    truth : DataFrame
        One row per molecule: frame, x and y in nm, and photons.

    Examples
    --------
    >>> frames, truth = make_tubes(10, density=7, random_state=0)
    >>> frames.shape, len(truth)
    ((10, 64, 64), 70)
    """
    rng = np.random.default_rng(random_state)
    count = round(n_frames * density)
    along, tube = rng.uniform(-1, 1, count), rng.integers(_TUBE_COUNT, size=count)
    across = (tube / (_TUBE_COUNT - 1) - 0.5) * (0.62 - 0.52 * along**2)
    across += 0.012 * np.sin(7 * along + 1.3 * tube) * (1 - along**2)
    # Labels sit on the tube's wall, and are seen from above.
    wall = _TUBE_DIAMETER / 2 * np.cos(rng.uniform(0, np.pi, count))
    height, width = np.multiply(shape, pixel_size)
    x = width * (0.5 + 0.38 * along - 0.4 * across) - 0.4 * wall
    y = height * (0.5 + 0.18 * along + 0.92 * across) + 0.92 * wall
    return _simulate_movie(
        {"x": x, "y": y}, photons, (n_frames, *shape), rng, pixel_size=pixel_size, **camera
    )


def make_scattered(
    n_frames: int,
    density: float,
    *,
    shape: tuple[int, int] = (64, 64),
    pixel_size: float = 100.0,
    photons: float = 1500.0,
    random_state: Seed = None,
    **camera: Any,
) -> tuple[Array, pd.DataFrame]:
    """Simulate a movie of uniformly distributed molecules.

    Parameters
    ----------
    n_frames, density, shape, pixel_size, photons, random_state, **camera
        As in `make_tubes`.

    Returns
    -------
    frames : ndarray of uint16, shape (n_frames, *shape)
    truth : DataFrame
        One row per molecule: frame, x and y in nm, and photons.
    """
    rng = np.random.default_rng(random_state)
    y, x = (rng.uniform(0, side * pixel_size, round(n_frames * density)) for side in shape)
    return _simulate_movie(
        {"x": x, "y": y}, photons, (n_frames, *shape), rng, pixel_size=pixel_size, **camera
    )


def _simulate_movie(
    molecules: dict[str, Array],
    photons: float,
    shape: tuple[int, int, int],
    rng: np.random.Generator,
    **camera: Any,
) -> tuple[Array, pd.DataFrame]:
    """Each molecule emits in one frame, with a log-normal brightness."""
    count = len(molecules["x"])
    frame = np.sort(rng.integers(shape[0], size=count))
    brightness = rng.lognormal(-(_LOG_BRIGHTNESS_STD**2) / 2, _LOG_BRIGHTNESS_STD, count)
    truth = pd.DataFrame({"frame": frame, **molecules, "photons": photons * brightness})
    return make_frames(truth, shape, random_state=rng, **camera), truth


def make_astigmatic(
    n_frames: int,
    density: float,
    *,
    shape: tuple[int, int] = (64, 64),
    pixel_size: float = 100.0,
    photons: float = 3000.0,
    z_range: tuple[float, float] = (-400.0, 400.0),
    random_state: Seed = None,
    **camera: Any,
) -> tuple[Array, pd.DataFrame]:
    """Simulate a movie of uniformly distributed molecules, imaged through a cylindrical lens.

    The widths along x and y follow the defocus curves σ₀·√(1 + ((z ± 250 nm) / 400 nm)²), with
    σ₀ = 1.1 pixels.

    Parameters
    ----------
    n_frames, density, shape, pixel_size, photons, random_state, **camera
        As in `make_tubes`.
    z_range : (float, float), default=(-400.0, 400.0)
        The range of the uniformly distributed depths, in nm.

    Returns
    -------
    frames : ndarray of uint16, shape (n_frames, *shape)
    truth : DataFrame
        One row per molecule: frame, x and y in nm, and photons; also z, sigma_x and sigma_y in nm.
    """
    rng = np.random.default_rng(random_state)
    count = round(n_frames * density)
    y, x = (rng.uniform(0, side * pixel_size, count) for side in shape)
    z = rng.uniform(*z_range, count)
    sigma_x, sigma_y = (
        _DEFAULT_SIGMA * pixel_size * np.hypot(1, (z + offset) / _FOCAL_DEPTH)
        for offset in (_FOCAL_OFFSET, -_FOCAL_OFFSET)
    )
    molecules = {"x": x, "y": y, "z": z, "sigma_x": sigma_x, "sigma_y": sigma_y}
    return _simulate_movie(
        molecules, photons, (n_frames, *shape), rng, pixel_size=pixel_size, **camera
    )


def make_frames(
    molecules: Any,
    shape: tuple[int, int, int],
    *,
    pixel_size: float = 100.0,
    psf_sigma: float | None = None,
    background: Any = None,
    gain: float = 2.0,
    offset: float = 100.0,
    read_noise: float = 1.5,
    random_state: Seed = None,
) -> Array:
    """Simulate the counts that a 16-bit camera records of the given molecules.

    Parameters
    ----------
    molecules : DataFrame or mapping
        Columns frame, x and y in nm, and photons. Optional columns sigma_x and sigma_y give each
        molecule its own widths, in nm.
    shape : (int, int, int)
        Frames, rows and columns.
    pixel_size : float, default=100.0
        The side of a pixel, in nm.
    psf_sigma : float, optional
        The spot's standard deviation in nm. By default, 1.1 pixels.
    background : float or array that broadcasts to ``shape``, optional
        Photons per pixel. By default it rises from 30 at the border to 45 near the centre.
    gain : float, default=2.0
        Counts per photon.
    offset : float, default=100.0
        Counts in the dark.
    read_noise : float, default=1.5
        Its standard deviation, in photons.
    random_state : int, Generator or None
        The seed.

    Returns
    -------
    ndarray of uint16, of shape ``shape``
    """
    rng = np.random.default_rng(random_state)
    spot = Spot(_DEFAULT_SIGMA if psf_sigma is None else psf_sigma / pixel_size)
    background = np.broadcast_to(
        _make_default_background(shape[1:]) if background is None else background, shape
    )
    table = pd.DataFrame(molecules).sort_values("frame", kind="stable")
    frame, x, y, photons = table[["frame", "x", "y", "photons"]].to_numpy(float).T
    stretch_x, stretch_y = (
        np.log(table[[name]].to_numpy(float) / (spot.sigma * pixel_size))
        if name in table
        else np.zeros((len(table), 1))
        for name in ("sigma_x", "sigma_y")
    )
    frames = np.empty(shape, np.uint16)
    rows, columns = np.arange(shape[1]), np.arange(shape[2])
    batch_size = max(_BATCH_PIXELS // (shape[1] * shape[2]), 1)
    for start in range(0, shape[0], batch_size):
        light = background[start : start + batch_size].astype(float)
        for index, image in enumerate(light, start):
            in_frame = slice(*np.searchsorted(frame, [index, index + 1]))
            centres_y, centres_x = y[in_frame, None] / pixel_size, x[in_frame, None] / pixel_size
            profiles_y = spot.compute_profile(rows, centres_y, stretch=stretch_y[in_frame])
            profiles_x = spot.compute_profile(columns, centres_x, stretch=stretch_x[in_frame])
            image += (profiles_y.T * photons[in_frame]) @ profiles_x
        electrons = rng.poisson(light) + rng.normal(0, read_noise, light.shape)
        frames[start : start + batch_size] = np.clip(
            np.rint(offset + gain * electrons), 0, 2**16 - 1
        )
    return frames


def _make_default_background(shape: tuple[int, ...]) -> Array:
    y, x = (np.linspace(0, 1, size) for size in shape)
    return 30 + 15 * np.exp(-((y[:, None] - 0.4) ** 2 + (x - 0.6) ** 2) / 0.15)
