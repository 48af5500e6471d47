"""Inner-product sketches: bits against error beside the bounds, and a compressed Max-Cut factor.

The bounds are Theorem 1.1 of Alon and Klartag, which holds up to an unknown constant, and Shannon's
limit for Gaussian vectors.
"""

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd

import lowrank_sdp as sdp
from lowrank_sdp import cli
from lowrank_sdp.apps import sketch
from lowrank_sdp.datasets.sketch import make_unit_vectors
from lowrank_sdp.plotting.sketch import plot_bits_against_error, plot_estimates

EPS = [0.4, 0.2, 0.1, 0.05, 0.02, 0.01]
BITS = [1, 2, 3, 4, 5, 6]


def measure_errors(X, **parameters):
    model = sketch.InnerProductSketch(**parameters, random_state=0).fit(X)
    errors = (model.inner_products(model.transform(X)) - X @ X.T)[np.triu_indices(len(X), 1)]
    return {
        **parameters,
        "bits/dimension": model.bits_per_point_ / X.shape[1],
        "worst": np.abs(errors).max(),
        "RMS": np.sqrt(np.mean(errors**2)),
    }


def print_table(title, rows):
    table = pd.DataFrame(rows)
    print(f"\n{title}\n{table.to_string(index=False, float_format='{:.5g}'.format)}")
    return table


def compare_with_bounds(n, d, max_error_ax, rms_error_ax):
    X, skewed = (make_unit_vectors(n, d, skew, random_state=0) for skew in (0, 1))
    guaranteed = print_table("Theorem 4.1", [measure_errors(X, eps=eps) for eps in EPS])
    isotropic = print_table(
        "Fixed size, isotropic", [measure_errors(X, bits=bits) for bits in BITS]
    )
    anisotropic = print_table(
        "Fixed size, variances 1/k", [measure_errors(skewed, bits=bits) for bits in BITS]
    )

    def get_curve(table, error):
        return table[error], table["bits/dimension"]

    errors = np.geomspace(0.003, 0.4)
    optimal_rates = [sketch.optimal_bits(n, d, eps) / d for eps in errors]
    max_error_curves = {
        "bits=, measured": get_curve(isotropic, "worst"),
        "eps=, measured": get_curve(guaranteed, "worst"),
        "eps=, promised": get_curve(guaranteed, "eps"),
    }
    plot_bits_against_error(
        max_error_curves, {"optimal order": (errors, optimal_rates)}, max_error_ax
    )
    max_error_ax.set(xlabel="worst error", title=f"{n} unit vectors in {d} dimensions")

    rates = np.linspace(0.5, 7)
    limit = np.sqrt((1 - (1 - 4.0**-rates) ** 2) / d)
    rms_error_curves = {
        "bits=, isotropic": get_curve(isotropic, "RMS"),
        "eps=, isotropic": get_curve(guaranteed, "RMS"),
        "bits=, variances 1/k": get_curve(anisotropic, "RMS"),
    }
    plot_bits_against_error(
        rms_error_curves, {"Shannon limit, isotropic": (limit, rates)}, rms_error_ax
    )
    rms_error_ax.set(xlabel="RMS error", title="The same codes, on average")


def compress_max_cut(node_count, ax):
    graph = nx.gnm_random_graph(node_count, 10 * node_count, seed=0)
    laplacian, edges = nx.laplacian_matrix(graph), np.array(graph.edges)
    solution = sdp.solve(sdp.Problem(laplacian / 4, diagonal=1.0, maximize=True), tol=1e-4)
    factor = solution.factor
    exact, rows = np.vecdot(factor[edges[:, 0]], factor[edges[:, 1]]), []
    for bits in (2, 3, 4):
        model = sketch.InnerProductSketch(bits, random_state=0).fit(factor)
        codes = model.transform(factor)
        estimates = model.inner_products(codes, pairs=edges)
        rows.append(
            {
                "bits": bits,
                "times smaller": factor.nbytes / (codes.nbytes + model.model_size_),
                "worst error on an edge": np.abs(estimates - exact).max(),
                "objective from codes": np.sum(1 - estimates) / 2,
            }
        )
    title = f"Max-Cut factor, {node_count} × {solution.rank}"
    print_table(f"{title}, objective {solution.objective:.1f}", rows)
    plot_estimates(exact, estimates, ax).set(title=f"{title}, at 4 bits", xlabel="X on an edge")


def main(*, points=2000, dimension=256, nodes=3000, output="sketch.png"):
    figure, axes = plt.subplots(1, 3, figsize=(12.5, 3.9), layout="constrained")
    compare_with_bounds(points, dimension, *axes[:2])
    compress_max_cut(nodes, axes[2])
    cli.save_figure(figure, output, dpi=90)
    print(f"Saved {output}")


if __name__ == "__main__":
    cli.run_script(main)
