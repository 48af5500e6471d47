import csv
import gzip

import numpy as np
import pytest

import lowrank_sdp as sdp
from tests.helpers import random_problem

#: max 2·X₁₂ − z with X₁₁ = 4, X₂₂ + z = 9, z ≥ 0, whose optimum is 12.
CLEAN = "2\n2\n2 -1\n4 9\n0 1 1 2 1\n0 2 1 1 -1\n1 1 1 1 1\n2 1 2 2 1\n2 2 1 1 1\n"
ENTRIES = CLEAN.split("\n", 4)[4]
VARIANTS = {
    "clean": CLEAN,
    "punctuated": f'"a title"\n* more\n2 = mDIM\n2 = nBLOCK\n{{2, -1}}\n{{+4.0,+9.0}}\n{ENTRIES}\n',
    "labels without signs": f"2 mDIM\n2 nBLOCK\n(2, -1) bLOCKsTRUCT\n4\n9\n{ENTRIES}",
    "text after counts": f"2: constraints (1 slack)\n2 3rd draft\n2 -1 : sizes\n4 9 ; c\n{ENTRIES}",
    "comment on integers": "* Integer program, relaxed\n" + CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace(" ", "\t"),
    "lower triangle": CLEAN.replace("0 1 1 2", "0 1 2 1"),
    "fortran exponents": CLEAN.replace("4 9", "0.4D+01 9.d0").replace("1 -1\n1", "1 -1.0D0\n1"),
    "no last newline": CLEAN.strip(),
}


@pytest.mark.parametrize("suffix", [".dat-s", ".dat-s.gz"])
@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_files_as_people_have_them(tmp_path, text, suffix):
    path = tmp_path / f"problem{suffix}"
    path.write_bytes(gzip.compress(text.encode()) if suffix.endswith("gz") else text.encode())
    assert sdp.solve(sdp.read_sdpa(path)).objective == pytest.approx(12, rel=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1 1 1 1 2\n", "line 10: this position.*twice"),
        (CLEAN + "0 1 2 1 1\n", "line 10: this position.*twice"),
        (CLEAN + "3 1 1 1 1\n", "line 10: the matrix"),
        (CLEAN + "1 3 1 1 1\n", "line 10: the block"),
        (CLEAN + "\n1 1 1 3 1\n", "line 11: the position"),
        (CLEAN + "1 1 1.5 2 1\n", "line 10: .*integers"),
        (CLEAN + "1 1 1 2\n", "line 10: an entry has five"),
        (CLEAN + "1 1 1 2 0,5\n", "line 10: an entry has five"),
        (CLEAN + "1 1 1 2 nan\n", "line 10: expected a finite"),
        (CLEAN + "1 1 1 2 x\n", "line 10: expected a finite"),
        (CLEAN.replace("2 -1", "2 -2") + "1 2 1 2 1\n", "line 10: a diagonal block"),
        (CLEAN.replace("4 9", "4"), "line 5: more numbers"),
        (CLEAN.replace("2 -1", "2 0"), "line 3: a block has size 0"),
        (CLEAN.replace("2 -1", "2000000000000 -1"), "line 3: .*memory"),
        ("99999999999\n1\n2\n1 1\n", "line 4: the file ends"),
        ("\0".join(CLEAN), "line 1: this is not UTF-8"),
        ("", "the file ends"),
        ("2.5 constraints" + CLEAN[1:], "line 1: 2.5 is not valid"),
        (CLEAN + "*INTEGER\n*1\n", "line 10: .*INTEGER section declares integer variables"),
        (CLEAN + "* integer*\r\n*1\r\n", "line 10: .*INTEGER section"),
        (CLEAN + "*RANK1\n*1\n", "line 10: .*RANK1 section"),
    ],
)
def test_a_malformed_file_gets_its_line_number(tmp_path, text, message):
    (path := tmp_path / "problem.dat-s").write_text(text)
    with pytest.raises(ValueError, match=message):
        sdp.read_sdpa(path)


def test_a_truncated_archive_is_refused(tmp_path):
    (path := tmp_path / "problem.dat-s.gz").write_bytes(gzip.compress(CLEAN.encode())[:-12])
    with pytest.raises(ValueError, match="ended before"):
        sdp.read_sdpa(path)


@pytest.mark.parametrize("name", ["out.dat-s", "out.dat-s.gz"])
def test_a_written_problem_has_the_same_optimum(tmp_path, rng, name):
    given, _ = random_problem(rng, 5, 3, 2)
    matrix = sdp.Block(given["C"], given["A_eq"], given["A_ub"])
    free = sdp.Block([0.1], [[0], [1], [0]], cone="free")
    problem = sdp.Problem.from_blocks([free, matrix], given["b_eq"], given["b_ub"])
    sdp.write_sdpa(problem, tmp_path / name)
    read = sdp.solve(sdp.read_sdpa(tmp_path / name))
    assert read.objective == pytest.approx(-sdp.solve(problem).objective, rel=3e-6)


def test_what_the_format_cannot_hold_is_refused(tmp_path):
    with pytest.raises(ValueError, match="complex"):
        sdp.write_sdpa(sdp.Problem([[1, 1j], [-1j, 1]]), tmp_path / "out.dat-s")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    ["arch0", "control2", "gpp250-1", "infd1", "infp1", "maxG11", "qpG11", "theta3", "truss5"],
)
def test_published_optima(data_directory, name):
    with (data_directory / "sdplib" / "optima.csv").open() as file:
        published = next(row["optimum"] for row in csv.DictReader(file) if row["name"] == name)
    solution = sdp.solve(sdp.read_sdpa(data_directory / "sdplib" / f"{name}.dat-s.gz"))
    if published.isalpha():
        assert solution.status == published
    else:
        assert solution.status == "optimal"
        np.testing.assert_allclose(solution.objective, float(published), rtol=1e-5)
