"""Leave-one-out refinement of a maximum-likelihood template toward the posterior mean.

Maximum likelihood aligns each row to a template that contains the row's own noise, which biases the
estimate. Here each row is aligned to the template of all other rows, and a Gaussian prior fitted to
the template's spectrum shrinks the frequencies that contain only noise.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from lowrank_sdp.apps.alignment._context import FitContext
from lowrank_sdp.apps.alignment._fourier import (
    ShiftGrid,
    apply_softmax,
    compute_energies,
    compute_frequency_weights,
    iterate_chunks,
)
from lowrank_sdp.apps.alignment._likelihood import Estimate, Likelihood
from lowrank_sdp.apps.alignment._row_models import HeterogeneousRowModel, HomogeneousRowModel
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner

_DAMPING = 0.7  # undamped simultaneous updates of few rows oscillate
_SMOOTHING_WIDTH = 2.0  # width, in frequencies, of the filter on the prior variance
_STEP_TOL = 1e-4  # squared step, relative to the variance of the aligned mean
_MAX_ITER = 100
_MAX_PRIOR_UPDATES = 3
_SAMPLE_SIZE = 500
_MIN_PHASE_CONCENTRATION = 0.1
_MAX_POWER_RATIO = 10  # power-to-error ratio above which the prior is skipped
_MIN_ITER = 4  # the row parameters converge after the template


class LeaveOneOutRefinement:
    def __init__(
        self,
        spectra: Array,
        grid: ShiftGrid,
        row_model: HomogeneousRowModel | HeterogeneousRowModel,
        template: Array,
    ) -> None:
        self.spectra, self.grid, self.row_model, self.template = spectra, grid, row_model, template
        self.n_iter = 0
        estimation_error = row_model.variances.mean() / len(spectra)
        self._prior = _compute_smoothed_power(template, grid) + estimation_error
        # Row i adds spectra[i]·row_phases[i] to the template's numerator, and precisions[i] to its
        # denominator.
        self._row_phases = np.zeros((len(spectra), spectra.shape[2]), complex)
        self._precisions = np.zeros(len(spectra))
        self._numerator, self._denominator = template, np.ones(template.shape)

    def run(self, context: FitContext) -> None:
        for iteration in range(1, (context.max_iter or _MAX_ITER) + 1):
            change = self._update_template()
            context.progress.advance()
            has_converged = change * self._precisions.sum() <= _STEP_TOL * self.row_model.dimension
            if (has_converged and iteration >= _MIN_ITER) or context.expired:
                return

    def _update_template(self) -> float:
        """One pass over the rows. Returns the squared change in the template."""
        damping = _DAMPING if self.n_iter else 1.0
        total, information = np.zeros_like(self.template), np.zeros(self.template.shape[1])
        for chunk in iterate_chunks(len(self.spectra), max(self.grid.size, 2 * self.template.size)):
            spectra, row_phases = self.spectra[chunk], self._row_phases[chunk]
            precisions = self._precisions[chunk]
            leave_one_out_templates = self._numerator - spectra * row_phases[:, None]
            leave_one_out_templates /= self._denominator - precisions[:, None, None]
            scores = self.grid.correlate(spectra, leave_one_out_templates)
            template_energies = compute_energies(leave_one_out_templates)
            statistics = self.row_model.compute_statistics(chunk, scores, template_energies)
            new_phases = self.grid.compute_inverse_phases(statistics.shift_weights)
            row_phases += damping * (new_phases - row_phases)
            precisions += damping * (statistics.precision - precisions)
            total += np.einsum("ick,ik->ck", spectra, row_phases)
            # A row with an uncertain shift carries less information on high frequencies.
            information += 1 / (precisions + 1e-100) @ np.abs(row_phases) ** 2
        amplitude_scale = self.row_model.update()
        self._row_phases /= amplitude_scale
        self._precisions /= amplitude_scale**2
        self._numerator = total / amplitude_scale
        prior_precision = 1 / (amplitude_scale**2 * self._prior)
        self._denominator = self._precisions.sum() * (1 + 1e-12) + prior_precision
        previous = amplitude_scale * self.template
        self.template = self._numerator / self._denominator
        uncertainty = 1 / (information / amplitude_scale**2 + 1 / self._prior)
        # Correct the excess shrinkage of a prior fitted to very few frequencies.
        uncertainty *= 1 + 1 / uncertainty.size**2
        self._prior = _compute_smoothed_power(self.template, self.grid, uncertainty)
        self.n_iter += 1
        return inner(self.template - previous, self.template - previous)


def apply_spectral_prior(
    likelihood: Likelihood, estimate: Estimate, context: FitContext
) -> Estimate:
    """Apply only the prior, for row counts at which leave-one-out has a negligible effect."""
    grid, row_count = likelihood.grid, len(likelihood.spectra)
    sample = likelihood.spectra[context.sample_indices(row_count, _SAMPLE_SIZE)]
    for _ in range(_MAX_PRIOR_UPDATES):
        posterior = grid.correlate(sample, estimate.template / estimate.variance)
        apply_softmax(posterior)
        concentration = (np.abs(grid.compute_inverse_phases(posterior)) ** 2).mean(axis=0)
        error = estimate.variance / (row_count * concentration + 1)
        prior = _compute_smoothed_power(estimate.template, grid) - error
        if (prior > _MAX_POWER_RATIO * error).all() or context.expired:
            break
        prior = np.maximum(prior, error / _MAX_POWER_RATIO)
        estimate = estimate._replace(template=estimate.template * prior / (prior + error))
        if concentration.min() > _MIN_PHASE_CONCENTRATION:  # the likelihood is nearly quadratic
            break
        ridge = 1 / np.maximum(row_count * prior, estimate.variance)
        estimate = likelihood.run_lbfgs(estimate, context, ridge)
    return estimate


def _compute_smoothed_power(
    template: Array, grid: ShiftGrid, uncertainty: Array | float = 0.0
) -> Array:
    power = np.abs(template) ** 2 / compute_frequency_weights(grid.length) + uncertainty
    return gaussian_filter1d(power, _SMOOTHING_WIDTH)
