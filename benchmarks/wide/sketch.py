"""Sketches of clustered, rectified features, like those of a neural network's hidden layer."""

from functools import partial

import numpy as np

from benchmarks.sketch import solve_gamma2_with_cvxpy, train_faiss_index
from benchmarks.wide import Case
from lowrank_sdp.apps import sketch

VECTOR_SHAPES = {"small": (500, 48), "usual": (20_000, 200), "large": (200_000, 200)}
MATRIX_SHAPES = {"small": (6, 9), "usual": (30, 45), "large": (95, 142)}


def make_features(n, d, rng):
    centers, mixing = rng.standard_normal((50, 32)), rng.standard_normal((32, d)) / 8
    latent = centers[rng.integers(50, size=n)] + rng.standard_normal((n, 32))
    return np.maximum(latent @ mixing + 0.5 * rng.standard_normal((n, d)), 0).astype(np.float32)


def build_faiss_index(name, X):
    index = train_faiss_index(name, X)
    index.add(X)
    return index


def cases(size, rng, directory):
    n, d = VECTOR_SHAPES[size]
    query, X = np.split(make_features(n + 1, d, rng), [1])
    model = sketch.InnerProductSketch(4, random_state=0).fit(X)
    codes, label = model.transform(X), f"{n:,} × {d} features"
    vectors_path, sketch_path, query_path = (
        directory / name for name in ("vectors.npy", "codes.npz", "query.npy")
    )
    np.save(vectors_path, X)
    np.save(query_path, query)
    model.save(sketch_path, codes)
    eden, rabitq = (build_faiss_index(name, X) for name in ("RR,EDEN4", "RR,RaBitQ4"))
    yield Case(
        "Sketch at 4 bits",
        label,
        {"estimator": lambda: sketch.InnerProductSketch(4, random_state=0).fit_transform(X)},
        "faiss EDEN",
        lambda: train_faiss_index("RR,EDEN4", X).sa_encode(X),
        ["sketch", vectors_path, "--bits", 4, "-o", directory / "written.npz"],
        "faiss",
    )
    yield Case(
        "One query, indexed",
        label,
        {"estimator": partial(model.index(codes).query_top_k, query)},
        "faiss RaBitQ",
        lambda: rabitq.search(query, 10),
    )
    yield Case(
        "One query, codes alone",
        label,
        {"estimator": lambda: model.query_top_k(query, codes)},
        "faiss EDEN",
        lambda: eden.search(query, 10),
        ["query", sketch_path, query_path] if size == "large" else (),
        "faiss",
    )
    G = rng.poisson(2.0, MATRIX_SHAPES[size]) - 2.0
    calls = {"function": lambda: sketch.gamma2_norm(G)}
    yield Case(
        "γ₂ norm",
        "{} × {} counts".format(*G.shape),
        calls,
        "SCS",
        lambda: solve_gamma2_with_cvxpy(G),
    )
