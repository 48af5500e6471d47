"""Find the vectors of a saved sketch that best match each of some exact vectors.

SKETCH is from `lowrank-sdp sketch`. FILE has one query per row, with the same
columns as the sketched table. The output has k rows for each: the query's row
and the match's, both from 0, and the estimate.

    lowrank-sdp query vectors.npz queries.csv -k 5 --metric squared_distance -o nearest.csv
"""

import argparse
from typing import Any

import numpy as np

from lowrank_sdp.apps.sketch import InnerProductSketch
from lowrank_sdp.cli.files import InputFile, TableFile
from lowrank_sdp.cli.parameters import add_parameters
from lowrank_sdp.cli.samples import add_sample_options, load_samples
from lowrank_sdp.cli.summary import make_records

_DEFAULT_K = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sketch", type=InputFile, metavar="SKETCH", help="a saved sketch with its codes")
    add("file", type=InputFile, metavar="FILE", help="the queries: a table or .npy")
    add("-o", "--output", type=TableFile, metavar="TABLE", help="save the matches")
    add("-k", "--k", type=int, help=f"matches for each query (default: {_DEFAULT_K})")
    add_sample_options(parser)
    help_text = "the largest products, or the smallest distances"
    metric = (["inner_product", "squared_distance"], help_text)
    add_parameters(parser, InnerProductSketch.query_top_k, metric=metric)


def run(options: argparse.Namespace) -> dict[str, Any]:
    model, codes = InnerProductSketch.load(options.sketch)
    if codes is None:
        raise ValueError(f"{options.sketch} was saved without its codes.")
    names = getattr(model, "feature_names_in_", None)
    samples = load_samples(options, default_columns=() if names is None else names)
    queries = samples.values
    if queries.ndim == 2 and queries.shape[::-1] == (1, model.n_features_in_):
        samples = samples._replace(values=queries.T, labels=())  # one vector, saved as a column
    if samples.values.shape[1:] != (model.n_features_in_,):
        raise ValueError(
            f"{options.file} has {samples.values[0].size} features, and the sketch has "
            f"{model.n_features_in_}."
        )
    k = min(_DEFAULT_K, len(codes)) if options.k is None else options.k
    named_queries = samples.values if names is None else samples.to_frame(names)
    matches, values = model.query_top_k(named_queries, codes, k=k, metric=options.metric)
    if options.output:
        query, rank = np.indices(matches.shape).reshape(2, -1)
        columns = {"query": query, "rank": rank + 1, "match": matches.ravel()}
        samples._replace(values=matches).take(query).save(
            options.output, columns | {options.metric: values.ravel()}
        )
    best_matches = {
        "query": range(len(matches)),
        "match": matches[:, 0],
        options.metric: values[:, 0],
    }
    return {
        "vectors": len(codes),
        "queries": len(matches),
        "k": k,
        "best": make_records(best_matches),
    }
