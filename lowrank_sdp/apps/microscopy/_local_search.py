"""One sweep of local search on the Poisson likelihood.

Each site, a peak of the residual or a molecule, is visited in turn. The molecules around it are
refitted together while the rest stay fixed; then one is added, split off or removed if the
likelihood ratio favours it. A window is (top, bottom, left, right). Its ``data`` has three rows
over its flattened pixels: the photons, 1 where they are valid, and the light of everything else.

The kernels call one another, so numba's cache needs them all in this one file.
"""

import math
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel

#: The columns of a table of molecules. Positions are in pixels; the variance is per axis.
ROW, COLUMN, PHOTONS, STRETCH, ELLIPTICITY, VARIANCE, FRAME = range(7)
PARAMETER_COUNT, COLUMN_COUNT = ELLIPTICITY + 1, FRAME + 1

# Log-likelihood ratio thresholds. Pure noise exceeds the first about once in 10⁸·⁶ pixels. The
# second applies only next to another molecule, so it can be lower.
DETECTION_THRESHOLD, _NEIGHBOR_THRESHOLD = 18.0, 4.5
_MIN_ISOLATED_SIGNIFICANCE = 4.3  # standard deviations; a weaker peak cannot be detected
_SPLIT_SCREENING_FACTOR = 0.4  # a split is tried if its predicted gain is a fifth of the threshold
_REVISIT_RADIUS, _GROUP_RADIUS, _MISFIT_RADIUS = 3.0, 3.5, 5.5  # widths
_MAX_GROUP_SIZE = 7
_LOSS_TOLERANCE = 0.05  # of log-likelihood: a third of a standard error
_MAX_ITERATIONS = 25
_MAX_DECREASE_RATIO = 3.0  # the assumed bound on actual over predicted loss decrease
_WINDOW_MARGIN = 2.0  # pixels beyond its window, or the frame, that a molecule may lie

#: An elliptical molecule whose prior penalty exceeds this may be two, even with no residual.
_SPLIT_PENALTY = 1.5
#: The additional log-likelihood ratio for the two shape parameters of an elliptical molecule.
_ELLIPSE_COST = 3.0
#: In widths. Closer ellipses model one cross-shaped spot, as real astigmatism gives near focus.
_MIN_ELLIPSE_DISTANCE = 0.7
_PRIOR_DEGREES_OF_FREEDOM = 6.0  # of Student's t, whose heavy tails tolerate unusual brightness
_SQRT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))

Window = tuple[int, int, int, int]


class EmitterModel(NamedTuple):
    """The spot model and the priors of one molecule, in a form that numba accepts."""

    #: As in `Spot`.
    profile_table: Array
    sigma: float
    max_stretch: float
    #: The number of fitted parameters, 3 to 5, and the inverse variance of the stretch.
    parameter_count: int
    stretch_precision: float
    #: Next to a molecule of N photons the threshold rises by ``misfit``·N, the log-likelihood that
    #: errors of the spot model can explain.
    misfit: float
    #: The prior on the logarithm of its photons: the mean and the inverse variance.
    mean_log_photons: float
    log_photons_precision: float
    #: Read only if the ellipticity is fitted: the direction of the first axis, and the mean and
    #: inverse variance of the prior on the ellipticity.
    cosine: float
    sine: float
    mean_ellipticity: float
    ellipticity_precision: float


@kernel
def _interpolate_profile(
    model: EmitterModel, centre: float, stretch: float, start: int, stop: int
) -> Array:
    """The profile on pixels ``start`` to ``stop``, and its slopes in the centre and the stretch."""
    table, pixel = model.profile_table, math.floor(centre)
    stretch_step_count, centre_step_count = table.shape[0] - 1, table.shape[1] - 1
    tap_count = table.shape[2]
    steps_per_stretch = stretch_step_count / (2 * model.max_stretch) if model.max_stretch else 0.0
    # Bilinear interpolation at table coordinates (u, v), in the cell (a, b).
    u, v = (
        stretch_step_count / 2 + stretch * steps_per_stretch,
        (centre - pixel) * centre_step_count,
    )
    a, b = min(int(u), stretch_step_count - 1), min(int(v), centre_step_count - 1)
    first = pixel - tap_count // 2
    profile = np.zeros((3, stop - start))
    for i in range(max(first, start), min(first + tap_count, stop)):
        t = i - first
        difference = table[a, b + 1, t] - table[a, b, t]
        wider_difference = table[a + 1, b + 1, t] - table[a + 1, b, t]
        value = table[a, b, t] + (v - b) * difference
        wider = table[a + 1, b, t] + (v - b) * wider_difference
        profile[0, i - start] = value + (u - a) * (wider - value)
        profile[1, i - start] = (
            difference + (u - a) * (wider_difference - difference)
        ) * centre_step_count
        profile[2, i - start] = (wider - value) * steps_per_stretch
    return profile


@kernel
def _compute_ellipse_jacobian(
    molecule: Array, model: EmitterModel, window: Window, out: Array
) -> None:
    """Write the derivatives of an elliptical spot's light into ``out``, parameters × pixels.

    A rotated ellipse is not separable, so pixel integration is approximated by adding the
    pixel's own variance, 1/12, to that of each axis.
    """
    top, bottom, left, right = window
    radius, cosine, sine = model.profile_table.shape[2] // 2, model.cosine, model.sine
    stretch, ellipticity = molecule[STRETCH], molecule[ELLIPTICITY]
    precision_u = 1 / (model.sigma**2 * math.exp(2 * (stretch + ellipticity)) + 1 / 12)
    precision_v = 1 / (model.sigma**2 * math.exp(2 * (stretch - ellipticity)) + 1 / 12)
    amplitude = math.sqrt(precision_u * precision_v) / (2 * math.pi)
    ratio_step = math.exp(-precision_u * cosine**2 - precision_v * sine**2)
    row, column = math.floor(molecule[ROW]), math.floor(molecule[COLUMN])
    first, stop = max(column - radius, left), min(column + radius + 1, right)
    for i in range(max(row - radius, top), min(row + radius + 1, bottom)):
        dy, dx = i + 0.5 - molecule[ROW], first + 0.5 - molecule[COLUMN]
        u, v = cosine * dx + sine * dy, cosine * dy - sine * dx
        # The exponent is quadratic along a row, so two products a pixel replace `math.exp`.
        value = amplitude * math.exp(-(precision_u * u * u + precision_v * v * v) / 2)
        ratio = math.exp(precision_v * v * sine - precision_u * u * cosine) * math.sqrt(ratio_step)
        for j in range(first, stop):
            p, light = np.uint64((i - top) * (right - left) + j - left), molecule[PHOTONS] * value
            widening_u = (1 - precision_u / 12) * (precision_u * u * u - 1)
            widening_v = (1 - precision_v / 12) * (precision_v * v * v - 1)
            out[ROW, p] = light * (precision_u * u * sine + precision_v * v * cosine)
            out[COLUMN, p] = light * (precision_u * u * cosine - precision_v * v * sine)
            out[PHOTONS, p] = value
            out[STRETCH, p] = light * (widening_u + widening_v)
            out[ELLIPTICITY, p] = light * (widening_u - widening_v)
            u, v, value, ratio = u + cosine, v - sine, value * ratio, ratio * ratio_step


@kernel
def compute_ellipse_jacobians(molecules: Array, model: EmitterModel) -> Array:
    """Elliptical molecules' Jacobians on their footprints, by molecule, parameter and pixel."""
    side = model.profile_table.shape[2]
    jacobians = np.zeros((len(molecules), PARAMETER_COUNT, side * side))
    for k in range(len(molecules)):
        top = math.floor(molecules[k, ROW]) - side // 2
        left = math.floor(molecules[k, COLUMN]) - side // 2
        _compute_ellipse_jacobian(
            molecules[k], model, (top, top + side, left, left + side), jacobians[k]
        )
    return jacobians.reshape(len(molecules), PARAMETER_COUNT, side, side)


@kernel
def _add_molecules(image: Array, group: Array, model: EmitterModel, sign: float) -> None:
    for k in range(len(group)):
        top, bottom, left, right = window = _compute_window(group[:0], group[k], model, image.shape)
        if model.parameter_count > ELLIPTICITY:
            jacobian = np.zeros((PARAMETER_COUNT, (bottom - top) * (right - left)))
            _compute_ellipse_jacobian(group[k], model, window, jacobian)
            for p in range(jacobian.shape[1]):
                i, j = divmod(p, right - left)
                image[top + i, left + j] += sign * group[k, PHOTONS] * jacobian[PHOTONS, p]
            continue
        profile_y = _interpolate_profile(model, group[k, ROW], group[k, STRETCH], top, bottom)
        profile_x = _interpolate_profile(model, group[k, COLUMN], group[k, STRETCH], left, right)
        for i in range(bottom - top):
            for j in range(right - left):
                image[top + i, left + j] += (
                    sign * group[k, PHOTONS] * profile_y[0, i] * profile_x[0, j]
                )


@kernel
def _compute_brightness_prior(photons: float, model: EmitterModel) -> tuple[float, float, float]:
    """The negative log-prior of ``photons``, its derivative, and a Gauss-Newton curvature."""
    deviation = math.log(photons) - model.mean_log_photons
    excess = 1 + model.log_photons_precision * deviation**2 / _PRIOR_DEGREES_OF_FREEDOM
    weight = model.log_photons_precision / excess
    penalty = _PRIOR_DEGREES_OF_FREEDOM / 2 * math.log(excess)
    return penalty, weight * deviation / photons, weight / photons**2


@kernel
def _compute_prior_penalty(molecule: Array, model: EmitterModel) -> float:
    """The negative log-prior of a molecule's brightness and shape, up to a constant."""
    deviation = molecule[ELLIPTICITY] - model.mean_ellipticity
    shape = (
        model.stretch_precision * molecule[STRETCH] ** 2
        + model.ellipticity_precision * deviation**2
    )
    return _compute_brightness_prior(molecule[PHOTONS], model)[0] + shape / 2


@kernel
def _compute_log(x: float) -> float:
    """log(x) for x > 0, to 1e-12, by the series of artanh. Unlike `math.log` it vectorises."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for power in (13, 11, 9, 7, 5, 3, 1):
        series = series * (s * s) + 2 / power
    return np.int32(exponent) * math.log(2) + s * series


@kernel
def _evaluate_loss(group: Array, data: Array, window: Window, model: EmitterModel) -> tuple:
    """The negative log-posterior, the expected photons, and their Jacobian."""
    top, bottom, left, right = window
    width, size, parameter_count = right - left, data.shape[1], model.parameter_count
    radius = model.profile_table.shape[2] // 2
    loss, mean, jacobian = 0.0, data[2].copy(), np.zeros((parameter_count * len(group), size))
    for k in range(len(group)):
        photons, stretch = group[k, PHOTONS], group[k, STRETCH]
        loss += _compute_prior_penalty(group[k], model)
        if parameter_count > ELLIPTICITY:
            _compute_ellipse_jacobian(
                group[k], model, window, jacobian[parameter_count * k : parameter_count * (k + 1)]
            )
            for pixel in range(size):
                mean[pixel] += photons * jacobian[parameter_count * k + PHOTONS, pixel]
            continue
        profile_y = _interpolate_profile(model, group[k, ROW], stretch, top, bottom)
        profile_x = _interpolate_profile(model, group[k, COLUMN], stretch, left, right)
        row, column = math.floor(group[k, ROW]) - top, math.floor(group[k, COLUMN]) - left
        for i in range(max(row - radius, 0), min(row + radius + 1, bottom - top)):
            value, slope, widening = profile_y[0, i], profile_y[1, i], profile_y[2, i]
            for pixel_column in range(max(column - radius, 0), min(column + radius + 1, width)):
                # Unsigned indices avoid numba's wraparound check.
                j, p = np.uint64(pixel_column), np.uint64(i * width + pixel_column)
                jacobian[parameter_count * k + ROW, p] = photons * slope * profile_x[0, j]
                jacobian[parameter_count * k + COLUMN, p] = photons * value * profile_x[1, j]
                jacobian[parameter_count * k + PHOTONS, p] = value * profile_x[0, j]
                mean[p] += photons * value * profile_x[0, j]
                if parameter_count > STRETCH:
                    change = widening * profile_x[0, j] + value * profile_x[2, j]
                    jacobian[parameter_count * k + STRETCH, p] = photons * change
    for q in range(size):
        loss += data[1, q] * (mean[q] - data[0, q] * _compute_log(mean[q]))
    return loss, mean, jacobian


@kernel
def _invert_in_place(matrix: Array) -> None:
    """Gauss-Jordan in place: at this size LAPACK's overhead would dominate."""
    order = len(matrix)
    for a in range(order):
        pivot, matrix[a, a] = 1 / matrix[a, a], 1.0
        for c in range(order):
            matrix[a, c] *= pivot
        for b in range(order):
            if b != a:
                factor, matrix[b, a] = matrix[b, a], 0.0
                for c in range(order):
                    matrix[b, c] -= factor * matrix[a, c]


@kernel
def _compute_fisher_information(data: Array, mean: Array, jacobian: Array) -> tuple[Array, Array]:
    """The Fisher information and the score."""
    order, size = jacobian.shape
    matrix, score, weighted = np.empty((order, order)), np.zeros(order), np.empty(size)
    weights = np.empty(size)
    for p in range(size):
        weights[p] = data[1, p] / mean[p]
    for a in range(order):
        total = 0.0
        for p in range(size):
            weighted[p] = jacobian[a, p] * weights[p]
            total += weighted[p] * (data[0, p] - mean[p])
        score[a] = total
        for b in range(0, a + 1, 3):  # three sums at once share their loads
            c, d = min(b + 1, a), min(b + 2, a)
            with_b = with_c = with_d = 0.0
            for p in range(size):
                with_b += weighted[p] * jacobian[b, p]
                with_c += weighted[p] * jacobian[c, p]
                with_d += weighted[p] * jacobian[d, p]
            for other, entry in ((b, with_b), (c, with_c), (d, with_d)):
                matrix[a, other] = matrix[other, a] = entry
    return matrix, score


@kernel
def _compute_scoring_step(
    group: Array, data: Array, mean: Array, jacobian: Array, model: EmitterModel, damping: float
) -> tuple:
    """The damped Fisher-scoring step, its predicted loss decrease, and the inverse information."""
    matrix, score = _compute_fisher_information(data, mean, jacobian)
    order = len(score)
    for a in range(order):
        k, column = divmod(a, model.parameter_count)
        if column == PHOTONS:
            _, slope, curvature = _compute_brightness_prior(group[k, PHOTONS], model)
            score[a] -= slope
            matrix[a, a] += curvature
        elif column == STRETCH:
            score[a] -= model.stretch_precision * group[k, STRETCH]
            matrix[a, a] += model.stretch_precision
        elif column == ELLIPTICITY:
            deviation = group[k, ELLIPTICITY] - model.mean_ellipticity
            score[a] -= model.ellipticity_precision * deviation
            matrix[a, a] += model.ellipticity_precision
        matrix[a, a] = matrix[a, a] * (1 + damping) + 1e-30
    _invert_in_place(matrix)
    step, predicted_decrease = np.zeros(order), 0.0
    for a in range(order):
        for b in range(order):
            step[a] += matrix[a, b] * score[b]
        predicted_decrease += step[a] * score[a] / 2
    return step, predicted_decrease, matrix


@kernel
def _fit_group(
    group: Array, data: Array, window: Window, model: EmitterModel, target: float
) -> tuple:
    """Levenberg-Marquardt: the group, its loss, mean, Jacobian, and covariance.

    It stops early if the predicted decrease cannot bring the loss to ``target``.
    """
    loss, mean, jacobian = _evaluate_loss(group, data, window, model)
    damping, max_shift = 1e-6, 0.7 * model.sigma
    for iteration in range(_MAX_ITERATIONS + 1):
        step, predicted_decrease, covariance = _compute_scoring_step(
            group, data, mean, jacobian, model, damping
        )
        min_loss = loss - _MAX_DECREASE_RATIO * predicted_decrease - 1
        is_target_unreachable = iteration > 0 and min_loss > target
        has_converged = not predicted_decrease > _LOSS_TOLERANCE
        if has_converged or is_target_unreachable or iteration == _MAX_ITERATIONS:
            break
        trial = group.copy()
        for k in range(len(group)):
            trial[k, PHOTONS] += max(
                step[model.parameter_count * k + PHOTONS], -0.7 * group[k, PHOTONS]
            )
            for c in range(STRETCH, model.parameter_count):
                stretch = group[k, c] + step[model.parameter_count * k + c]
                trial[k, c] = min(max(stretch, -model.max_stretch), model.max_stretch)
            for axis in range(2):
                shift = step[model.parameter_count * k + axis]
                moved = group[k, axis] + min(max(shift, -max_shift), max_shift)
                low, high = window[2 * axis] - _WINDOW_MARGIN, window[2 * axis + 1] + _WINDOW_MARGIN
                trial[k, axis] = min(max(moved, low), high)
        trial_loss, trial_mean, trial_jacobian = _evaluate_loss(trial, data, window, model)
        if trial_loss < loss:
            group, loss, mean, jacobian = trial, trial_loss, trial_mean, trial_jacobian
            damping /= 5
        else:
            damping = 10 * damping + 0.01
    if damping > 1e-4 and loss < target:  # damping would understate the uncertainty
        covariance = _compute_scoring_step(group, data, mean, jacobian, model, 1e-6)[2]
    return group, loss, mean, jacobian, covariance


@kernel
def _compute_elongation(
    group: Array, data: Array, window: Window, fitted: tuple, sigma: float
) -> tuple:
    """The z-score of the first molecule's elongation, and half the offset (dy, dx) of a split."""
    top, bottom, left, right = window
    mean, spot = fitted[2], fitted[3][PHOTONS]
    uu = uv = vv = information = 0.0
    for i in range(top, bottom):
        for j in range(left, right):
            p = (i - top) * (right - left) + j - left
            u, v = (i + 0.5 - group[0, ROW]) / sigma, (j + 0.5 - group[0, COLUMN]) / sigma
            weight = spot[p] * data[1, p] / mean[p]
            residual = weight * (data[0, p] - mean[p])
            uu += residual * (u * u - 1)
            uv += residual * u * v
            vv += residual * (v * v - 1)
            information += weight * spot[p] * ((u * u - 1) ** 2 + (v * v - 1) ** 2) / 2
    score = (uu + vv) / 2 + math.hypot((uu - vv) / 2, uv)
    angle = math.atan2(2 * uv, uu - vv) / 2
    half_separation = sigma * math.sqrt(
        min(max(3 * score / (group[0, PHOTONS] * information), 0.1), 1.0)
    )
    return (
        score / math.sqrt(information),
        half_separation * math.cos(angle),
        half_separation * math.sin(angle),
    )


@kernel
def _gather_parameters(table: Array, members: Array, extra_row_count: int) -> Array:
    """The parameters of ``members``, followed by ``extra_row_count`` uninitialised rows."""
    group = np.empty((len(members) + extra_row_count, PARAMETER_COUNT))
    for k in range(len(members)):
        for c in range(PARAMETER_COUNT):
            group[k, c] = table[members[k], c]
    return group


@kernel
def _remove_first_molecule(group: Array, sigma: float) -> Array:
    """Remove the first molecule. If it overlaps the second, its nearest, merge it into that."""
    rest = group[1:].copy()
    if len(rest) and math.hypot(group[0, 0] - rest[0, 0], group[0, 1] - rest[0, 1]) < 2 * sigma:
        rest[0, PHOTONS] += group[0, PHOTONS]
        for axis in range(2):
            rest[0, axis] += (group[0, axis] - rest[0, axis]) * group[0, PHOTONS] / rest[0, PHOTONS]
    return rest


@kernel
def _is_possible_pair(molecule: Array, model: EmitterModel) -> bool:
    """An ellipse can fit two molecules with no residual, but is then unusually bright or wide."""
    is_bright = math.log(molecule[PHOTONS]) > model.mean_log_photons
    return is_bright and _compute_prior_penalty(molecule, model) > _SPLIT_PENALTY


@kernel
def _compute_split_offset(molecule: Array, model: EmitterModel) -> tuple[float, float]:
    """Half the separation, in rows and columns, of a pair along the ellipse's elongated axis."""
    excess = molecule[ELLIPTICITY] - model.mean_ellipticity
    half_separation = 0.6 * model.sigma * math.exp(molecule[STRETCH] + abs(excess))
    if excess > 0:
        return half_separation * model.sine, half_separation * model.cosine
    return half_separation * model.cosine, -half_separation * model.sine


@kernel
def _has_concentric_ellipses(group: Array, model: EmitterModel) -> bool:
    if model.parameter_count > ELLIPTICITY:
        for k in range(len(group)):
            for m in range(k):
                dy, dx = group[k, ROW] - group[m, ROW], group[k, COLUMN] - group[m, COLUMN]
                if math.hypot(dy, dx) < _MIN_ELLIPSE_DISTANCE * model.sigma:
                    return True
    return False


@kernel
def _apply_best_move(
    group: Array,
    peak: Array,
    data: Array,
    window: Window,
    model: EmitterModel,
    misfit_penalties: tuple,
) -> tuple:
    """Fit ``group``, and add, split or remove a molecule if that passes its threshold.

    ``peak`` is empty if the site is a molecule. ``misfit_penalties`` raise the thresholds for
    adding and for removing.
    """
    count, sigma = len(group), model.sigma
    neighbor_threshold = _NEIGHBOR_THRESHOLD + _ELLIPSE_COST * (model.parameter_count > ELLIPTICITY)
    current_fit = _fit_group(group, data, window, model, math.inf)
    group, loss, covariance = current_fit[0], current_fit[1], current_fit[4]
    extended_group = _gather_parameters(group, np.arange(count), np.int64(1))
    if len(peak):
        for c in range(PARAMETER_COUNT):
            extended_group[count, c] = peak[c]
    elif _has_concentric_ellipses(group[:2], model):
        return _fit_group(_remove_first_molecule(group, sigma), data, window, model, math.inf)
    else:
        threshold = neighbor_threshold if count > 1 else DETECTION_THRESHOLD
        threshold = threshold + misfit_penalties[1] - 0.5  # hysteresis prevents cycling
        # A Wald test skips the refit where the molecule is clearly significant.
        if group[0, PHOTONS] ** 2 < 4 * threshold * covariance[PHOTONS, PHOTONS]:
            reduced_fit = _fit_group(
                _remove_first_molecule(group, sigma), data, window, model, loss + threshold
            )
            if reduced_fit[1] < loss + threshold:
                return reduced_fit
        significance, dy, dx = _compute_elongation(
            group, data, window, current_fit, sigma * math.exp(group[0, STRETCH])
        )
        photons = group[0, PHOTONS]
        half_penalty = _compute_brightness_prior(photons / 2, model)[0]
        whole_penalty = _compute_brightness_prior(photons, model)[0]
        threshold = neighbor_threshold + misfit_penalties[0] + 2 * half_penalty - whole_penalty
        if not max(significance, 0.0) ** 2 > _SPLIT_SCREENING_FACTOR * threshold:
            if model.parameter_count <= ELLIPTICITY or not _is_possible_pair(group[0], model):
                return current_fit
            dy, dx = _compute_split_offset(group[0], model)
        for k, side in ((0, 1.0), (count, -1.0)):
            extended_group[k, ROW] = group[0, ROW] + side * dy
            extended_group[k, COLUMN] = group[0, COLUMN] + side * dx
            extended_group[k, PHOTONS], extended_group[k, STRETCH] = photons / 2, 0.0
            extended_group[k, ELLIPTICITY] = model.mean_ellipticity
    target = loss - (neighbor_threshold if count else DETECTION_THRESHOLD) - misfit_penalties[0]
    extended_fit = _fit_group(extended_group, data, window, model, target)
    is_accepted = extended_fit[1] < target and not _has_concentric_ellipses(extended_fit[0], model)
    return extended_fit if is_accepted else current_fit


@kernel
def _find_neighbors(
    molecules: Array, cells: Array, next_in_cell: Array, site: Array, sigma: float
) -> tuple:
    """The molecules to refit, nearest first, and the maximum photons with and without the site."""
    members, distances = np.empty(_MAX_GROUP_SIZE + 1, np.int64), np.empty(_MAX_GROUP_SIZE + 1)
    count, max_photons, max_other_photons = 0, 0.0, 0.0
    row, column = _get_cell_index(site, sigma)
    for cell in range(9):
        m = cells[row + cell // 3 - 1, column + cell % 3 - 1]
        while m >= 0:
            dy, dx = molecules[m, ROW] - site[ROW], molecules[m, COLUMN] - site[COLUMN]
            distance = math.sqrt(dy * dy + dx * dx) / sigma
            if distance < _MISFIT_RADIUS:
                max_photons = max(max_photons, molecules[m, PHOTONS])
                max_other_photons = max(max_other_photons, molecules[m, PHOTONS] * (distance > 0))
            if distance < _GROUP_RADIUS and molecules[m, PHOTONS] > 0:
                k = count
                while k > 0 and distances[k - 1] > distance:
                    members[k], distances[k] = members[k - 1], distances[k - 1]
                    k -= 1
                members[k], distances[k] = m, distance
                count = min(count + 1, _MAX_GROUP_SIZE)
            m = next_in_cell[m]
    return members[:count], max_photons, max_other_photons


@kernel
def _get_cell_index(position: Array, sigma: float) -> tuple[int, int]:
    """The cell of a spatial hash grid, which has a margin of empty cells."""
    side = _MISFIT_RADIUS * sigma + 1
    return int(max(position[ROW], 0.0) / side) + 1, int(max(position[COLUMN], 0.0) / side) + 1


@kernel
def _compute_window(
    group: Array, site: Array, model: EmitterModel, shape: tuple[int, int]
) -> Window:
    radius = model.profile_table.shape[2] // 2
    top = bottom = math.floor(site[ROW])
    left = right = math.floor(site[COLUMN])
    for k in range(len(group)):
        row, column = math.floor(group[k, ROW]), math.floor(group[k, COLUMN])
        top, bottom = min(top, row), max(bottom, row)
        left, right = min(left, column), max(right, column)
    bottom, right = min(bottom + radius + 1, shape[0]), min(right + radius + 1, shape[1])
    return max(top - radius, 0), bottom, max(left - radius, 0), right


@kernel
def _extract_window(photons: Array, valid: Array, others: Array, window: Window) -> Array:
    top, bottom, left, right = window
    data = np.empty((3, (bottom - top) * (right - left)))
    for i in range(top, bottom):
        for j in range(left, right):
            p = (i - top) * (right - left) + j - left
            data[0, p], data[1, p], data[2, p] = photons[i, j], valid[i, j], max(others[i, j], 1e-3)
    return data


@kernel
def run_sweep(
    images: tuple[Array, Array, Array],
    last_active_sweep: Array,
    sweep_index: int,
    molecules: Array,
    peaks: Array,
    model: EmitterModel,
) -> None:
    """Visit each active site, and activate the pixels around changed ones for the next sweep.

    A site is active if ``last_active_sweep`` at its pixel is at least ``sweep_index``.
    ``images`` are the photons, their validity and their mean, which is updated in place. A row of
    ``peaks`` is like a molecule's, with its significance for the variance. ``molecules`` has a
    free row for each site; free and removed rows have zero photons.
    """
    photons, valid, expected = images
    sigma, misfit = model.sigma, model.misfit
    n_frames, height, width = photons.shape
    used_count = initial_count = (len(molecules) - len(peaks)) // 2
    last_row, last_column = _get_cell_index(
        np.array([height + _WINDOW_MARGIN, width + _WINDOW_MARGIN]), sigma
    )
    cells = np.full((n_frames, last_row + 2, last_column + 2), -1)
    next_in_cell, indexed_count = np.empty(len(molecules), np.int64), 0
    for s in range(len(peaks) + initial_count):
        for m in range(indexed_count, used_count):
            frame = int(molecules[m, FRAME])
            row, column = _get_cell_index(molecules[m], sigma)
            next_in_cell[m], cells[frame, row, column] = cells[frame, row, column], m
        indexed_count = used_count
        site = molecules[s] if s < initial_count else peaks[s - initial_count]
        peak = site[: 0 if s < initial_count else PARAMETER_COUNT]
        frame = int(site[FRAME])
        row = min(max(int(site[ROW]), 0), height - 1)
        column = min(max(int(site[COLUMN]), 0), width - 1)
        if site[PHOTONS] <= 0 or last_active_sweep[frame, row, column] < sweep_index:
            continue
        members, max_photons, max_other_photons = _find_neighbors(
            molecules, cells[frame], next_in_cell, site, sigma
        )
        if len(members) == 0 and (s < initial_count or site[VARIANCE] < _MIN_ISOLATED_SIGNIFICANCE):
            continue
        group = _gather_parameters(molecules, members, np.int64(0))
        window = _compute_window(group, site, model, (height, width))
        _add_molecules(expected[frame], group, model, -1.0)
        data = _extract_window(photons[frame], valid[frame], expected[frame], window)
        misfit_penalties = misfit * max_photons, misfit * max_other_photons
        fitted = _apply_best_move(group, peak, data, window, model, misfit_penalties)
        _add_molecules(expected[frame], fitted[0], model, 1.0)
        if _store_group(molecules, members, used_count, frame, fitted[0], fitted[4]):
            revisit_radius = int(_REVISIT_RADIUS * sigma + 0.5)
            last_active_sweep[
                frame,
                max(row - revisit_radius, 0) : row + revisit_radius + 1,
                max(column - revisit_radius, 0) : column + revisit_radius + 1,
            ] = sweep_index + 1
        used_count += len(fitted[0]) > len(members)


@kernel
def _store_group(
    molecules: Array, members: Array, free_index: int, frame: int, group: Array, covariance: Array
) -> bool:
    """Write a fitted group back, and return whether its neighbours need refitting."""
    has_changed = len(group) != len(members)
    if len(group) < len(members):
        molecules[members[0], PHOTONS] = 0.0
        members = members[1:]
    for k in range(len(group)):
        m = members[k] if k < len(members) else free_index
        a = k * len(covariance) // len(group)
        variance = (covariance[a + ROW, a + ROW] + covariance[a + COLUMN, a + COLUMN]) / 2
        dy, dx = molecules[m, ROW] - group[k, ROW], molecules[m, COLUMN] - group[k, COLUMN]
        has_changed |= dy**2 + dx**2 > 2 * variance
        for c in range(PARAMETER_COUNT):
            molecules[m, c] = group[k, c]
        # Only the first member is sure to have all its own neighbours in the group.
        molecules[m, VARIANCE] = max(variance, molecules[m, VARIANCE]) if k else variance
        molecules[m, FRAME] = frame
    return has_changed
