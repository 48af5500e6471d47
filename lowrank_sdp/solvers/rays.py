"""Sharpening a rough ray into one that proves its claim.

Where all rays lie on the boundary of the cone, as for the Lyapunov inequality of an unstable
system, engines stall some digits short. The face that the ray lies in is plain by then: what is
below the square root of its error should be zero. Gauss-Newton steps make it so.
"""

from collections.abc import Iterator

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import principal_columns, to_coordinates
from lowrank_sdp.model.form import Form, Point, block_factors, join_factors
from lowrank_sdp.model.residuals import compute_variable_sizes
from lowrank_sdp.solvers.engine import Infeasible, Unbounded

_ROUGH, _SHARP = 1e-7, 1e-15  # errors relative to the ray's size
_NEGLIGIBLE_LEVELS = (1e-13, 1e-10, 1e-7)
_STEPS = 15
_RANK_CUT = 1e-10
_MAX_OPERATIONS = 2e9  # in one step


def generate_sparser_rays(claim: Infeasible | Unbounded) -> Iterator[Infeasible | Unbounded]:
    """The ray without its negligible multipliers or variables, which are errors of order one
    in the constraints that hold nothing else."""
    sizes = (
        np.abs(claim.dual) if isinstance(claim, Infeasible) else compute_variable_sizes(claim.ray)
    )
    kept_count = np.count_nonzero(sizes)
    for level in _NEGLIGIBLE_LEVELS:
        is_kept = sizes > level * sizes.max(initial=0.0)
        if np.count_nonzero(is_kept) == kept_count:
            continue
        kept_count = np.count_nonzero(is_kept)
        if isinstance(claim, Infeasible):
            yield Infeasible(claim.dual * is_kept)
        else:
            factor, scalars = claim.ray
            rows, scalar_mask = np.split(is_kept, [len(factor)])
            yield Unbounded(Point(factor * rows[:, None], scalars * scalar_mask))


def sharpened(form: Form, claim: Infeasible | Unbounded) -> Infeasible | Unbounded | None:
    """None if the ray is too rough, or the problem too large."""
    entries = (form.n_rows + 1) * (sum(size**2 for size in form.block_sizes) + len(form.free))
    if form.below_identity or entries * (form.n_rows + form.order + 50) > _MAX_OPERATIONS:
        return None
    blocks = [form.matrices.project(np.eye(s.stop - s.start), s) for s in form.spans]
    if isinstance(claim, Infeasible):
        return _refutation(form, blocks, claim.dual)
    return _improving_ray(form, blocks, claim.ray)


def _least_change(jacobian: Array, misses: Array) -> Array:
    return -np.linalg.lstsq(jacobian, misses, _RANK_CUT)[0]


def _refutation(form: Form, blocks: list[Array], dual: Array) -> Infeasible | None:
    """Σ yₖ·Aₖ must vanish on its near-null space, while b·y stays."""
    columns = form.linear[:-1].toarray().T
    signs = np.eye(form.n_rows)[~form.equality]
    limits = np.vstack([columns, signs])  # each is at most zero on y, or else exactly zero
    is_exact = np.append(form.free, form.soft[~form.equality])
    dual, cut = dual / (np.linalg.norm(dual) or 1.0), 0.0
    for _ in range(_STEPS):
        spectra = [np.linalg.eigh(np.tensordot(dual, block[:-1], 1)) for block in blocks]
        values = np.where(is_exact, np.abs(limits @ dual), limits @ dual)
        error = max([values.max(initial=0.0), *(spectrum[0][-1] for spectrum in spectra)])
        if not (error < _ROUGH and form.rhs @ dual > 0):
            return None
        if error < _SHARP:
            break
        cut = cut or np.sqrt(error)
        nulls = [vectors[:, eigenvalues > -cut] for eigenvalues, vectors in spectra]
        faces = [
            to_coordinates(N.conj().T @ A[:-1] @ N).T for N, A in zip(nulls, blocks, strict=True)
        ]
        jacobian = np.vstack([limits[values > -cut], *faces])
        held = np.vstack([jacobian, form.rhs / np.linalg.norm(form.rhs)])
        dual = dual + _least_change(held, np.append(jacobian @ dual, 0.0))
    return Infeasible(dual)


def _improving_ray(form: Form, blocks: list[Array], ray: Point) -> Unbounded | None:
    """The rows must vanish on the ray's main columns and scalars, while its cost stays."""
    size = np.linalg.norm(ray.factor) ** 2 + np.abs(ray.scalars).sum() or 1.0
    ray = Point(ray.factor / np.sqrt(size), ray.scalars / size)
    values = form.values(ray)
    error = np.abs(np.where(form.inequality, np.maximum(values[:-1], 0), values[:-1])).max(
        initial=0
    )
    if not error < _ROUGH:
        return None
    cut = np.sqrt(error)
    spectra = map(principal_columns, block_factors(form, ray))
    factors = [columns[:, weights > cut] for columns, weights in spectra]
    moving = form.free | (ray.scalars > cut)
    scalars, columns = ray.scalars * moving, form.linear.toarray()[:, moving]
    held = np.append(~form.inequality | (values[:-1] > -cut), True)
    for _ in range(_STEPS):
        misses = np.append(form.values(Point(join_factors(factors), scalars))[:-1], 0.0)[held]
        if np.abs(misses).max() < _SHARP:
            break
        images = [2 * A @ factor for A, factor in zip(blocks, factors, strict=True)]
        parts = [columns, *(image.reshape(len(held), -1).view(float) for image in images)]
        change = _least_change(np.hstack(parts)[held], misses)
        first, *others = np.split(change, np.cumsum([part.shape[1] for part in parts[:-1]]))
        scalars[moving] += first
        factors = [
            factor + part.view(image.dtype).reshape(factor.shape)
            for factor, part, image in zip(factors, others, images, strict=True)
        ]
    return Unbounded(Point(join_factors(factors), scalars))
