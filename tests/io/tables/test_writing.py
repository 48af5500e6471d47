import csv
import os
import stat

import numpy as np
import pandas as pd
import pytest

import lowrank_sdp as sdp
from lowrank_sdp.io.atomic import atomic_path

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1", "-", '=A1&"x,y"']
LABELS = [*FORMULAS[:4], "'=1", "'tis", "-5", "007", "NA", "#1", "# 2", "a,b", 'q"', "Zoë", "東京"]


def test_formulas_are_escaped_but_not_negative_numbers(tmp_path):
    frame = pd.DataFrame({"=name": FORMULAS, "x": -1.5, "node": "-5"}, pd.Index(FORMULAS, name="@"))
    sdp.write_table(frame, path := tmp_path / "t.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'@", "'=name", "x", "node"]
    assert rows == [[f"'{text}", f"'{text}", "-1.5", "-5"] for text in FORMULAS]


@pytest.mark.parametrize("name", ["t.csv", "t.TSV", "t.csv.gz"])
def test_round_trip_is_exact(tmp_path, rng, name):
    x = rng.standard_normal(len(LABELS)) * 10.0 ** rng.integers(-300, 300, len(LABELS))
    missing = np.where(x > 0, np.nan, 1.234)
    frame = pd.DataFrame(
        {"=label": LABELS, "x": x, "missing": missing, "whole": 5.0, "größe; m": 2**62}
    )
    sdp.write_table(frame, tmp_path / name)
    pd.testing.assert_frame_equal(sdp.read_table(tmp_path / name), frame, check_exact=True)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"2019": [1, 2], "2020": [3, 4]}),
        pd.DataFrame({"y": [1.0, np.nan, 3.0]}),
        pd.DataFrame({"a": [np.nan, 1, np.nan, 3, np.nan], "b": [np.nan, 1, np.nan, 4, np.nan]}),
        pd.DataFrame({"name": ["a", "", "c"], "x": [1.5, np.nan, 2.5], "empty": np.nan}),
        pd.DataFrame({"a": ["x", "", "z"], "b": ["u", "", "w"]}),
        pd.DataFrame([[np.nan, np.nan, np.nan], [0.5, np.nan, 1.5]]),
        pd.DataFrame({"name": ["room 1", "room 2", "Note: 3"]}),
        pd.DataFrame({"name": ["a", "b\nc,d", "Note: x"], "x": [1.5, 2.5, np.nan]}),
        pd.DataFrame({"town": ["Malm\u00f6", "C\u00f3rdoba"], "x": [1.5, 2.5]}),
        pd.DataFrame([[0.5, 1.5], [2.5, -1.0]]),
        pd.DataFrame([[0, 1], [1, 2], [2, 0]]),
        pd.DataFrame({0: [1, 2, 7], 1: [234.5, np.nan, 345.25]}),
        pd.DataFrame({"y": [1.5, 2.5]}, ["a", "b"]),
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_edge_cases_round_trip(tmp_path, frame, name):
    sdp.write_table(frame, tmp_path / name)
    pd.testing.assert_frame_equal(sdp.read_table(tmp_path / name), frame)


def test_byte_order_mark_only_for_non_ascii_text(tmp_path):
    for label, start in [("Zoe", b"name"), ("Zoë", b"\xef\xbb\xbfname")]:
        sdp.write_table({"name": [label]}, tmp_path / "t.csv")
        assert (tmp_path / "t.csv").read_bytes().startswith(start)


def test_npy_output_rejects_labels(tmp_path):
    sdp.write_table({"a": [1, 2], "b": [0.5, 1.5]}, path := tmp_path / "t.npy")
    with pytest.raises(ValueError, match="labels"):
        sdp.write_table({"a": ["x"]}, path)
    assert np.load(path).tolist() == [[1, 0.5], [2, 1.5]]
    assert os.listdir(tmp_path) == ["t.npy"]


def test_replaced_file_keeps_permissions_and_symlinks(tmp_path):
    target, link = tmp_path / ("t" * 250), tmp_path / "link.csv"
    target.touch()
    target.chmod(0o640)
    link.symlink_to(target)
    with atomic_path(link) as temporary:
        assert not temporary.stat().st_mode & 0o077
        temporary.write_text("new")
    assert (link.is_symlink(), target.read_text()) == (True, "new")
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
