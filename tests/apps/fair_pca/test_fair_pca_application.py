"""The script, its figures and its data."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

from lowrank_sdp.apps.fair_pca import FairPCA, group_report
from lowrank_sdp.datasets.fair_pca import load_credit, make_groups
from lowrank_sdp.plotting.fair_pca import plot_group_losses

SCRIPT = Path(__file__).parents[3] / "applications" / "fair_pca.py"


def test_the_script_prints_losses_and_saves_a_figure(tmp_path, monkeypatch, capsys):
    plt.switch_backend("Agg")
    output = tmp_path / "figure.png"
    monkeypatch.setattr(sys, "argv", ["", "--n-components", "1", "--output", str(output)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    plt.close("all")
    (worst,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("worst"))
    plain, fair = map(float, worst.split()[1:])
    assert fair < plain
    assert output.stat().st_size > 0


def test_bars_are_the_losses_and_labels_stay_text():
    X, groups = make_groups(100, 4, 2, random_state=0)
    labels = np.array([r"$\oops$", "b"])[groups]
    model = FairPCA(1).fit(X, sensitive_features=labels)
    ax = plot_group_losses({"fair": group_report(model, X, labels)}, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [bar.get_height() for bar in ax.patches] == pytest.approx(model.group_losses_)


def test_generated_groups_have_the_stated_spectrum():
    X, groups = make_groups(20_000, 5, 2, decay=2.0, random_state=0)
    for k in (0, 1):
        spectrum = np.linalg.eigvalsh(np.cov(X[groups == k].T))[::-1]
        np.testing.assert_allclose(spectrum, 1 / np.arange(1, 6) ** 2, rtol=0.1)


def test_another_table_is_not_taken_for_credit(tmp_path):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="23 columns"):
        load_credit(tmp_path / "other.csv")
