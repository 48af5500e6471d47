"""Carathéodory's theorem for the scalars, by a QR factorization and the sparse simplex method."""

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from lowrank_sdp.model.form import Form, Point
from lowrank_sdp.model.gauss_newton import SlackForm
from lowrank_sdp.progress import Deadline

_TOLERANCE = 1e-10  # the least that HiGHS accepts
_MAX_QR_OPERATIONS = 1e10
_DEPENDENT_PIVOT = 1e-11


def zero_dependent_free_scalars(form: Form, point: Point) -> Point:
    """The same constraint values and cost from independent free scalars alone. Otherwise the
    feasible set contains a line, and has no extreme point."""
    support = np.flatnonzero(form.free & (point.scalars != 0))
    if not 0 < len(support) ** 2 * form.n_rows <= _MAX_QR_OPERATIONS:
        return point
    columns = form.linear[:, support].toarray()
    norms = np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    triangle, pivots = la.qr(columns / norms, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > _DEPENDENT_PIVOT)
    kept, dropped = np.split(pivots, [rank])
    combinations = la.solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
    values = norms * point.scalars[support]
    values[kept] += combinations @ values[dropped]
    values[dropped] = 0.0
    scalars = point.scalars.copy()
    scalars[support] = values / norms
    return Point(point.factor, scalars)


def move_scalars_to_vertex(form: Form, point: Point, deadline: Deadline) -> Point:
    """A basic solution on the scalars' support, with the same X, the same constraint values and
    no higher cost; ``point`` itself if the simplex method fails."""
    from scipy.optimize import linprog

    slack_form = SlackForm(form)
    scalars = slack_form.append_slacks(point, form.values(point)).scalars
    support = np.flatnonzero(scalars)
    unit = np.median(np.abs(scalars[support]))
    columns = sp.csc_array(slack_form.columns.to_csc((form.n_rows, len(scalars))))[:, support]
    cost = np.pad(form.linear[[-1]].toarray()[0], (0, len(slack_form.slack_rows)))
    result = linprog(
        cost[support],
        A_eq=columns,
        b_eq=columns @ scalars[support] / unit,
        bounds=[(None if is_free else 0, None) for is_free in slack_form.free[support]],
        method="highs-ds",
        options={"primal_feasibility_tolerance": _TOLERANCE, "time_limit": deadline.remaining},
    )
    if not result.success:
        return point
    scalars[support] = unit * np.where(slack_form.free[support], result.x, np.maximum(result.x, 0))
    return slack_form.remove_slacks(Point(point.factor, scalars))
