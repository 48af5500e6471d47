import numpy as np

from lowrank_sdp.linalg.anderson import Anderson


def iterate(residual, point, steps):
    accelerator = Anderson(point)
    for _ in range(steps):
        point = accelerator.step(point, residual(point))
    return point


def test_a_slow_linear_iteration_ends_in_about_as_many_steps_as_it_has_rates():
    rates = np.array([0.01, 0.1, 0.5, 1.0])
    np.testing.assert_allclose(iterate(lambda x: rates * (3 - x), np.zeros(4), 12), 3, atol=1e-6)


def test_an_overshoot_is_taken_back():
    point = iterate(lambda x: -np.tanh(x), np.array([6.0]), 40)
    np.testing.assert_allclose(point, 0, atol=1e-9)
