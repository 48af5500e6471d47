import json

import numpy as np
import pytest

import lowrank_sdp as sdp
from lowrank_sdp.cli import main

TRIANGLE = np.eye(3) - np.ones((3, 3))


def written(tmp_path, **rows):
    sdp.write_sdpa(sdp.Problem(TRIANGLE, maximize=True, **rows), path := tmp_path / "p.dat-s")
    return str(path)


def test_json_and_a_saved_solution(tmp_path, capsys):
    path, saved = written(tmp_path, diagonal=1), str(tmp_path / "out.npz")
    assert main(["solve", path, "--json", "-o", saved]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["status"], summary["rank"]) == ("optimal", 2)
    assert (summary["objective"], summary["bound"]) == pytest.approx((3, 3))
    assert main(["solve", path, "--warm-start", saved]) == 0
    assert "warm_start" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rows", "options", "code"),
    [
        ({"diagonal": -1}, [], 3),
        ({}, [], 4),
        ({"diagonal": [1, 2, 3]}, ["--tol", "1e-18"], 5),
        ({"diagonal": [1, 2, 3]}, ["--time-limit", "0", "--tol", "1e-18"], 6),
    ],
)
def test_exit_codes(tmp_path, capsys, rows, options, code):
    assert main(["solve", written(tmp_path, **rows), "--json", *options]) == code
    assert "Infinity" not in capsys.readouterr().out


def test_a_mistake_gives_one_line(tmp_path, capsys):
    path = written(tmp_path, diagonal=1)
    for arguments in (["missing"], [path, "-o", path], [path, "-o", "no/x"], [path, "--tol", "2"]):
        assert main(["solve", *arguments]) == 2
        assert capsys.readouterr().err.count("\n") == 1
    assert sdp.read_sdpa(path).form.n_rows == 3
