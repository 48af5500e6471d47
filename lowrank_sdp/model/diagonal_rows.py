"""What the rows Σ aᵢ·Xᵢᵢ + Σ aⱼ·xⱼ ≤ b, with every a ≥ 0, say about the size of a point.

Fixed diagonals and traces, weighted or not, are such rows. Variables are numbered with the
diagonal of X first and the scalars after it.
"""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.form import Form


class Ceilings(NamedTuple):
    limit: Array  # the least upper bound that a single row gives each variable; may be infinite
    row: Array  # the row that gives it


def variable_ceilings(form: Form, usable: Array) -> Ceilings:
    """Upper bounds on the variables, from the rows that the mask ``usable`` allows."""
    entries, linear = form.matrices.entries, form.linear_entries
    usable = np.append(usable, False)
    usable[entries.row[entries.i != entries.j]] = False
    usable[linear.row[form.free[linear.col]]] = False
    for terms in form.matrices.terms:
        usable[terms.rows] = False
    entries = entries.select(usable[entries.row])
    row = np.concatenate([entries.row, linear.row])
    variable = np.concatenate([entries.i, form.order + linear.col])
    value = np.concatenate([entries.value.real, linear.value])
    # An equality may be written with either sign.
    rhs = np.append(form.rhs, 0.0)
    orientation = np.where(np.append(form.equality, False) & (rhs < 0), -1.0, 1.0)
    usable[row[value * orientation[row] <= 0]] = False
    kept = usable[row]
    row, variable, limit = row[kept], variable[kept], rhs[row[kept]] / value[kept]
    ceilings = Ceilings(np.full(form.order + len(form.free), np.inf), np.zeros(0, int))
    np.minimum.at(ceilings.limit, variable, limit)
    source = np.full(len(ceilings.limit), -1)
    is_least = limit == ceilings.limit[variable]
    source[variable[is_least]] = row[is_least]
    return ceilings._replace(row=source)


def trace_bound(ceilings: Ceilings, variables: slice) -> float:
    """An upper bound on the sum of these variables at any feasible point.

    The variables that take their limit from one row sum to at most the largest of those limits.
    """
    limit, row = ceilings.limit[variables], ceilings.row[variables]
    if not np.isfinite(limit).all():
        return np.inf
    largest = np.zeros(row.max(initial=0) + 1)
    np.maximum.at(largest, row, limit)
    return float(largest.sum())
