"""PCA and Fair PCA on scikit-learn's handwritten digits, with each digit as a group."""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.decomposition import PCA

from lowrank_sdp import cli
from lowrank_sdp.apps.fair_pca import FairPCA, group_report
from lowrank_sdp.datasets.fair_pca import load_digit_groups
from lowrank_sdp.plotting.fair_pca import plot_group_losses, plot_objective_by_rank


def main(*, n_components=10, output="fair_pca.png"):
    X, digit = load_digit_groups()
    last = FairPCA(n_components, random_state=0).fit(X, sensitive_features=digit)
    fewer = (FairPCA(d, random_state=0) for d in range(1, n_components))
    fair = [*(model.fit(X, sensitive_features=digit) for model in fewer), last]
    plain = [group_report(PCA(model.n_components).fit(X), X, digit) for model in fair]
    reports = {"PCA": plain[-1], "Fair PCA": group_report(last, X, digit)}

    losses = pd.DataFrame({name: report["loss"] for name, report in reports.items()})
    losses.loc["worst"] = losses.max()
    print(f"Loss per group with {n_components} components: the variance that the group's own")
    print("best subspace would keep beyond the shared one.\n")
    print(losses.rename_axis(columns="digit").to_string(float_format="{:.2f}".format))
    print(f"\nNo projection has a worst loss below {last.bound_:.2f} ({last.bound_kind_}).")

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    plot_group_losses(reports, ax=left).set(xlabel="digit", title=f"{n_components} components")
    plot_objective_by_rank(fair, {"PCA": [report["loss"].max() for report in plain]}, ax=right)
    right.set(ylabel="loss per sample", title="The worst-served digit")
    cli.save_figure(figure, output, dpi=110)
    print(f"Saved {output}")


if __name__ == "__main__":
    cli.run_script(main)
