"""Maximum likelihood for shifted copies of one template in white noise of unknown variance.

The shifts are marginalized. The gradient of the marginal likelihood is an EM step, so L-BFGS has
the same cost per iteration as EM and needs far fewer iterations.
"""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.alignment._context import FitContext
from lowrank_sdp.apps.alignment._fourier import (
    ShiftGrid,
    apply_softmax,
    as_real_coordinates,
    compute_phase_factors,
    iterate_chunks,
)
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner
from lowrank_sdp.linalg.lbfgs import Iterate, minimize

#: The minimum noise variance, relative to the rows' mean square. Smaller values are rounding error.
NOISE_FLOOR = 1e-13

_INITIAL_SAMPLE_SIZE, _SAMPLE_GROWTH = 500, 5  # row samples grow geometrically
_MAX_STARTS, _MAX_RECENTERINGS, _MAX_ITER = 8, 3, 500
_MIN_AGREEING_STARTS = 2  # starts that must reach the best value to end the search
_LOG_LIKELIHOOD_TOL = 0.05  # a statistically insignificant log-likelihood difference
_MIN_GAIN = 1e-3  # log-likelihood gain per iteration at which L-BFGS stops
_FAST_EM_RATE = 1e-3  # below this EM rate, intermediate sample sizes are skipped
_MAX_DEFICIT = 10.0  # in log-likelihood; a candidate further below the best is dropped
_RESOLUTION = 5e-7  # of the log-likelihood per row, in single precision
_MAX_LINE_SEARCH_STEPS = 4  # a longer line search is dominated by rounding error
_MAX_LOG_LIKELIHOOD_RATIO = 5.0  # exceeded with probability 1/600 under the null
_GAIN_WINDOW = 3  # iterations over which the gain is averaged
_MIN_SINGLE_PRECISION_NOISE = 0.002  # of the energy; less noise causes cancellation


class Estimate(NamedTuple):
    template: Array
    variance: float
    log_likelihood: float = -np.inf
    n_iter: int = 0
    #: The ratio of successive log-likelihood gains of EM, or infinity if not yet measured.
    rate: float = np.inf


class AuxiliaryNoise(NamedTuple):
    """Additional coordinates that contain only noise: their energy and dimension per row."""

    energy: float
    dimension: float


NO_AUXILIARY_NOISE = AuxiliaryNoise(0.0, 0.0)


class Likelihood:
    """The likelihood of a set of rows that have ``dimension`` real coordinates each."""

    def __init__(
        self,
        spectra: Array,
        grid: ShiftGrid,
        dimension: float,
        auxiliary_noise: AuxiliaryNoise = NO_AUXILIARY_NOISE,
    ) -> None:
        self.spectra, self.grid = spectra, grid
        self.dimension = dimension + auxiliary_noise.dimension
        self.energy = inner(spectra, spectra) / len(spectra) + auxiliary_noise.energy

    def compute_expectation(self, template: Array, variance: float) -> tuple[Array, float]:
        """The E-step: the posterior mean of the aligned rows, and the log-likelihood per row."""
        is_noisy = variance * self.dimension > _MIN_SINGLE_PRECISION_NOISE * self.energy
        row_count, total, evidence = len(self.spectra), np.zeros_like(template), 0.0
        for chunk in iterate_chunks(row_count, self.grid.size):
            spectra = self.spectra[chunk].astype(np.complex64 if is_noisy else complex, copy=False)
            weights = self.grid.correlate(spectra, template / variance)
            evidence += apply_softmax(weights).sum(dtype=float)
            total += self.grid.sum_aligned(spectra, weights)
        squares = (self.energy + inner(template, template)) / variance
        log_likelihood = evidence / row_count - (squares + self.dimension * np.log(variance)) / 2
        return total / row_count, log_likelihood

    def compute_residual_variance(self, template: Array) -> float:
        unexplained = self.energy - inner(template, template)
        return max(unexplained, NOISE_FLOOR * self.energy) / self.dimension

    def maximize(self, start: Estimate, context: FitContext) -> Estimate:
        """Find a local maximum by EM, switching to L-BFGS if EM converges slowly."""
        template, variance, row_count = start.template, start.variance, len(self.spectra)
        rate, last_gain, max_iter = start.rate, 0.0, context.max_iter or _MAX_ITER
        for n_iter in range(1, max_iter + 1):
            mean, log_likelihood = self.compute_expectation(template, variance)
            gain = row_count * inner(mean - template, mean - template) / (2 * variance)
            template, variance = mean, self.compute_residual_variance(mean)
            rate = gain / last_gain if last_gain else rate
            estimate = Estimate(
                template, variance, row_count * log_likelihood + gain, start.n_iter + n_iter, rate
            )
            min_gain = _LOG_LIKELIHOOD_TOL if rate < _FAST_EM_RATE else _MIN_GAIN
            if gain * min(rate, 1) < min_gain or context.expired:
                break
            if n_iter > 2 and rate > 1 / 3:
                return self.run_lbfgs(estimate, context)
            last_gain = gain
        return estimate

    def run_lbfgs(
        self, start: Estimate, context: FitContext, ridge: Array | float = 0.0
    ) -> Estimate:
        """L-BFGS, with a penalty of ½·``ridge``·|template|² per row."""
        # With this scaling, a unit gradient step equals an EM step.
        template_scale, log_variance_scale = np.sqrt(start.variance), np.sqrt(2 / self.dimension)
        row_count, losses, evaluation_count = len(self.spectra), [], 0

        def unpack_parameters(point: Array) -> tuple[Array, float]:
            template = template_scale * point[:-1].view(complex).reshape(start.template.shape)
            log_variance_ratio = np.clip(log_variance_scale * point[-1], -30, 30)
            return template, start.variance * np.exp(log_variance_ratio)

        def compute_loss(point: Array) -> tuple[float, Array]:
            nonlocal evaluation_count
            if (evaluation_count := evaluation_count + 1) > _MAX_LINE_SEARCH_STEPS:
                return np.inf, point
            template, variance = unpack_parameters(point)
            mean, log_likelihood = self.compute_expectation(template, variance)
            residual = self.energy + inner(template, template - 2 * mean)
            difference = template - mean + variance * ridge * template
            template_gradient = template_scale / variance * as_real_coordinates(difference).ravel()
            variance_gradient = log_variance_scale * (self.dimension - residual / variance) / 2
            penalty = inner(template, ridge * template) / 2
            return penalty - log_likelihood, np.append(template_gradient, variance_gradient)

        def should_stop(current: Iterate) -> bool:
            nonlocal evaluation_count
            evaluation_count = 0
            losses.append(row_count * current.value)
            gain = losses[-1 - _GAIN_WINDOW] - losses[-1] if len(losses) > _GAIN_WINDOW else np.inf
            min_gain = np.clip(_RESOLUTION * row_count, _MIN_GAIN, _LOG_LIKELIHOOD_TOL)
            return gain < _GAIN_WINDOW * min_gain or context.expired

        point = np.append(as_real_coordinates(start.template) / template_scale, 0.0)
        max_iter = context.max_iter or _MAX_ITER
        result = minimize(
            compute_loss, point, tol=0, max_iter=max_iter, memory=20, stop=should_stop
        )
        template, variance = unpack_parameters(result.x)
        return Estimate(template, variance, -row_count * result.value, start.n_iter + result.n_iter)

    def maximize_and_recenter(self, start: Estimate, context: FitContext) -> Estimate:
        """`maximize`, alternated with recentering the template in a restricted shift range."""
        estimate = self.maximize(start, context)
        for _ in range(0 if self.grid.is_unrestricted else _MAX_RECENTERINGS):
            posterior = self.grid.unrestricted.correlate(
                self.spectra, estimate.template / estimate.variance
            )
            apply_softmax(posterior)
            if (origin := self.grid.find_best_origin(posterior)) == 0:
                break
            recentered = estimate.template * compute_phase_factors(origin, self.grid.length)
            estimate = self.maximize(estimate._replace(template=recentered, rate=np.inf), context)
        return estimate

    def draw_initial_estimates(self, rng: np.random.Generator) -> list[Estimate]:
        """Single rows, filtered by the estimated signal fraction of each frequency."""
        power = (np.abs(self.spectra) ** 2).mean(axis=0)
        signal_fractions = np.clip(1 - np.quantile(power, 0.25) / (power + 1e-300), 0.1, None)
        row_indices = rng.choice(
            len(self.spectra), min(_MAX_STARTS, len(self.spectra)), replace=False
        )
        templates = list(np.sqrt(signal_fractions) * self.spectra[row_indices])
        if not self.grid.is_unrestricted:  # the unaligned mean is blurred but correctly positioned
            templates.insert(0, self.spectra.mean(axis=0))
        return [Estimate(template, self.energy / self.dimension / 2) for template in templates]


def maximize_likelihood(
    spectra: Array, grid: ShiftGrid, dimension: int, context: FitContext
) -> Estimate:
    """Run several starts on a sample of the rows, and refine the best on larger samples."""
    survivors: list[Estimate] = []
    for size in _compute_sample_sizes(len(spectra)):
        if size < len(spectra) and len(survivors) == 1 and survivors[0].rate < _FAST_EM_RATE:
            continue
        sample = context.sample_indices(len(spectra), size)
        likelihood = Likelihood(spectra[sample], grid, dimension)
        maximize = likelihood.maximize if survivors else likelihood.maximize_and_recenter
        candidates = []
        for start in survivors or likelihood.draw_initial_estimates(context.rng):
            candidates.append(maximize(start, context))
            context.progress.advance(candidates[-1].n_iter - start.n_iter, rows=str(size))
            log_likelihoods = np.array([candidate.log_likelihood for candidate in candidates])
            is_optimal = log_likelihoods >= log_likelihoods.max() - _LOG_LIKELIHOOD_TOL
            if is_optimal.sum() >= _MIN_AGREEING_STARTS or context.expired:
                break
        survivors = _select_survivors(candidates)
    return survivors[0]


def refit_with_row_means(
    base_likelihood: Likelihood, estimate: Estimate, means: Array, context: FitContext
) -> tuple[Estimate, AuxiliaryNoise]:
    """Use the variance of the row means as a noise estimate, which matters for short rows.

    The means are ignored if a likelihood-ratio test shows that they were removed or contain
    offsets.
    """
    row_count, mean_variances = len(means), means.var(axis=0)
    degrees_of_freedom = np.count_nonzero(mean_variances) * (row_count - 1) / row_count
    auxiliary_noise = AuxiliaryNoise(mean_variances.sum(), degrees_of_freedom)
    variance_from_means = auxiliary_noise.energy / max(auxiliary_noise.dimension, 0.5)
    if not 0.1 * estimate.variance < variance_from_means < 10 * estimate.variance:
        return estimate, NO_AUXILIARY_NOISE
    log_variance = np.log(auxiliary_noise.energy / degrees_of_freedom)
    means_log_likelihood = -row_count * degrees_of_freedom * (1 + log_variance) / 2
    likelihood = Likelihood(
        base_likelihood.spectra, base_likelihood.grid, base_likelihood.dimension, auxiliary_noise
    )
    joint_estimate = likelihood.maximize(estimate._replace(rate=np.inf), context)
    separate_log_likelihood = estimate.log_likelihood + means_log_likelihood
    if separate_log_likelihood - joint_estimate.log_likelihood > _MAX_LOG_LIKELIHOOD_RATIO:
        return estimate, NO_AUXILIARY_NOISE
    return joint_estimate, auxiliary_noise


def _compute_sample_sizes(row_count: int) -> list[int]:
    sizes = [row_count]
    while sizes[0] > _SAMPLE_GROWTH * _INITIAL_SAMPLE_SIZE // 2:
        sizes.insert(0, sizes[0] // _SAMPLE_GROWTH)
    return sizes


def _select_survivors(candidates: list[Estimate]) -> list[Estimate]:
    """The better half of the distinct maxima, excluding those far below the best."""
    survivors: list[Estimate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.log_likelihood):
        if not survivors:
            survivors.append(candidate)
        elif survivors[0].log_likelihood - candidate.log_likelihood > _MAX_DEFICIT:
            break
        elif survivors[-1].log_likelihood - candidate.log_likelihood > _LOG_LIKELIHOOD_TOL:
            survivors.append(candidate)
    return survivors[: (len(candidates) + 1) // 2]
