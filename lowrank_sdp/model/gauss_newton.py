"""Least-norm Gauss-Newton corrections of a factored point onto the constraints.

For X = F·Fᴴ and a metric W ≽ 0, the least correction that changes the constraint values by r is

    ΔF = W·(Σ wₖ·Aₖ)·F,   Δx = h∘(aᵀ·w),   where M·w = r

and Mₖₗ = 2·Re tr(Aₖ·X·Aₗ·W) + (a·diag(h)·aᵀ)ₖₗ. The columns a are those of the scalars x followed
by one slack per inequality, and h ≥ 0 is their metric.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint
from lowrank_sdp.linalg.normal_equations import factorize_normal_matrix
from lowrank_sdp.linalg.triplets import Triplets
from lowrank_sdp.memory import total_bytes
from lowrank_sdp.model.form import Form, Point
from lowrank_sdp.model.schur.groups import BLAS_RATE, Group, Recipe, matrix_recipes

_REGULARIZATION = 1e-14
_MAX_STEPS, _MAX_STEP_HALVINGS = 30, 10
_MAX_SLOW_STEPS, _SLOW_DECREASE = 5, 0.8
_BYTES_PER_SCHUR_ENTRY = 32
_SECONDS_PER_GROUP = 1e-4  # the overhead of numpy


class SlackForm:
    """A form whose points carry the slacks of the inequalities after their own scalars."""

    def __init__(self, form: Form) -> None:
        self.form, self.slack_rows = form, np.flatnonzero(form.inequality)
        self.scalar_count = len(form.free) + len(self.slack_rows)
        slack_indices = np.arange(len(form.free), self.scalar_count)
        slacks = Triplets(self.slack_rows, slack_indices, np.ones(len(slack_indices)))
        scalars = form.linear_entries.select(form.linear_entries.row < form.n_rows)
        self.columns = Triplets.joined([scalars, slacks])
        self.free = np.append(form.free, np.zeros(len(slack_indices), bool))

    def append_slacks(self, point: Point, values: Array) -> Point:
        slacks = np.maximum(self.form.rhs - values[:-1], 0.0)[self.slack_rows]
        return Point(point.factor, np.append(point.scalars, slacks))

    def remove_slacks(self, point: Point) -> Point:
        return Point(point.factor, point.scalars[: len(self.form.free)])

    def compute_values(self, point: Point) -> Array:
        matrix_values = self.form.matrices.values(point.factor)[:-1]
        return matrix_values + self.columns.apply(point.scalars, self.form.n_rows)

    def estimate_factorization_seconds(self, limit: float = np.inf) -> float:
        """To form and factorize M; infinite beyond ``limit`` or the available memory."""
        m = self.form.n_rows
        seconds = (m**3 / 4 + 100 * m**2) / BLAS_RATE + _SECONDS_PER_GROUP * len(self.block_runs)
        if seconds > limit:
            return np.inf
        required_bytes = _BYTES_PER_SCHUR_ENTRY * m**2 + sum(plan.bytes for plan in self.plans)
        seconds += sum(plan.seconds for plan in self.plans)
        return seconds if seconds <= limit and required_bytes <= total_bytes() / 2 else np.inf

    @cached_property
    def block_runs(self) -> list[tuple[int, int]]:
        """The count and the order of each run of blocks of equal order."""
        return [(len(list(run)), order) for order, run in groupby(self.form.block_sizes)]

    @cached_property
    def plans(self) -> list[Recipe]:
        return matrix_recipes(self.form)

    @cached_property
    def groups(self) -> list[Group]:
        return [plan.build() for plan in self.plans]


@dataclass(frozen=True)
class Linearization:
    """The constraints near ``factor``. Each block of W is G·Gᴴ, for G in ``metric_factor``."""

    slack_form: SlackForm
    factor: Array
    metric_factor: Array
    scalar_metric: Array

    def compute_correction(self, weights: Array) -> Point:
        """(ΔF, Δx) for the weights w."""
        slack_form, runs = self.slack_form, self.slack_form.block_runs
        image = slack_form.form.matrices.apply_combination(np.append(weights, 0.0), self.factor)
        stacks = zip(_split_rows(self.metric_factor, runs), _split_rows(image, runs), strict=True)
        parts = [np.concatenate(G @ (adjoint(G) @ stack)) for G, stack in stacks]
        scalar_image = slack_form.columns.transposed().apply(weights, slack_form.scalar_count)
        return Point(np.vstack([image[:0], *parts]), self.scalar_metric * scalar_image)

    def apply_normal_matrix(self, weights: Array) -> Array:
        """M·w, without forming M."""
        form, correction = self.slack_form.form, self.compute_correction(weights)
        matrix_change = 2 * form.matrices.values(self.factor, correction.factor)[:-1]
        return matrix_change + self.slack_form.columns.apply(correction.scalars, form.n_rows)

    def estimate_product_seconds(self) -> float:
        """Of one call of `apply_normal_matrix`."""
        stack, (order, rank) = self.slack_form.form.matrices, self.factor.shape
        operations = 4 * rank * (order * self.metric_factor.shape[1] + len(stack.pattern.i))
        operations += sum(terms.operations(rank) for terms in stack.terms)
        operations += 100 * (len(stack.entries.row) + len(self.slack_form.columns.row))
        return operations / BLAS_RATE + _SECONDS_PER_GROUP * (1 + len(self.slack_form.block_runs))

    def form_normal_matrix(self) -> Array:
        """At least the upper triangle of M."""
        slack_form, m = self.slack_form, self.slack_form.form.n_rows
        matrix = np.zeros((m, m))
        runs = [group.cost.shape[:2] for group in slack_form.groups]
        factors, metrics = _split_rows(self.factor, runs), _split_rows(self.metric_factor, runs)
        for group, F, G in zip(slack_form.groups, factors, metrics, strict=True):
            X, W = F @ adjoint(F), G @ adjoint(G)
            # Real constraints depend on the real part of X alone.
            X, W = (
                A.astype(complex) if slack_form.form.is_complex else A.real.copy() for A in (X, W)
            )
            group.add_schur(2 * X, W, matrix)
        if slack_form.scalar_count:
            row, col, value = slack_form.columns
            weighted = Triplets(row, col, value * np.sqrt(self.scalar_metric[col]))
            matrix += weighted.compute_gram((m, slack_form.scalar_count))
        return matrix


def solve_by_factorization(linearization: Linearization, residual: Array) -> Array:
    return factorize_normal_matrix(linearization.form_normal_matrix(), _REGULARIZATION)(residual)


class _Iterate(NamedTuple):
    point: Point
    residual: Array
    error: float


@dataclass(frozen=True)
class GaussNewton:
    """Moves a point, with slacks, until the constraints have the values ``target``.

    ``metric`` holds the factor G of W, and the size of each scalar. ``scales`` are the
    magnitudes of the constraints, and ``solve`` returns w for a residual r.
    """

    slack_form: SlackForm
    target: Array
    scales: Array
    metric: Point
    solve: Callable[[Linearization, Array], Array] = solve_by_factorization

    def generate_iterates(self, start: Point) -> Iterator[tuple[Point, float]]:
        """``start``, then each iterate, with its largest relative residual. Ends at a stall."""
        iterate, slow_step_count = self.evaluate(start), 0
        for _ in range(_MAX_STEPS):
            residual = float(np.abs(iterate.residual / self.scales).max(initial=0.0))
            yield self.slack_form.remove_slacks(iterate.point), residual
            if slow_step_count == _MAX_SLOW_STEPS or not (following := self._take_step(iterate)):
                return
            slow_step_count += following.error > _SLOW_DECREASE * iterate.error
            iterate = following

    def evaluate(self, point: Point) -> _Iterate:
        residual = self.target - self.slack_form.compute_values(point)
        return _Iterate(point, residual, float(np.linalg.norm(residual / self.scales)))

    def _take_step(self, iterate: _Iterate) -> _Iterate | None:
        (factor, scalars), is_free = iterate.point, self.slack_form.free
        sizes = np.abs(self.metric.scalars)
        scalar_metric = 2 * np.where(is_free, sizes, scalars) * sizes
        linearization = Linearization(self.slack_form, factor, self.metric.factor, scalar_metric)
        try:
            step = linearization.compute_correction(self.solve(linearization, iterate.residual))
        except np.linalg.LinAlgError:
            return None
        # A nonnegative scalar moves as the square of a factor of order one.
        ratios = step.scalars / np.where(scalars, 2 * scalars, np.inf)

        def move(length: float) -> _Iterate:
            squares = scalars * (1 + length * ratios) ** 2
            moved = np.where(is_free, scalars + length * step.scalars, squares)
            return self.evaluate(Point(factor + length * step.factor, moved))

        with np.errstate(all="ignore"):  # a step that overflows is rejected
            for length in 0.5 ** np.arange(_MAX_STEP_HALVINGS):
                if (trial := move(length)).error < (1 - 0.1 * length) * iterate.error:
                    return trial
        return None


def _split_rows(array: Array, runs: list[tuple[int, int]]) -> Iterator[Array]:
    """Views of shape (count, order, columns), one for each run of blocks."""
    start = 0
    for count, order in runs:
        yield array[start : start + count * order].reshape(count, order, array.shape[1])
        start += count * order
