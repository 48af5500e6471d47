"""Scores, the CSV file, the image, and the application script."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from lowrank_sdp.apps.microscopy import (
    EmitterLocalization,
    centre_of_gravity,
    detection_scores,
    render,
)
from lowrank_sdp.cli import main
from lowrank_sdp.datasets.microscopy import make_frames, make_tubes


def test_scores_use_maximum_matching(rng):
    found, truth = (
        pd.DataFrame(
            {
                "frame": rng.integers(3, size=n),
                "x": rng.uniform(0, 200, n),
                "y": rng.uniform(0, 200, n),
            }
        )
        for n in (50, 70)
    )
    is_candidate = (cdist(found[["x", "y"]], truth[["x", "y"]]) <= 40) & (
        cdist(found[["frame"]], truth[["frame"]]) == 0
    )
    match_count = is_candidate[linear_sum_assignment(is_candidate, maximize=True)].sum()
    expected = [
        match_count / 50,
        match_count / 70,
        match_count / (120 - match_count),
        match_count / 60,
    ]
    assert detection_scores(found, truth, [10, 40]).loc[40].tolist() == pytest.approx(expected)
    assert detection_scores(found[:0], truth, 40).loc[40].tolist() == [1, 0, 0, 0]


def test_table_image_and_csv_share_coordinates(tmp_path):
    truth = {"frame": [1], "x": [20.5 * 160], "y": [6.5 * 160], "photons": [50_000]}
    frames = make_frames(truth, (2, 16, 30), pixel_size=160, random_state=0)
    assert np.unravel_index(frames.argmax(), frames.shape) == (1, 6, 20)
    model = EmitterLocalization(160, gain=2).fit(frames)
    for table in (model.localizations_, centre_of_gravity(frames, 160)):
        np.testing.assert_allclose(table[["frame", "x", "y"]], [[1, 3280, 1040]], rtol=0.005)
    image = model.render(resolution=32)
    assert image.shape == (80, 150)
    assert image.sum() == pytest.approx(1)
    assert np.unravel_index(image.argmax(), image.shape) == (32, 102)
    model.to_csv(tmp_path / "found.csv")
    saved = pd.read_csv(tmp_path / "found.csv")
    assert (
        ",".join(saved)
        == "id,frame,x [nm],y [nm],sigma [nm],intensity [photon],offset [photon],uncertainty [nm]"
    )
    assert saved["frame"].tolist() == [2]
    assert saved["x [nm]"].item() == pytest.approx(model.localizations_["x"].item())


def test_render_rejects_image_exceeding_memory():
    with pytest.raises(ValueError, match="coarser"):
        render(pd.DataFrame({"x": [1.0], "y": [1.0]}), (6400, 6400), resolution=1e-4)


def test_tiff_input_matches_array_input(tmp_path):
    frames, _ = make_tubes(150, random_state=0)
    tifffile.imwrite(tmp_path / "movie.tif", frames, compression="zlib")
    from_file, from_array = (
        EmitterLocalization().fit(source) for source in (tmp_path / "movie.tif", frames)
    )
    pd.testing.assert_frame_equal(from_file.localizations_, from_array.localizations_)


@pytest.mark.parametrize("from_stack", [False, True])
def test_application_script_saves_figure(from_stack, tmp_path, monkeypatch, capsys):
    stack, figure = tmp_path / "movie.tif", tmp_path / "figure.png"
    tifffile.imwrite(stack, make_tubes(20, random_state=0)[0])
    source = [str(stack)] if from_stack else ["--frames", "20"]
    monkeypatch.setattr(sys, "argv", ["microscopy.py", *source, "--output", str(figure)])
    runpy.run_path(
        str(Path(__file__).parents[3] / "applications/microscopy.py"), run_name="__main__"
    )
    plt.close("all")
    printed = capsys.readouterr().out
    assert "molecules in 20 frames" in printed
    assert ("jaccard" in printed) != from_stack
    assert plt.imread(figure).std() > 0.1


def test_command_selects_tiff_series_and_channel(tmp_path, capsys):
    frames, truth = make_tubes(6, density=3, random_state=0)
    path, output = tmp_path / "movie.ome.tif", tmp_path / "molecules.csv"
    with tifffile.TiffWriter(path) as writer:
        for movie in (frames[:2] * 0, frames):
            writer.write(np.stack([movie * 0, movie], axis=1), metadata={"axes": "TCYX"})
    command = ["microscopy", str(path), "--gain", "2", "-o", str(output)]
    assert main(command) == 2
    assert "--series" in capsys.readouterr().err
    assert main([*command, "--series", "1", "--channel", "1"]) == 0
    assert len(pd.read_csv(output)) == len(truth)
    with pytest.raises(ValueError, match="channel applies only to a TIFF"):
        EmitterLocalization().fit(frames, channel=1)
