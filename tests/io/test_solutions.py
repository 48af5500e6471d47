from pathlib import Path

import numpy as np
import pytest

import lowrank_sdp as sdp

TRIANGLE = sdp.Problem(np.ones((3, 3)) - np.eye(3), diagonal=1.0)


@pytest.mark.parametrize("problem", [TRIANGLE, sdp.Problem([[1, 2j], [-2j, 1]])])
def test_a_solution_comes_back_whole(tmp_path, problem):
    solution = sdp.solve(problem)
    sdp.save_solution(solution, tmp_path / "saved")
    np.testing.assert_equal(vars(sdp.load_solution(tmp_path / "saved")), vars(solution))


def test_format_1_still_opens():
    solution = sdp.load_solution(Path(__file__).with_name("triangle_format_1.npz"))
    assert (solution.status, solution.rank) == (sdp.verify(TRIANGLE, solution).status, 2)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(-3))
    assert (solution.meets_rank_bound, solution.iteration_count) == (True, 0)
    assert np.isnan(solution.solve_time)


def test_format_2_still_opens():
    solution = sdp.load_solution(Path(__file__).with_name("triangle_format_2.npz"))
    assert solution.status == sdp.verify(TRIANGLE, solution).status == "optimal"
    assert (solution.rank, solution.meets_rank_bound) == (2, True)
    assert min(solution.iteration_count, solution.solve_time) > 0


def test_other_files_are_refused(tmp_path):
    sdp.save_solution(sdp.solve(TRIANGLE), path := tmp_path / "saved.npz")
    whole = path.read_bytes()
    np.savez(path, **dict(np.load(path)) | {"version": 3})
    with pytest.raises(ValueError, match="format version 3"):
        sdp.load_solution(path)
    np.savez(path, x=1)
    with pytest.raises(ValueError, match="not a saved solution"):
        sdp.load_solution(path)
    path.write_bytes(whole[:-100])
    with pytest.raises(ValueError, match="corrupt"):
        sdp.load_solution(path)
