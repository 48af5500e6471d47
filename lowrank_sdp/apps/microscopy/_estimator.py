"""The single-molecule localization estimator."""

import math
import os
import warnings
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from lowrank_sdp.apps.microscopy import _width
from lowrank_sdp.apps.microscopy._calibration import calibrate_movie
from lowrank_sdp.apps.microscopy._calibration_update import CalibrationEstimate, GivenParameters
from lowrank_sdp.apps.microscopy._chunks import (
    ATOM_COLUMNS,
    COLUMNS,
    ELLIPSE_COLUMNS,
    ChunkResult,
    localize_chunk,
)
from lowrank_sdp.apps.microscopy._convex import ConvexLocalizer
from lowrank_sdp.apps.microscopy._movie import Movie, open_movie
from lowrank_sdp.apps.microscopy._table import render, write_thunderstorm
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.parallel import thread_count
from lowrank_sdp.model.inputs import numbers
from lowrank_sdp.parameters import fraction, positive, require_choice
from lowrank_sdp.progress import Progress

_LENGTH_COLUMNS = ("x", "y", "uncertainty", "sigma", *ELLIPSE_COLUMNS)
#: A larger relative standard error of the gain gives an `UncertainGainWarning`.
_MAX_GAIN_ERROR = 0.1
_MIN_GRID_SPACING = 1e-3  # pixels


class UncertainGainWarning(UserWarning):
    """The movie does not determine the camera's gain, and so the photon counts, accurately."""


class EmitterLocalization(BaseEstimator):
    """Self-calibrating localization of single molecules, including overlapping ones.

    Each frame is a smooth background plus a sparse sum of Gaussian spots, seen through a camera
    that records offset + gain × (Poisson photons + read noise).

    Parameters
    ----------
    pixel_size : float, default=100.0
        The side of a camera pixel in the specimen, in nm.
    method : {"poisson", "convex"}, default="poisson"
        "poisson" maximises the likelihood by local search. "convex" solves each frame's
        atomic-norm problem and reports its duality gap; it is far slower.
    psf_shape : {"auto", "round", "elliptical"}, default="auto"
        "elliptical" fits two widths to each molecule, as astigmatic spots need. "auto" does so
        if the spots are elongated along common axes.
    psf_sigma : float, optional
        The spot's standard deviation, in nm. Like the next four, it is estimated unless given.
    gain : float, optional
        Camera counts per photon.
    offset : float, optional
        Camera counts in the dark.
    read_noise : float, optional
        Its standard deviation, in photons.
    background : float or array of a frame's shape, optional
        Photons per pixel, the same in every frame.
    grid : float, optional
        For "convex": allow molecules only on a grid of this spacing, in nm.
    alpha : float, default=4.0
        For "convex": the penalty, in standard deviations of the noise.
    tol : float, default=1e-4
        For "convex": the relative duality gap to reach.
    n_jobs : int or None, default=-1
        The thread count, as in joblib. The result does not depend on it.
    verbose : bool, optional
        Whether to show a progress bar. By default, for long work at a terminal.

    Attributes
    ----------
    localizations_ : DataFrame
        One row per molecule: frame (from 0); x and y in nm, x along columns, with the first
        pixel's centre at half ``pixel_size``; photons; uncertainty, the standard error of each
        coordinate in nm; sigma, its width in nm; and the background under it in photons a pixel.
        Elliptical spots add their two widths, sigma_x and sigma_y; sigma is the geometric mean.
    n_frames_ : int
        The number of frames.
    frame_shape_ : (int, int)
        The rows and columns of a frame.
    psf_shape_ : {"round", "elliptical"}
        The spot model that was fitted.
    psf_angle_ : float
        The axis of sigma_x, in degrees from x towards y, −45 to 45. NaN for round spots.
    psf_sigma_, gain_, offset_, read_noise_ : float
        The calibration. NaN where the movie does not determine it, e.g. if blank. Read noise too
        faint to measure is NaN and counts as background, and ``offset_`` is then low by
        gain × its variance.
    psf_sigma_error_, gain_error_ : float
        Their standard errors. The gain's relative error is also that of every photon count;
        above 10% it gives an `UncertainGainWarning`.
    background_ : ndarray
        The background's mean over time, in photons per pixel.
    atoms_ : DataFrame
        For "convex": the solution itself (frame, x, y, weight), before close atoms are merged
        and their photons refitted.
    objectives_, bounds_, gaps_ : ndarray
        For "convex": each frame's objective, a lower bound on it, and their relative gap.

    Examples
    --------
    >>> from lowrank_sdp.datasets.microscopy import make_tubes
    >>> frames, truth = make_tubes(n_frames=100, psf_sigma=120, random_state=0)
    >>> model = EmitterLocalization(pixel_size=100).fit(frames)
    >>> round(model.psf_sigma_, -1), model.render().shape
    (120.0, (640, 640))
    """

    def __init__(
        self,
        pixel_size: float = 100.0,
        *,
        method: str = "poisson",
        psf_shape: str = "auto",
        psf_sigma: float | None = None,
        gain: float | None = None,
        offset: float | None = None,
        read_noise: float | None = None,
        background: Any = None,
        grid: float | None = None,
        alpha: float = 4.0,
        tol: float = 1e-4,
        n_jobs: int | None = -1,
        verbose: bool | None = None,
    ) -> None:
        self.pixel_size = pixel_size
        self.method = method
        self.psf_shape = psf_shape
        self.psf_sigma = psf_sigma
        self.gain = gain
        self.offset = offset
        self.read_noise = read_noise
        self.background = background
        self.grid = grid
        self.alpha = alpha
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        frames: Any,
        y: None = None,
        *,
        series: int | str | None = None,
        channel: int | None = None,
        plane: int | None = None,
    ) -> Self:
        """Calibrate on ``frames`` and localize them.

        Parameters
        ----------
        frames : array-like or path
            Camera counts: a TIFF stack, one frame, or an array of shape (frames, rows, columns),
            which may be lazy (a memory map, HDF5, Zarr). A Dask array is localized by Dask's
            workers, with the same result.
        y : None
            Ignored.
        series : int or "all", optional
            The series of a TIFF file that holds several. "all" concatenates them in time.
        channel, plane : int, optional
            The channel and the plane of a TIFF file that holds several.

        Returns
        -------
        self
        """
        with open_movie(frames, series=series, channel=channel, plane=plane) as movie:
            given, convex = self._validate_given_parameters(movie), self._make_convex_localizer()
            estimate = calibrate_movie(movie, given, thread_count(self.n_jobs))
            is_elliptical = estimate.calibration.spot.astigmatism is not None
            if is_elliptical and convex is not None:
                raise ValueError(
                    'The spots are astigmatic (elliptical), and method="convex" would split each '
                    'into several round ones. Use method="poisson".'
                )
            chunks = self._localize_movie(movie, estimate, convex)
        columns = COLUMNS + ELLIPSE_COLUMNS if is_elliptical else COLUMNS
        self.localizations_ = _build_table(
            [chunk.rows for chunk in chunks], columns, self.pixel_size
        )
        self.n_frames_, self.frame_shape_ = movie.n_frames, movie.shape
        self._set_calibration_attributes(estimate, given)
        for name in ("atoms_", "objectives_", "bounds_", "gaps_"):  # of an earlier fit
            if hasattr(self, name):
                delattr(self, name)
        if convex is not None:
            self._set_convex_attributes(chunks)
        self._check_gain_error(estimate.gain_error)
        return self

    def render(self, resolution: float | None = None, blur: float | None = None) -> Array:
        """Render the localizations as a super-resolution image.

        Parameters
        ----------
        resolution : float, optional
            The side of an image pixel in nm. By default, a tenth of ``pixel_size``.
        blur : float, optional
            The standard deviation of a Gaussian blur in nm. By default, ``resolution``.

        Returns
        -------
        ndarray
            Molecules per image pixel.
        """
        check_is_fitted(self)
        height, width = np.multiply(self.frame_shape_, self.pixel_size)
        resolution = self.pixel_size / 10 if resolution is None else resolution
        return render(self.localizations_, (height, width), resolution, blur)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Save the localizations under ThunderSTORM's column names. Its frames count from 1.

        Parameters
        ----------
        path : path
            The CSV file to write.
        """
        check_is_fitted(self)
        write_thunderstorm(self.localizations_, path)

    def _validate_given_parameters(self, movie: Movie) -> GivenParameters:
        pixel_size = positive("pixel_size", self.pixel_size)
        require_choice("psf_shape", self.psf_shape, ("auto", "round", "elliptical"))
        sigma = (
            None if self.psf_sigma is None else positive("psf_sigma", self.psf_sigma) / pixel_size
        )
        if sigma is not None and not _width.MIN_SIGMA <= sigma <= _width.MAX_SIGMA:
            raise ValueError(
                f"psf_sigma is in nm and must be {_width.MIN_SIGMA:g} to {_width.MAX_SIGMA:g} "
                f"pixels of {pixel_size:g} nm, got {self.psf_sigma}."
            )
        if self.offset is not None and numbers(self.offset, "offset").ndim:
            raise ValueError(f"offset must be a scalar, got shape {np.shape(self.offset)}.")
        gain, read_noise, background = self.gain, self.read_noise, self.background
        if gain is not None:
            gain = positive("gain", gain)
        if read_noise is not None:
            read_noise = positive("read_noise", read_noise, or_zero=True)
        if background is not None:
            background = _validate_background(background, movie.shape)
        offset = None if self.offset is None else float(self.offset)
        return GivenParameters(sigma, gain, offset, read_noise, background, self.psf_shape)

    def _make_convex_localizer(self) -> ConvexLocalizer | None:
        require_choice("method", self.method, ("poisson", "convex"))
        if self.method == "poisson":
            if self.grid is not None:
                raise ValueError(f'grid requires method="convex", got method={self.method!r}.')
            return None
        spacing = None if self.grid is None else positive("grid", self.grid) / self.pixel_size
        if spacing is not None and not _MIN_GRID_SPACING <= spacing <= 1:
            raise ValueError(
                f"grid is in nm and must be {_MIN_GRID_SPACING:g} to 1 pixels, got {self.grid}."
            )
        return ConvexLocalizer(positive("alpha", self.alpha), spacing, fraction("tol", self.tol))

    def _localize_movie(
        self, movie: Movie, estimate: CalibrationEstimate, convex: ConvexLocalizer | None
    ) -> list[ChunkResult]:
        localize_frames = partial(localize_chunk, estimate, convex)
        # The Poisson kernels release the GIL; the atomic-norm engine mostly holds it.
        prefer = "threads" if convex is None else "processes"
        chunks = []
        with Progress("Localizing", movie.n_frames, "frame", self.verbose) as progress:
            for chunk in movie.map(localize_frames, thread_count(self.n_jobs), prefer):
                chunks.append(chunk)
                progress.advance(chunk.n_frames)
        return chunks

    def _set_convex_attributes(self, chunks: list[ChunkResult]) -> None:
        self.atoms_ = _build_table([chunk.atoms for chunk in chunks], ATOM_COLUMNS, self.pixel_size)
        certificates: list[Any] = [chunk.certificates for chunk in chunks]
        self.objectives_, self.bounds_, self.gaps_ = np.concatenate(certificates).T
        if self.gaps_.max() > self.tol:
            message = f"The gap of frame {self.gaps_.argmax()} stalled at {self.gaps_.max():.2g}."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _check_gain_error(self, relative_error: float) -> None:
        if relative_error <= _MAX_GAIN_ERROR or self.localizations_.empty:
            return
        accuracy = (
            "is not determined by the movie"
            if relative_error == math.inf
            else f"has a standard error of {relative_error:.0%}"
        )
        message = (
            f"The estimated gain, {self.gain_:.3g} counts per photon, {accuracy} "
            f"(molecules: {len(self.localizations_):,}). Photon counts and the background share "
            "that error; positions do not. Give the camera's gain, or more frames."
        )
        warnings.warn(message, UncertainGainWarning, stacklevel=3)

    def _set_calibration_attributes(
        self, estimate: CalibrationEstimate, given: GivenParameters
    ) -> None:
        calibration = estimate.calibration
        is_empty = self.localizations_.empty
        sigma = (
            math.nan if is_empty and estimate.width_error == math.inf else calibration.spot.sigma
        )
        gain = math.nan if is_empty and estimate.gain_error == math.inf else calibration.gain
        self.psf_sigma_ = float(self.psf_sigma or sigma * self.pixel_size)
        astigmatism = calibration.spot.astigmatism
        self.psf_shape_ = "elliptical" if astigmatism else "round"
        self.psf_angle_ = math.degrees(astigmatism.angle) if astigmatism else math.nan
        self.gain_ = float(self.gain or gain)
        self.psf_sigma_error_ = self.psf_sigma_ * estimate.width_error
        self.gain_error_ = self.gain_ * estimate.gain_error
        self.offset_ = math.nan if math.isnan(gain) and self.offset is None else estimate.offset
        self.read_noise_ = estimate.read_noise
        measured = np.maximum((calibration.background - estimate.offset) / gain, 0)
        self.background_ = measured if given.background is None else given.background.copy()


def _validate_background(background: Any, shape: tuple[int, ...]) -> Array:
    photons = numbers(background, "background")
    if photons.shape not in ((), shape) or photons.min() < 0:
        raise ValueError(
            f"background must be nonnegative: one number, or an array of shape {shape}."
        )
    return np.broadcast_to(photons, shape)


def _build_table(parts: list[Any], columns: tuple[str, ...], pixel_size: float) -> pd.DataFrame:
    rows = np.concatenate(parts)
    rows *= [pixel_size if name in _LENGTH_COLUMNS else 1.0 for name in columns]
    return pd.DataFrame(rows, columns=columns, copy=False).astype({"frame": np.int64})
