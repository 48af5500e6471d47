"""Behavior shared by the scripts in applications/. Each application also tests its own script."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from lowrank_sdp.apps.alignment import METHODS
from lowrank_sdp.datasets.alignment import make_shifted_signals


@pytest.fixture
def run_script(monkeypatch, capsys):
    def run_script(command):
        monkeypatch.setattr(sys, "argv", command.split())
        runpy.run_path(
            Path(__file__).parents[2] / "applications" / sys.argv[0], run_name="__main__"
        )
        return capsys.readouterr().out

    plt.switch_backend("Agg")
    yield run_script
    plt.close("all")


def test_alignment_comparison_plots_every_method(run_script):
    table = run_script("alignment.py --rows 5 --length 5 --trials 1")
    assert all(method in table for method in METHODS)
    assert len(plt.gca().lines) == len(METHODS)
    assert plt.imread("alignment.png").std() > 0


def test_file_argument_is_passed_to_subcommand(run_script):
    Y = make_shifted_signals(6, 12, 0, random_state=0).rows
    pd.DataFrame(Y, list("aabaab")).to_csv("in.csv", sep=";")
    assert "rows 4" in " ".join(run_script("alignment.py in.csv --label a").split())
    assert plt.imread("alignment.png").std() > 0


@pytest.mark.parametrize(
    "command", ["microscopy.py in.png --output in.png", "fair_pca.py --n-components 0", "mvu.py -x"]
)
def test_invalid_arguments_give_one_line_error_and_preserve_input(run_script, capsys, command):
    Path("in.png").write_bytes(data := np.arange(9).tobytes())
    with pytest.raises(SystemExit, match="2"):
        run_script(command)
    assert capsys.readouterr().err.count("\n") == 1
    assert Path("in.png").read_bytes() == data
