import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import chi2

from lowrank_sdp.apps.localization import SensorLocalization
from lowrank_sdp.datasets.localization import make_positions, measure_distances
from lowrank_sdp.plotting.localization import plot_network


def test_the_map_shows_the_outliers_and_ellipses_of_the_right_area():
    distances = measure_distances(make_positions(60, random_state=0), outliers=0.1, random_state=0)
    model = SensorLocalization(random_state=0).fit(distances)
    _, outliers, *_, ellipses = plot_network(model, 0.9, Figure().subplots()).collections
    assert len(outliers.get_segments()) == model.edges_["outlier"].sum() > 0
    expected = 4 * chi2.ppf(0.9, 2) * np.sqrt(np.linalg.det(model.covariances_))
    assert ellipses.get_widths() * ellipses.get_heights() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "options", "printed"),
    [
        (
            "localization",
            ["--cities", "cities.csv", "--nodes", "100", "--eigenvectors", "3", "6"],
            "100 in a square",
        ),
        ("mvu", ["--points", "600"], "from 39 dimensions to"),
    ],
)
def test_applications(monkeypatch, capsys, tmp_path, name, options, printed):
    output = tmp_path / "figure.png"
    monkeypatch.chdir(tmp_path)
    strip = make_positions(100, random_state=0) * [2, 50] + [38, -120]
    np.savetxt("cities.csv", strip, delimiter=",", header="lat,lon", comments="")
    monkeypatch.setattr(sys, "argv", [name, *options, "--output", str(output)])
    runpy.run_path(Path(__file__).parents[2] / "applications" / f"{name}.py", run_name="__main__")
    plt.close("all")
    assert printed in capsys.readouterr().out
    assert output.stat().st_size > 10_000
