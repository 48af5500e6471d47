from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lowrank_sdp as sdp

CYCLE = [(1, 2), (2, 3), (3, 4), (4, 5), (5, 1)]
ADJACENCY = np.roll(np.eye(5), 1, axis=0) + np.roll(np.eye(5), -1, axis=0)


def rows(form, edges=CYCLE):
    return "".join(form.format(*edge) + "\n" for edge in edges)


PENTAGONS = {
    "Gset": "5 5 \n" + rows("{} {} 1"),
    "pairs": rows("{},{}"),
    "SNAP": "# A graph\n# FromNodeId\tToNodeId\n" + rows("{}\t{}"),
    "names": rows("n{} n{}"),
    "named columns": "Weight;note;Target;Source\n" + rows("1,0;ok;{};{}"),
    "saved index": pd.DataFrame(CYCLE, columns=["p", "q"]).to_csv(),
    "one column of floats": rows("{}.0,{}"),
    "savetxt": rows("{:.18e} {:.18e} 1"),
    "huge ids": rows("{}000000000000 {}000000000000"),
    "networkx": rows("{} {} {{}}"),
    "numbered edges": "edge_id,node1,node2\n" + rows("{0}0,{0},{1}"),
    "nodes named as ids": "from_id,to_id,cost\n" + rows("{},{},1"),
    "R's matrix": pd.DataFrame(ADJACENCY, range(1, 6), [f"V{k}" for k in range(1, 6)]).to_csv(),
    "both directions": rows("{0} {1}\n{1} {0}"),
    "matrix": pd.DataFrame(ADJACENCY).to_csv(header=False, index=False),
    "labelled matrix": pd.DataFrame(ADJACENCY, list("abcde"), list("abcde"))[
        list("caebd")
    ].to_csv(),
}


@pytest.mark.parametrize("form", PENTAGONS)
def test_maxcut_reads_every_graph_format(run, form):
    Path("in.txt").write_text(PENTAGONS[form])
    summary = run("maxcut in.txt")
    assert (summary["cut"], summary["nodes"], summary["edges"]) == (4, 5, 5)
    assert summary["bound"] == pytest.approx((25 + 5 * 5**0.5) / 8, rel=1e-3)


def test_maxcut_output_preserves_labels_and_matches_cut(run):
    edges = [("007", "7", 2), ("7", "NA", 3), ("NA", "1e5", -1), ("1e5", "=x", 4), ("=x", "007", 1)]
    Path("in.csv").write_text("from,to,weight\n" + rows("{},{},{}", edges))
    assert run("maxcut in.csv -o out.csv")["cut"] == 10
    side = dict(sdp.read_table("out.csv", labels="node").to_numpy())
    assert sum(weight for u, v, weight in edges if side[u] != side[v]) == 10


def test_maxcut_validates_gset_counts(run, refusal):
    Path("in.txt").write_text("7 5\n" + rows("{} {} 1"))
    assert run("maxcut in.txt")["nodes"] == 7
    for text, cause in [
        ("5 6\n" + rows("{} {} 1"), "lists 5 edges"),
        ("4 5\n" + rows("{} {} 1"), "from 1 to 5"),
        ("5 5\n" + rows("{} {}"), "--header 1"),
        (rows("{} {} {{'weight': 2}}"), "--columns"),
        ("i,j,year,cost\n" + rows("{},{},2020,3"), "--columns"),
        ("id,p,q\n" + rows("{},{},3"), "--columns"),
        ("edge_id,p,q\n" + rows("{},{},3"), "--columns"),
        ("c a pentagon\np edge 5 5\n" + rows("e {} {}"), "DIMACS"),
        ("Ann,Bob\nBob,3\n" + rows("{},{}"), "--header none"),
        (rows("{}.5,{}.25,3"), "odd name for a node"),
    ]:
        Path("in.txt").write_text(text)
        assert cause in refusal("maxcut in.txt")


RANGES = "a,b,range (m)\n007,7,5\nNA,7,3\n=m,7,4\n"
ANCHORS = {
    "named": "Y;X;Name\n0;0;007\n0;4;NA\n3;0;=m\n",
    "bare": "007 0 0\nNA 4 0\n=m 0 3\n",
    "indexed": ",node,x,y\n0,007,0,0\n1,NA,4,0\n2,=m,0,3\n",
}


@pytest.mark.parametrize("anchors", ANCHORS)
def test_a_node_is_placed_among_anchors(run, anchors):
    Path("in.csv").write_text(RANGES)
    Path("anchors.csv").write_text(ANCHORS[anchors])
    run("localize in.csv --anchors anchors.csv -o out.csv --edges edges.csv")
    positions = sdp.read_table("out.csv", labels="node").set_index("node")
    assert positions.loc["7", ["x", "y"]].tolist() == pytest.approx([4, 3], abs=1e-4)
    assert len(sdp.read_table("edges.csv", labels=["i", "j"])) == 3


def test_anchors_that_are_numbers_among_nodes_that_are_not(run, refusal):
    Path("in.csv").write_text("i,j,distance\n1,tag,5\n2,tag,3\n3,tag,4\n")
    Path("anchors.csv").write_text("id,x,y\n1,0,0\n2,4,0\n3,0,3\n")
    assert run("localization in.csv --anchors anchors.csv")["nodes"] == 4
    Path("anchors.csv").write_text("id,x,y\n1,0,0\n9,4,0\n")
    assert "line 3" in refusal("localize in.csv --anchors anchors.csv")


def test_negative_readings_are_reported_unless_dropped(run):
    Path("in.csv").write_text("i,j,distance\n1,2,3\n\n2,3,-1\n2,3,4\n1,3,5\n")
    summary = run("localize in.csv")
    assert (summary["failed_readings"], summary["dropped_readings"]) == (1, 0)
    summary = run("localize in.csv --drop-negative")
    assert (summary["failed_readings"], summary["dropped_readings"]) == (0, 1)


def test_range_scale_option_divides_readings(run):
    Path("in.csv").write_text("i,j,distance\n1,2,6\n2,3,8\n1,3,10\n")
    summary = run("localize in.csv --range-scale 2 --method exact --edges edges.csv")
    assert (summary["range_scale"], summary["median_residual"]) == pytest.approx((2, 0), abs=1e-6)
    assert sdp.read_table("edges.csv")["fitted"].tolist() == pytest.approx([3, 5, 4])


def test_a_matrix_of_distances(run, refusal):
    Path("in.csv").write_text("0,3,5,4\n3,0,4,\n5,4,0,3\n4,,3,0\n")
    assert run("localize in.csv")["pairs"] == 5
    Path("in.csv").write_text("0,3,5,4\n3,0,4,0\n5,4,0,3\n4,0,3,0\n")
    assert "a zero may be" in refusal("localize in.csv")
