"""Find one projection that serves every group well, and bound what any could do.

FILE has one sample a row: its measurements, and its group in the column that
--group names. Text and id columns are no features; they are copied to the
output. Features in unlike units need --standardize.

    lowrank-sdp fair-pca people.csv --group sex --n-components 3 -o scores.csv --figure losses.png
"""

import argparse
from typing import Any

import numpy as np

from lowrank_sdp.apps.fair_pca import FairPCA, group_report
from lowrank_sdp.arrays import Array
from lowrank_sdp.cli.files import TableFile, add_file_arguments, open_figure
from lowrank_sdp.cli.labels import factorize_labels, find_similar_labels
from lowrank_sdp.cli.parameters import add_parameters, get_parameters
from lowrank_sdp.cli.reading import add_columns_option, load_input_table, select_columns
from lowrank_sdp.cli.samples import add_sample_options, name_columns, split_samples
from lowrank_sdp.cli.summary import get_fitted_attributes, make_records
from lowrank_sdp.io.tables import Column, Table, format_column_names, is_npy, write_columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(
        parser, "a table or .npy", "each row's scores", "each group's loss beside PCA's"
    )
    add = parser.add_argument
    add("--components", type=TableFile, metavar="TABLE", help="save each feature's loadings")
    purpose = "the column of groups, or several to cross (default: the one called group)"
    add_columns_option(parser, "--group", "--groups", "--sensitive-features", purpose=purpose)
    add("--exact-labels", action="store_true", help="allow groups as alike as South and south")
    add("--standardize", action="store_true", help="divide each feature by its standard deviation")
    add_sample_options(parser)
    add_parameters(
        parser,
        FairPCA,
        n_components=(int, "the dimension of the projection"),
        objective=(["loss", "error", "variance", "nash"], "what to even out among the groups"),
        center=(["global", "group", "none"], "the mean that each group is measured from"),
        extra_dimensions=(bool, "keep a few more components, and reach the bound"),
        method=(["auto", "covariance", "matrix_free"], "whether to form covariance matrices"),
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    table = load_input_table(options)
    columns = _group_columns(table, options)
    samples = split_samples(table, options, columns)
    labels = [_labels(column, options.exact_labels) for column in columns]
    groups = np.array(labels, object).T if labels[1:] else labels[0]
    X = samples.values
    if options.standardize:
        X /= np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
    options.center = options.center != "none" and options.center
    model = FairPCA(**get_parameters(options)).fit(X, sensitive_features=groups)
    if options.output:
        samples.save(options.output, name_columns("pc", model.transform(X)))
    if options.components:
        names = (
            [] if is_npy(options.components) else [("feature", list(map(str, samples.features)))]
        )
        write_columns(
            [*names, *name_columns("pc", model.components_.T).items()], options.components
        )
    if options.figure:
        _draw(model, X, groups, options.figure)
    served = {"loss": model.group_losses_, "error": model.group_errors_}
    return {
        **get_fitted_attributes(model, "objective", "bound", "bound_kind", "n_components"),
        **samples.summary(),
        "groups": make_records(
            {"group": model.groups_, **served, "variance": model.group_variances_}
        ),
    }


def _group_columns(table: Table, options: argparse.Namespace) -> list[Column]:
    if options.group:
        return select_columns(table, options.group)
    if column := table.find_first("group", "groups"):
        return [column]
    raise ValueError(
        f"Name the groups' column with --group. There are {format_column_names(table.columns)}."
    )


def _labels(column: Column, is_exact: bool) -> Array:
    labels, (group_indices,) = factorize_labels([column])
    if not is_exact and (pair := find_similar_labels(labels)):
        raise ValueError(
            f"{column.origin.path}: {column} holds both {pair}. Spell them alike, or give "
            "--exact-labels if they are two groups."
        )
    return labels[group_indices]


def _draw(model: FairPCA, X: Array, groups: Array, path: str) -> None:
    from lowrank_sdp.plotting.fair_pca import plot_group_losses

    plain = FairPCA(model.n_components, center=model.center and "global", random_state=0).fit(X)
    plain.center = model.center  # so that both are judged about the same means
    reports = {"PCA": group_report(plain, X, groups), "Fair PCA": group_report(model, X, groups)}
    column = {"loss": "loss", "error": "error"}.get(str(model.objective), "variance")
    with open_figure(path) as ax:
        plot_group_losses(reports, column, ax)
