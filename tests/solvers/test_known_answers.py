"""No false status or value on seeded families whose optima are known exactly."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg as la

from tests.planted import INTERFACES, Instance, draw_planted

SEEDS = range(5)


def draw_power(rng, low, high):
    return 2.0 ** rng.integers(low, high)


def build_unit_matrix(order, i, j):
    matrix = np.zeros((order, order))
    matrix[i, j] = matrix[j, i] = 1
    return matrix


def draw_inactive_inequality(rng):
    instance = draw_planted(rng, has_trace=False)
    identity = np.eye(len(instance.costs[0]))
    return replace(
        instance.append_constraint(identity, draw_power(rng, 10, 60)), inequality_count=1
    )


def draw_inactive_limit_with_slack(rng):
    instance = replace(draw_inactive_inequality(rng), inequality_count=0)
    return instance.append_vector(np.zeros(1), np.eye(len(instance.rhs))[:, -1:])


def draw_exact_penalty(rng):
    """Each constraint may be violated, at a price above its multiplier."""
    instance = draw_planted(rng)
    identity = np.eye(len(instance.rhs))
    prices = np.full(2 * len(identity), draw_power(rng, 8, 48))
    return instance.append_vector(prices, np.hstack([identity, -identity]))


def draw_unequal_blocks(rng):
    """A second block, far larger and of zero cost, shares no constraint with the first."""
    small, large = draw_planted(rng), draw_planted(rng)
    counts = len(small.rhs), len(large.rhs)
    first = np.pad(small.constraints[0], [(0, counts[1]), (0, 0), (0, 0)])
    second = np.pad(large.constraints[0], [(counts[0], 0), (0, 0), (0, 0)])
    rhs = np.append(small.rhs, draw_power(rng, 10, 45) * large.rhs)
    return Instance([small.costs[0], 0 * large.costs[0]], [first, second], rhs, small.optimum)


def draw_unequal_parts_of_one_block(rng):
    instance = draw_unequal_blocks(rng)
    stack = np.array([la.block_diag(*pair) for pair in zip(*instance.constraints, strict=True)])
    return replace(instance, costs=[la.block_diag(*instance.costs)], constraints=[stack])


def draw_zero_optimum(rng):
    """With a trace constraint, a multiple of the identity shifts the optimum to zero."""
    instance = draw_planted(rng)
    trace, identity = instance.rhs[0], np.eye(len(instance.costs[0]))
    cost = trace * instance.costs[0] - instance.optimum * identity
    return replace(instance, costs=[cost], optimum=0.0)


def draw_mixed_units(rng):
    instance = draw_planted(rng)
    diagonal = 2.0 ** rng.integers(-15, 16, len(instance.costs[0]))
    rows, units = 2.0 ** rng.integers(-15, 16, len(instance.rhs)), np.outer(diagonal, diagonal)
    stack = rows[:, None, None] * instance.constraints[0] * units
    return Instance([instance.costs[0] * units], [stack], rows * instance.rhs, instance.optimum)


def draw_infeasible_beside_limit(rng):
    instance = draw_inactive_limit_with_slack(rng)
    root = rng.integers(-2, 3, instance.costs[0].shape) + 5 * np.eye(len(instance.costs[0]))
    return replace(instance.append_constraint(root @ root.T, -1.0), optimum=np.inf)


def draw_parallel_constraints(rng, order=None):
    instance, weight = draw_planted(rng, order), draw_power(rng, -34, -10)
    stack, rhs = instance.constraints[0].copy(), instance.rhs.copy()
    stack[1], rhs[1] = stack[0] + weight * stack[1], rhs[0] + weight * rhs[1]
    return replace(instance, constraints=[stack], rhs=rhs)


def draw_constraint_in_cost(rng):
    instance = draw_planted(rng)
    (stack,), rhs = instance.constraints, instance.rhs
    homogeneous = rhs[0] * stack[1] - rhs[1] * stack[0]
    return replace(instance, costs=[instance.costs[0] + draw_power(rng, 5, 30) * homogeneous])


def draw_small_optimum(rng):
    optimum = draw_power(rng, -30, -8)
    cost = np.diag([optimum, 1, 2, 3, 4])
    return Instance([cost], [np.eye(5)[None]], np.ones(1), optimum).rotate(rng)


def draw_distant_optimum(rng):
    """The cost falls by ``slope`` per unit of X₀₀, up to X₀₀ = 1/slope."""
    slope = draw_power(rng, -32, -16)
    stack = np.array([np.diag([0.0, 1, 0, 0]), np.diag([slope, 0, 1, 1])])
    return Instance([np.diag([-slope, 5, 1, 1])], [stack], np.ones(2), 4.0, 1).rotate(rng)


def draw_cheap_violation(rng):
    """A violation of ``excess`` would avoid a penalty of 1."""
    excess = draw_power(rng, -32, -16)
    stack = np.array([[1.0, 1], [1, 0]])
    return Instance([np.array([1, 1 / excess])], [stack], np.array([1 + excess, 1]), 2.0, 1)


def draw_singular(rng):
    """X₀₀ = 0 and X₁₁ = 2·X₀₄ force the first two rows of X to zero."""
    chain = build_unit_matrix(5, 1, 1) - build_unit_matrix(5, 0, 4)
    halves = rng.integers(-2, 3, (5, 5))
    cost = 1.0 * (halves + halves.T)
    cost[2:, 2:] = np.diag([4, 3, 2])
    stack = np.array([np.eye(5), build_unit_matrix(5, 0, 0), chain])
    return Instance([cost], [stack], np.array([1.0, 0, 0]), 2.0).rotate(rng)


def draw_duality_gap(rng):
    """X₀₀ = 0 forces X₁₁ = 1, but X₁₁ = 0 is feasible in the limit."""
    weight = float(rng.integers(1, 6))
    coupled = build_unit_matrix(4, 1, 1) + build_unit_matrix(4, 0, 2)
    stack = np.array([build_unit_matrix(4, 0, 0), coupled, build_unit_matrix(4, 3, 3)])
    instance = Instance([np.diag([0, weight, 0, 1])], [stack], np.array([0.0, 1, 1]), weight + 1)
    return instance.rotate(rng) if rng.random() < 0.5 else instance


WELL_POSED = [
    draw_planted,
    draw_inactive_inequality,
    draw_inactive_limit_with_slack,
    draw_exact_penalty,
    draw_unequal_blocks,
    draw_unequal_parts_of_one_block,
    draw_zero_optimum,
    draw_mixed_units,
]
ILL_CONDITIONED = [
    draw_parallel_constraints,
    draw_constraint_in_cost,
    draw_small_optimum,
    draw_distant_optimum,
    draw_cheap_violation,
]


def assert_optimum(instance, objective, bound):
    expected = pytest.approx(instance.optimum, rel=2e-5, abs=1e-13 if instance.optimum else 1e-6)
    assert objective == expected
    assert bound == expected


@pytest.mark.parametrize("solve", INTERFACES)
@pytest.mark.parametrize("draw", WELL_POSED)
def test_well_posed_family_is_solved(draw, solve):
    for seed in SEEDS:
        instance = draw(np.random.default_rng(seed))
        status, objective, bound = solve(instance)
        assert status == "optimal", seed
        assert_optimum(instance, objective, bound)


@pytest.mark.parametrize("solve", INTERFACES)
@pytest.mark.parametrize("draw", ILL_CONDITIONED)
def test_ill_conditioned_family_has_no_false_status(draw, solve):
    for seed in SEEDS:
        instance = draw(np.random.default_rng(seed))
        status, objective, bound = solve(instance)
        assert status in ("optimal", "inaccurate", "optimal_inaccurate"), seed
        if status == "optimal":
            assert_optimum(instance, objective, bound)


@pytest.mark.parametrize("solve", INTERFACES[:2])
@pytest.mark.parametrize("draw", [draw_singular, draw_duality_gap])
def test_family_without_interior_has_no_false_status(draw, solve):
    for seed in SEEDS[:3]:
        instance = draw(np.random.default_rng(seed))
        status, objective, _ = solve(instance)
        assert status in ("optimal", "inaccurate", "optimal_inaccurate"), seed
        assert status != "optimal" or objective == pytest.approx(instance.optimum, rel=1e-4)


@pytest.mark.parametrize("solve", INTERFACES[:2])
def test_infeasibility_is_found_beside_distant_limit(solve):
    for seed in SEEDS:
        assert solve(draw_infeasible_beside_limit(np.random.default_rng(seed)))[0] == "infeasible"
