"""The scikit-learn estimator for multireference alignment."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from lowrank_sdp.apps.alignment._context import FitContext
from lowrank_sdp.apps.alignment._fourier import ShiftGrid, unshift_rows
from lowrank_sdp.apps.alignment._inputs import RowSpectra, add_channel_axis, validate_rows
from lowrank_sdp.apps.alignment._methods import METHODS, run_method
from lowrank_sdp.apps.alignment._relaxation import RelaxationResult
from lowrank_sdp.apps.alignment._report import build_report
from lowrank_sdp.apps.alignment._significance import compute_p_value
from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.parameters import check_max_iter, fraction, require_between, require_choice
from lowrank_sdp.progress import Deadline, Progress

_SIGNIFICANCE_LEVEL = 0.05


class PureNoiseWarning(UserWarning):
    """The rows are not significantly different from noise, so the estimate may be spurious."""


class MultireferenceAlignment(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Recover a signal from noisy copies of it, each with an unknown circular shift.

    ``Y[i] ≈ np.roll(signal_, shifts_[i], axis=-1)``. ``Y`` has shape (rows, length), or
    (rows, channels, length) for channels that shift together.

    Parameters
    ----------
    method : str, default="auto"
        ``"auto"`` gives the most accurate signal. It detects rows that differ in noise level or
        amplitude, constant and outlying rows, and colored noise.
        ``"sdp"`` computes the least-squares shifts, with a bound. The baselines are
        ``"cross_correlation"``, ``"phase_correlation"``, ``"synchronization"``, ``"spectral"``
        and ``"bispectrum"``.
    tol : float, default=1e-4
        The relative accuracy of the semidefinite programs.
    random_state : int, Generator or None, default=None
        Seed for the initializations, the row samples and the permutation tests.
    max_shift : float, optional
        The maximum absolute shift, in samples.
    fractional : bool, default=False
        Whether to allow non-integer shifts. Not supported by ``"sdp"``.
    time_limit : float, optional
        Time limit in seconds, after which the best result so far is returned.
    max_iter : int, optional
        The maximum number of iterations of each stage.
    verbose : bool, optional
        Whether to show progress. By default it is shown for long fits in a terminal.

    Attributes
    ----------
    signal_ : array of shape (length,) or (channels, length)
        The estimated signal. Without ``max_shift``, it is aligned to the first row.
    shifts_ : array of shape (rows,)
        The shift of each row, in [0, length) or within ±``max_shift``. A constant row gets 0.
    posterior_ : array of shape (rows, len(shift_grid_))
        The probability of each shift in ``shift_grid_``, given the fitted signal.
    shift_grid_ : array of shape (n_shifts,)
        The candidate shifts.
    noise_level_ : float or array of shape (channels,)
        The standard deviation of the noise: the median of ``row_noise_``.
    row_noise_ : array of shape (rows,) or (rows, channels)
        The noise level of each row. Only ``"auto"`` estimates it per row.
    amplitudes_ : array of shape (rows,)
        The amplitude of the signal in each row. Only ``"auto"`` estimates it per row.
    inlier_probability_ : array of shape (rows,)
        The probability that each row contains the signal. Only ``"auto"`` estimates it.
    p_value_ : float
        The p-value of the null hypothesis of stationary noise. Above 0.05, `fit` warns.
    objective_ : float
        ‖Σ np.roll(Y[i], -shifts_[i])‖².
    bound_ : float or None
        With ``"sdp"``: an upper bound on the objective, valid even if the solver stopped early.
    certified_ : bool
        Whether the bound equals the objective, which proves ``shifts_`` optimal.
    integrality_distance_ : float or None
        With ``"sdp"``: the mean over pairs of rows of the weight that the relaxation assigns to
        shifts other than ``shifts_``. Zero for an integral solution.
    n_iter_ : int
        The number of iterations of the selected fit.

    Examples
    --------
    >>> import numpy as np
    >>> from lowrank_sdp.apps.alignment import MultireferenceAlignment
    >>> signal = np.array([0.0, 1, 5, 2, 0, 0, -1, 0])
    >>> Y = [np.roll(signal, shift) for shift in (0, 3, 6, 1)]
    >>> model = MultireferenceAlignment(method="sdp").fit(Y)
    >>> model.shifts_.tolist(), model.certified_
    ([0, 3, 6, 1], True)
    """

    def __init__(
        self,
        method: str = "auto",
        tol: float = 1e-4,
        random_state: Seed = None,
        *,
        max_shift: float | None = None,
        fractional: bool = False,
        time_limit: float | None = None,
        max_iter: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.method = method
        self.tol = tol
        self.random_state = random_state
        self.max_shift = max_shift
        self.fractional = fractional
        self.time_limit = time_limit
        self.max_iter = max_iter
        self.verbose = verbose

    def fit(self, Y: Any, y: Any = None) -> Self:
        """Estimate the signal and the shifts.

        Parameters
        ----------
        Y : array-like of shape (rows, length) or (rows, channels, length)
            The noisy, shifted copies of the signal.
        y : None
            Ignored.

        Returns
        -------
        self : MultireferenceAlignment
            The fitted estimator.
        """
        self._check_parameters()
        deadline = Deadline(self.time_limit)
        array = validate_rows(self, Y, is_fitting=True)
        rows = add_channel_axis(array)
        grid = ShiftGrid(rows.shape[-1], self.max_shift, bool(self.fractional))
        with one_blas_thread(), Progress("align", verbose=self.verbose) as progress:
            rng = np.random.default_rng(self.random_state)
            context = FitContext(self.tol, deadline, self.max_iter, rng, progress)
            spectra = RowSpectra(rows, grid.fractional)
            method_result = run_method(self.method, spectra, grid, context)
            self._noise_model = method_result.fit.noise_model
            cleaned = spectra.remove_interference(self._noise_model, grid)
            result = build_report(rows, cleaned, grid, method_result)
            self.p_value_ = compute_p_value(rows, spectra, grid, context)

        self._grid, self._matched_filter = grid, result.matched_filter
        self.signal_ = result.signal.reshape(array.shape[1:])
        self.shifts_, self.objective_ = result.shifts, result.objective
        self._posterior, self.shift_grid_ = result.posterior, grid.shifts.copy()
        self.amplitudes_, self.inlier_probability_ = result.amplitudes, result.inlier_probabilities
        self.row_noise_ = result.noise.reshape(array.shape[:-1])
        self.noise_level_ = result.typical_noise if array.ndim == 3 else result.typical_noise.item()
        self.n_iter_ = max(method_result.fit.n_iter, 1)
        self._record_bound(
            method_result.relaxation if self.method == "sdp" else None, spectra.scale
        )
        if self.p_value_ > _SIGNIFICANCE_LEVEL:
            warnings.warn(
                f"The rows are consistent with pure noise (p_value_ = {self.p_value_:.2g} > "
                f"{_SIGNIFICANCE_LEVEL}), so signal_ may be aligned noise. Use more rows.",
                PureNoiseWarning,
                stacklevel=2,
            )
        return self

    @property
    def posterior_(self) -> Array:
        """The probability of each shift in ``shift_grid_``, computed on each access."""
        check_is_fitted(self, "signal_")
        return self._posterior.compute_probabilities()

    def predict_shifts(self, Y: Any) -> Array:
        """Compute the most probable shift of ``signal_`` in each row.

        Parameters
        ----------
        Y : array-like of shape (rows, *signal_.shape)
            The rows, which need not be those passed to `fit`.

        Returns
        -------
        shifts : array of shape (rows,)
            In the same convention as ``shifts_``.
        """
        return self._compute_shifts(self._validate_new_rows(Y))

    def transform(self, Y: Any) -> Array:
        """Align each row to ``signal_`` by inverting its most probable shift.

        Parameters
        ----------
        Y : array-like of shape (rows, *signal_.shape)
            The rows, which need not be those passed to `fit`.

        Returns
        -------
        aligned : array of the same shape as ``Y``
            The shifted rows. Their noise is not removed.
        """
        array = self._validate_new_rows(Y)
        shifts = self._compute_shifts(array)
        return unshift_rows(add_channel_axis(array), shifts).reshape(array.shape)

    def _validate_new_rows(self, Y: Any) -> Array:
        check_is_fitted(self, "signal_")
        array = validate_rows(self, Y, is_fitting=False)
        if array.shape[1:] != self.signal_.shape:
            raise ValueError(
                f"Each row must have the fitted shape {self.signal_.shape}, got {array.shape[1:]}."
            )
        return array

    @one_blas_thread()
    def _compute_shifts(self, array: Array) -> Array:
        spectra = RowSpectra(add_channel_axis(array), self._grid.fractional)
        spectra = spectra.remove_interference(self._noise_model, self._grid)
        shifts = self._grid.find_best_shifts(spectra.values, self._matched_filter)
        return self._grid.wrap_shifts(shifts * spectra.is_nonconstant)

    def _record_bound(self, relaxation: RelaxationResult | None, scale: float) -> None:
        self.bound_ = None if relaxation is None else self.objective_ + relaxation.gap * scale**2
        self.certified_ = relaxation is not None and relaxation.certified
        self.integrality_distance_ = None if relaxation is None else relaxation.distance
        has_limit = self.time_limit is not None or self.max_iter is not None
        if relaxation and not relaxation.converged and not has_limit:
            warnings.warn(
                f"The relaxation was not solved to tol={self.tol:g}. bound_ is valid, but may be "
                "loose. Use fewer rows, a larger tol or a larger max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _check_parameters(self) -> None:
        require_choice("method", self.method, METHODS)
        fraction("tol", self.tol)
        check_max_iter(self.max_iter)
        if self.max_shift is not None:
            require_between("max_shift", self.max_shift, 0, np.inf)
        if self.fractional and self.method == "sdp":
            raise ValueError(
                'method="sdp" supports integer shifts only. Use method="auto" with '
                "fractional=True, or resample the rows more finely."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
