"""The order of the methods: the simplex method, then truncation, then purification."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lowrank_sdp.linalg.triplets import Triplets
from lowrank_sdp.model.form import Form, Point, compute_face_dimension
from lowrank_sdp.progress import Deadline
from lowrank_sdp.rank_reduction.truncation import FeasibilityRestoration
from lowrank_sdp.rank_reduction.vertex import move_scalars_to_vertex, zero_dependent_free_scalars
from lowrank_sdp.rank_reduction.walk import Walk

#: Whether a truncated point, with this relative change of its constraint values, will do.
Acceptance = Callable[[Point, float], bool]

_EXACT_RESIDUAL = 1e-13
# Below these dimensions, purification alone is as fast.
MIN_TRUNCATED_DIMENSION, _MIN_SIMPLEX_DIMENSION = 200, 1000
# Multiples of the rank bound. A larger target is easier to restore, and leaves more to purify.
_DIMENSION_RATIOS = (1, 3)


def extreme_point(form: Form, point: Point, deadline: Deadline | None = None) -> Point:
    """As `reduce_rank`, on equilibrated data. At the deadline, the point reached so far."""
    deadline = deadline or Deadline()
    point = _reduce_scalars(form, point, deadline)
    point = _truncate(_append_cost_constraint(form), point, _is_exact, deadline)
    return purify(form, point, -1, deadline)


def reduce_optimal_point(form: Form, point: Point, accept: Acceptance, deadline: Deadline) -> Point:
    """A point within the rank bound, in the face of ``point``."""
    point = _reduce_scalars(form, point, deadline)
    return purify(form, _truncate(form, point, accept, deadline), form.n_rows, deadline)


def purify(form: Form, point: Point, dimension: int, deadline: Deadline) -> Point:
    """Exact steps, until the face has at most this dimension or the point is extreme."""
    if compute_face_dimension(form, point) <= dimension:
        return point
    point = zero_dependent_free_scalars(form, point)
    walk = Walk(form, point, np.random.default_rng(0), deadline)
    while walk.dimension() > dimension and not deadline.expired and walk.advance():
        pass
    return walk.point()


def _is_exact(point: Point, residual: float) -> bool:
    return residual <= _EXACT_RESIDUAL


def _reduce_scalars(form: Form, point: Point, deadline: Deadline) -> Point:
    if np.count_nonzero(point.scalars) <= max(form.n_rows, _MIN_SIMPLEX_DIMENSION):
        return point
    return move_scalars_to_vertex(form, point, deadline)


def _truncate(form: Form, point: Point, accept: Acceptance, deadline: Deadline) -> Point:
    """``point`` itself if no truncation is accepted."""
    face_dimension = compute_face_dimension(form, point)
    if form.below_identity or face_dimension < MIN_TRUNCATED_DIMENSION:
        return point
    restoration = FeasibilityRestoration(form, point, deadline)
    for dimension in (ratio * form.n_rows for ratio in _DIMENSION_RATIOS):
        if dimension >= face_dimension:
            break
        for start in restoration.list_truncations(dimension):
            for iterate, residual in restoration.generate_iterates(start):
                if accept(iterate, residual):
                    return iterate
    return point


def _append_cost_constraint(form: Form) -> Form:
    """The form with no cost, and the old cost as one more equality."""
    linear = Triplets.of(form.linear).to_csr((form.n_rows + 2, len(form.free)))
    return replace(
        form,
        matrices=replace(form.matrices, count=form.n_rows + 2),
        linear=linear,
        rhs=np.append(form.rhs, 0.0),
        inequality=np.append(form.inequality, False),
        softness=np.append(form.softness, 0.0),
    )
