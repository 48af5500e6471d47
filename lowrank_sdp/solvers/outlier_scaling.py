"""Units in which a distant limit or a large penalty does not set the size of every variable.

An interior-point method starts, and may stay, at the size of the largest datum. Under a limit of
1e12 that no optimum needs, rounding then erases the other constraints. Here only the limit's slack
is large, and a penalized variable is small.
"""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.form import Form
from lowrank_sdp.model.scaling import scale_by_units
from lowrank_sdp.model.units import Magnitudes
from lowrank_sdp.solvers.presolve import Rewriting, rescale

_LIMIT_RATIO = 1e3  # of a distant limit to the other right-hand sides
_PENALTY_RATIO = 1e5  # of a penalty to the next smaller cost


def scale_outliers(form: Form) -> Rewriting:
    """The identity if the data has no outlier."""
    squares = Magnitudes.compute_squares(form)
    rows, variables, slack_sizes = _find_slack_variables(form)
    is_limit = form.inequality & (form.rhs > 0)
    is_limit[rows] = True
    size = _estimate_point_size(form, is_limit)
    is_distant = is_limit & (np.abs(form.rhs) > _LIMIT_RATIO * size)
    units = size * _compute_penalty_units(form, squares)
    if not is_distant.any() and (units == size).all():
        return Rewriting(form)
    np.maximum.at(units, variables[is_distant[rows]], slack_sizes[is_distant[rows]])
    return rescale(scale_by_units(form, squares, units, is_distant))


def _estimate_point_size(form: Form, is_limit: Array) -> float:
    """From the right-hand sides that no slack can absorb, or else from the least limit."""
    sizes = np.abs(form.rhs)
    return float(sizes[~is_limit].max(initial=0.0) or min(sizes[is_limit], default=1.0))


def _find_slack_variables(form: Form) -> tuple[Array, Array, Array]:
    """The diagonal entries and scalars that are in one equality and not in the cost, and can
    meet it alone. Returns that equality, the variable's index and its value in that case."""
    entries = form.matrices.entries.select(form.matrices.entries.i == form.matrices.entries.j)
    linear = form.linear_entries
    row = np.concatenate([entries.row, linear.row])
    variable = np.concatenate([entries.i, form.order + linear.col])
    use_counts = np.bincount(variable, minlength=form.order + len(form.free))
    for terms in form.matrices.terms:
        use_counts[terms.span] += 2
    rhs = np.append(np.where(form.equality, form.rhs, 0.0), 0.0)
    with np.errstate(all="ignore"):
        sizes = rhs[row] / np.concatenate([entries.value.real, linear.value])
    is_slack = (use_counts[variable] == 1) & (sizes > 0) & np.isfinite(sizes)
    # A constraint on one variable alone fixes it, and is no limit on others.
    coefficient_counts = np.bincount(np.append(form.matrices.entries.row, linear.row))
    has_terms = np.isin(row, [index for terms in form.matrices.terms for index in terms.rows])
    is_slack &= (coefficient_counts[row] > 1) | has_terms
    return row[is_slack], variable[is_slack], sizes[is_slack]


def _compute_penalty_units(form: Form, squares: Magnitudes) -> Array:
    """Less than one for the variables whose cost lies above a wide gap among the costs."""
    units = np.ones(form.order + len(form.free))
    costs = np.sqrt(squares.variable_sums(units, np.arange(form.n_rows + 1) == form.n_rows))
    levels = np.unique(costs[costs > 0])
    gaps = np.flatnonzero(levels[1:] > _PENALTY_RATIO * levels[:-1])
    if gaps.size:
        usual_cost = levels[gaps[-1]]
        units[costs > usual_cost] = usual_cost / costs[costs > usual_cost]
    return units
