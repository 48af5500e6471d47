"""The subcommands that read one sample a row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lowrank_sdp as sdp
from lowrank_sdp.apps.fair_pca import FairPCA
from lowrank_sdp.apps.sketch import InnerProductSketch
from lowrank_sdp.datasets.alignment import make_shifted_signals


@pytest.fixture
def people(rng):
    X = rng.standard_normal((90, 3)) * [1, 2, 3]
    return pd.DataFrame(X, columns=["age", "mass", "pay"]).assign(sex=["007", "7", "NA"] * 30)


def test_fair_pca_takes_no_id_and_no_group_for_a_feature(run, people):
    X, groups = people.iloc[:, :3], people["sex"]
    extras = {"customer_id": np.arange(90) * 7919 % 1000, "serial": range(1, 91), "name": "=cmd"}
    people.assign(**extras).to_csv("in.csv", sep=";", decimal=",")
    summary = run("fair-pca in.csv --group SEX -o out.csv --components axes.tsv")
    model = FairPCA(random_state=0).fit(X, sensitive_features=groups)
    assert summary["objective"] == pytest.approx(model.objective_)
    assert [row["group"] for row in summary["groups"]] == ["007", "7", "NA"]
    out = sdp.read_table("out.csv")
    assert list(out) == ["sex", *extras, "pc1", "pc2"]
    assert out["sex"].tolist() == groups.tolist()
    assert ",'=cmd," in Path("out.csv").read_text()
    np.testing.assert_allclose(out[["pc1", "pc2"]], model.transform(X), atol=1e-5)
    assert sdp.read_table("axes.tsv")["feature"].tolist() == list(X)


def test_fractional_column_with_id_name_is_feature(run, people):
    people.rename(columns={"age": "NO", "mass": "mass_index"}).to_csv("in.csv")
    assert run("fair-pca in.csv --group sex")["features"] == 3


def test_columns_by_position_and_crossed_groups(run, people):
    X, groups = people.to_numpy()[:, :3].astype(float), np.c_[np.arange(90) % 2, np.arange(90) % 3]
    np.save("in.npy", np.c_[groups, X])
    summary = run("fair_pca in.npy --group 1,2 --columns 4: --n-components 1 --standardize")
    model = FairPCA(1, random_state=0).fit(X[:, 1:] / X[:, 1:].std(0), sensitive_features=groups)
    assert (len(summary["groups"]), summary["bound"]) == (6, pytest.approx(model.bound_, rel=1e-4))


def test_ambiguous_columns_and_groups_are_rejected(run, refusal, people):
    people.set_axis(pd.Index(1000 + 3 * np.arange(90), name="customer")).to_csv("in.csv")
    assert "--group" in refusal("fair-pca in.csv")
    assert "--labels 1" in refusal("fair-pca in.csv --group sex")
    assert run("fair-pca in.csv --group sex --labels 1")["features"] == 3
    assert run("fair-pca in.csv --group sex --columns customer:pay")["features"] == 4
    assert "labels the rows" in refusal("fair-pca in.csv --group sex --columns 1:")
    people.assign(sex=["South", "south", "x"] * 30).to_csv("in.csv")
    assert "'South' and 'south'" in refusal("fair-pca in.csv --group sex")
    assert len(run("fair-pca in.csv --group sex --exact-labels")["groups"]) == 3


def test_mvu_straightens_an_arc(run):
    angle = np.linspace(0, np.pi, 20)
    pd.DataFrame({"x": np.cos(angle), "y": np.sin(angle)}).to_csv("in.csv")
    summary = run("mvu in.csv --n-components 1 --n-neighbors 2 -o out.npy")
    assert np.ptp(np.load("out.npy")) == pytest.approx(np.pi, abs=0.02)
    assert summary["bound"] == pytest.approx(summary["objective"], rel=1e-4)


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        (False, None),
        (False, list("abcdef")),
        (True, None),
        (True, range(6)),
        (list("abcdefghijkl"), None),
        ([f"t{k}" for k in range(12)], pd.Index([4, 4, 2, 2, 1, 4], name="species")),
    ],
)
def test_signals_are_aligned_whole_with_or_without_labels(run, header, labels):
    Y, _, shifts = make_shifted_signals(6, 12, 0, random_state=0)
    pd.DataFrame(Y, labels).to_csv("in.csv", header=header, index=labels is not None)
    run("align in.csv -o out.csv --signal signal.csv --aligned rows.npy")
    assert sdp.read_table("out.csv")["shift"].tolist() == ((shifts - shifts[0]) % 12).tolist()
    np.testing.assert_allclose(sdp.read_table("signal.csv")["signal"], Y[0])
    np.testing.assert_allclose(np.load("rows.npy"), [Y[0]] * 6)


def test_one_class_of_signals_and_channels(run, rng):
    Y = make_shifted_signals(8, rng.standard_normal((2, 12)), 0, random_state=0).rows
    pd.DataFrame(Y[:, 0], list("aabaabab")).add_prefix("t").to_csv("in.csv")
    assert run("alignment in.csv --only a --method sdp")["rows"] == 5
    np.save("in.npy", Y)
    run("align in.npy -o out.csv --signal signal.npy")
    np.testing.assert_allclose(np.load("signal.npy").T, Y[0], atol=1e-6)


@pytest.mark.parametrize("cell", ["", "NA", "#DIV/0!"])
def test_first_row_with_missing_value_is_not_header(refusal, cell):
    Path("in.csv").write_text(f"4,{cell},7\n7,4,5\n5,7,4\n")
    assert "line 1, column 2" in refusal("align in.csv")


def test_a_matrix_is_completed_as_a_table_and_as_a_list(run, rng):
    truth = rng.standard_normal((30, 1)) * np.arange(1, 9)
    holes = pd.DataFrame(np.where(rng.random(truth.shape) < 0.15, np.nan, truth)).add_prefix("c")
    holes.assign(who=[f"0{k}" for k in range(30)]).to_csv("in.csv", index=False, na_rep="NA")
    assert run("complete in.csv -o out.csv")["filled"] == holes.isna().sum(axis=None)
    filled = sdp.read_table("out.csv")
    assert filled.pop("who")[7] == "07"
    np.testing.assert_allclose(filled, truth, atol=0.05)
    pd.testing.assert_frame_equal(filled.mask(holes.isna()), holes, check_exact=True)

    entries = holes.reset_index().melt("index")
    entries.to_csv("long.csv", index=False)
    run("complete long.csv --long -o out.csv")
    np.testing.assert_allclose(sdp.read_table("out.csv")["value"], truth.T.ravel(), atol=0.05)


def test_an_entry_given_twice_is_refused(refusal):
    Path("in.csv").write_text("user,film,stars\na,x,1\nb,x,2\na,x,3\n")
    assert "line 4" in refusal("complete in.csv --long")


def test_query_matches_sketch_columns_by_name(run, refusal, rng):
    vectors = pd.DataFrame(rng.standard_normal((50, 16))).add_prefix("d")
    vectors.to_csv("in.csv")
    assert run("sketch in.csv --bits 6 -o v.npz")["code_size"] == 16 * 6 / 8 + 8
    assert len(InnerProductSketch.load("v.npz")[1]) == 50
    vectors.iloc[[7, 3], ::-1].assign(name=["p", "q"]).to_csv("queries.csv", index=False)
    run("query v.npz queries.csv -k 2 --metric squared_distance -o out.csv")
    best = sdp.read_table("out.csv").query("rank == 1")
    assert best[["name", "match"]].to_numpy().tolist() == [["p", 7], ["q", 3]]
    np.save("one.npy", vectors.iloc[9].to_numpy())
    assert run("query v.npz one.npy --metric squared_distance")["best"][0]["match"] == 9
    np.save("one.npy", np.ones((2, 5)))
    assert "5 features" in refusal("query v.npz one.npy")


def test_dates_codes_and_index_columns_are_labels(run, rng):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(30), "D")
    labels = {"Tag": days.strftime("%d.%m.%Y"), "": range(30), "date": days.strftime("%Y%m%d")}
    labels["zip"] = [f"{code:05}" for code in rng.integers(1000, 20000, 30)]
    frame = pd.DataFrame(labels | {"a": rng.random(30), "b": rng.random(30)})
    frame.to_csv("in.csv", sep=";", decimal=",", index=False)
    assert run("sketch in.csv")["label_columns"] == ["Tag", "column 2", "date", "zip"]


@pytest.mark.parametrize("cell", ["5kg", "20 °C", "R$ 5.50", "<0.5"])
def test_quantity_with_unit_is_rejected_unless_labeled(run, refusal, cell):
    Path("in.csv").write_text("a,b,c\n" + f"1.5,2.5,{cell}\n" * 3, "utf-8")
    assert "--labels 3" in refusal("sketch in.csv")
    assert run("sketch in.csv --labels 3")["features"] == 2


def test_an_axis_above_the_signals_is_not_taken_for_one(refusal, rng):
    np.savetxt("in.csv", [np.linspace(-1, 1, 16), *rng.normal(size=(9, 16))], "%.3f", ",")
    assert "--header 1" in refusal("align in.csv")


def test_distances_are_not_taken_for_points(run, refusal):
    np.save("in.npy", abs(np.arange(6.0) - np.arange(6.0)[:, None]))
    assert "--metric precomputed" in refusal("mvu in.npy")
    assert run("mvu in.npy --metric precomputed")["objective"] == pytest.approx(17.5, rel=1e-4)


@pytest.mark.parametrize("gap", ["", "..", "#NV"])
@pytest.mark.parametrize("index", [True, False])
def test_a_list_of_entries_is_not_taken_for_a_matrix(run, refusal, gap, index):
    i, j = np.indices((8, 6)).reshape(2, -1)
    entries = pd.DataFrame({"user": i, "item": j, "rating": np.where(i * j == 35, np.nan, i + j)})
    entries.to_csv("in.csv", index=index, na_rep=gap)
    assert "--long" in refusal("complete in.csv")
    assert run("complete in.csv --long")["filled"] == 1


@pytest.mark.parametrize("command", ["mvu", "complete", "align", "sketch -o out.npz"])
def test_huge_values_are_rejected(refusal, rng, command):
    np.save("in.npy", 1e200 * rng.random((30, 4)))
    assert "1e+100" in refusal(f"{command} in.npy")
