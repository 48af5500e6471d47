"""Rigid placement of the separately unfolded components of a disconnected graph."""

import numpy as np
from scipy.spatial.distance import cdist

from lowrank_sdp.apps.mvu._short_circuits import DistanceFunction
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.geometry import align, centered

#: Landmarks represent the components, in proportion to their sizes.
_LANDMARK_COUNT = 600
#: With very many components, each is placed against this many landmarks of the largest ones.
_MAX_ANCHOR_COUNT = 1000
#: No two landmarks end closer than this fraction of their real distance.
_MIN_DISTANCE_RATIO = 0.9
#: A component at this fraction of its real distance is already separate. It is not shifted if that
#: multiplies the norm of the distance errors by more than the second constant.
_SEPARATED_DISTANCE_RATIO, _MAX_ERROR_GROWTH = 0.5, 4.0
_DIRECTION_COUNT = 16
#: Pairs are weighted by this power of their real proximity, so that the closest ones dominate.
_PROXIMITY_EXPONENT = 16.0


def place_components(points: Array, labels: Array, get_distances: DistanceFunction | None) -> Array:
    """Move each component of ``points`` rigidly to match its real distances to the others.

    Classical scaling of the real distances positions and orients each, which recovers flat data
    exactly. An unfolded component is larger than it was, so each in turn, by label, is then
    shifted until it is no closer to the earlier ones than it really is.
    """
    if get_distances is None:
        return _arrange_components(points, labels)
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    groups = [_select_landmarks(points, nodes) for nodes in members]
    landmarks = np.concatenate(groups)
    anchors = landmarks[:_MAX_ANCHOR_COUNT]
    distances = get_distances(landmarks, anchors)
    layout = _scale_classically(distances, points.shape[1])
    placed, start = points.copy(), 0
    for nodes, group in zip(members, groups, strict=True):
        own = slice(start, start + len(group))
        placed[nodes] = align(points[nodes], layout[own], np.searchsorted(nodes, group))
        if start:
            placed[nodes] += _find_shift(
                placed[group], placed[anchors[:start]], distances[own, :start]
            )
        start = own.stop
    return centered(placed)


def _arrange_components(points: Array, labels: Array) -> Array:
    """Set the components side by side, for when no distance between them is known."""
    half_widths = np.zeros(labels.max() + 1)
    np.maximum.at(half_widths, labels, np.abs(points[:, 0]))
    widths = 2 * half_widths + (half_widths.mean() or 1.0)
    placed = points.copy()
    placed[:, 0] += (np.cumsum(widths) - widths / 2)[labels]
    return centered(placed)


def _select_landmarks(points: Array, nodes: Array) -> Array:
    """A farthest-point sample of ``nodes``."""
    count = max(_LANDMARK_COUNT * len(nodes) // len(points), points.shape[1] + 2)
    own, gaps = points[nodes], np.full(len(nodes), np.inf)
    selected: list[int] = []
    while len(selected) < count and gaps.max() > 0:
        selected.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, cdist(own[selected[-1:]], own)[0])
    return nodes[selected]


def _scale_classically(distances: Array, dimension: int) -> Array:
    """Coordinates for each row of ``distances``, whose first rows and columns are the same."""
    anchor_count, squares = distances.shape[1], distances**2
    squares -= squares[:anchor_count].mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(-squares[:anchor_count] / 2)
    kept = np.flatnonzero(values > 1e-14 * values[-1])[::-1][:dimension]
    layout = np.zeros((len(distances), dimension))
    layout[:, : len(kept)] = -squares @ (vectors[:, kept] / np.sqrt(values[kept])) / 2
    return layout


def _find_shift(moving: Array, fixed: Array, distances: Array) -> Array:
    """A translation of ``moving`` that keeps its ``distances`` to ``fixed`` as lower bounds.

    Each of several directions gives its shortest such translation. The best minimises a distance
    sum weighted by proximity.

    An enclosed component, such as the inner of two rings, meets the bounds only
    outside its enclosure: if it is already separate, the translation is zero.
    """
    dimension = moving.shape[1]
    excess = cdist(moving, fixed, "sqeuclidean") - (_MIN_DISTANCE_RATIO * distances) ** 2
    if excess.min() >= 0:
        return np.zeros(dimension)
    shifts, costs = [], []
    weights = (1 + distances / (distances.min() or distances.max())) ** -_PROXIMITY_EXPONENT
    for direction in _get_directions(dimension):
        projections = (moving @ direction)[:, None] - fixed @ direction
        shifts.append(_find_free_step(projections, excess) * direction)
        costs.append(np.vdot(weights, cdist(moving + shifts[-1], fixed)))
    shift = shifts[np.argmin(costs)]
    unshifted, shifted = cdist(moving, fixed), cdist(moving + shift, fixed)
    is_separate = np.all(unshifted >= _SEPARATED_DISTANCE_RATIO * distances)
    error, shifted_error = (np.linalg.norm(placed - distances) for placed in (unshifted, shifted))
    is_enclosed = is_separate and shifted_error > _MAX_ERROR_GROWTH * error
    return np.zeros(dimension) if is_enclosed else shift


def _get_directions(dimension: int) -> Array:
    """Unit vectors spread evenly over the plane of the first two axes."""
    if dimension == 1:
        return np.array([[1.0], [-1.0]])
    angles = np.linspace(0, 2 * np.pi, _DIRECTION_COUNT, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)]) @ np.eye(2, dimension)


def _find_free_step(projections: Array, excess: Array) -> float:
    """The least t ≥ 0 with t² + 2·projections·t + excess ≥ 0 in every entry."""
    discriminants = projections**2 - excess
    has_roots = discriminants > 0
    middles, half_widths = -projections[has_roots], np.sqrt(discriminants[has_roots])
    order = np.argsort(middles - half_widths)
    lower, upper = (middles - half_widths)[order], (middles + half_widths)[order]
    covered = np.maximum.accumulate(np.r_[0.0, upper])
    return float(covered[np.argmax(np.r_[lower, np.inf] >= covered)])
