import numpy as np
import pytest

import lowrank_sdp as sdp
from tests.helpers import hermitian


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("method", ["auto", "interior_point"])
@pytest.mark.parametrize("maximize", [False, True])
def test_equalities_written_as_two_inequalities(rng, method, is_complex, maximize):
    C, A, B = (hermitian(rng, 20, is_complex) for _ in range(3))
    rows, b = np.array([np.eye(20), A, B]), np.array([1, 0, 0.1])
    twice = sdp.Problem(C, A_ub=[*rows, *-3 * rows], b_ub=[*b, *-3 * b], maximize=maximize)
    found = sdp.solve(twice, method=method)
    once = sdp.solve(sdp.Problem(C, rows, b, maximize=maximize))
    assert found.status == sdp.verify(twice, found).status == "optimal"
    assert found.objective == pytest.approx(once.objective, rel=3e-6)
    np.testing.assert_allclose(found.dual[:3] - 3 * found.dual[3:], once.dual, atol=1e-2)


def test_opposite_rows_with_room_between_them_stay_inequalities():
    C, rows = np.diag([1.0, 2.0]), [np.eye(2), -np.eye(2)]
    values = [sdp.solve(sdp.Problem(s * C, A_ub=rows, b_ub=[3, -1])).objective for s in (1, -1)]
    assert values == pytest.approx([1, -6], rel=1e-5)
