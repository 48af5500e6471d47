"""Max-Cut on a few graphs: the cut found, beside the bound that no cut can pass.

--nodes is the size of the random graphs.
"""

import matplotlib.pyplot as plt
import networkx as nx

from lowrank_sdp import cli
from lowrank_sdp.apps import maxcut
from lowrank_sdp.plotting.maxcut import plot_cut


def main(*, nodes=2000, output="maxcut.png"):
    graphs = {
        "karate club": nx.karate_club_graph(),
        "Les Misérables": nx.les_miserables_graph(),
        "random, mean degree 10": nx.gnm_random_graph(nodes, 5 * nodes, seed=0),
        "small world": nx.watts_strogatz_graph(nodes, 6, 0.1, seed=0),
    }
    print(f"{'graph':<24}{'nodes':>7}{'cut':>9}{'bound':>11}{'cut/bound':>11}{'rank':>6}")
    for name, graph in graphs.items():
        cut = maxcut.max_cut(graph)
        figures = f"{cut.value:>9.0f}{cut.bound:>11.1f}{cut.value / cut.bound:>11.3f}"
        print(f"{name:<24}{len(graph):>7}{figures}{cut.solution.rank:>6}")

    drawn = nx.random_geometric_graph(120, 0.14, seed=1)
    figure, axes = plt.subplots(figsize=(6, 6), layout="constrained")
    plot_cut(drawn, maxcut.max_cut(drawn), nx.get_node_attributes(drawn, "pos"), axes)
    cli.save_figure(figure, output, dpi=90)
    print(f"Saved {output}")


if __name__ == "__main__":
    cli.run_script(main)
