"""Sketches beside faiss and scikit-learn, the bipartite reduction, and γ₂ beside cvxpy.

python -m benchmarks.sketch [accuracy] [speed] [search] [promise] [bipartite] [gamma2]
"""

import sys
import warnings
from functools import partial

import cvxpy as cp
import faiss
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.random_projection import GaussianRandomProjection

from benchmarks.harness import Table, get_data_directory, timed
from lowrank_sdp.apps import sketch
from lowrank_sdp.datasets.sketch import load_photo_patches, make_neighbors, make_unit_vectors

TRAIN_COUNT, TEST_COUNT = 10_000, 600
PQ_ITERATIONS = 10
#: In higher dimensions, faiss takes minutes to train a 3- or 4-bit PQ.
MAX_FINE_PQ_DIMENSION = 384


def load_microscope_tiles():
    frames = np.load(get_data_directory() / "atomic/epfl2013_bundled_tubes_hd_frames.npz")["frames"]
    tiles = frames.reshape(-1, 4, 16, 4, 16).swapaxes(2, 3).reshape(-1, 256)
    return np.random.default_rng(0).permutation(tiles)


def load_tide_windows():
    """Sixteen days each. The test rows share no hour with the others."""
    heights = np.load(get_data_directory() / "atomic/honolulu_2010_tide.npz")["height_mm"].astype(
        float
    )
    windows = sliding_window_view(np.nan_to_num(heights - np.nanmean(heights)), 384)
    return np.vstack([windows[: 2 * TEST_COUNT : 2], windows[2 * TEST_COUNT + 384 :]])


def generate_datasets():
    n = TRAIN_COUNT + TEST_COUNT
    for d, skew in [(64, 0), (256, 0), (1536, 0), (300, 0.5), (256, 1), (1000, 1)]:
        name = f"variances k^−{skew}" if skew else "isotropic"
        yield name, make_unit_vectors(n, d, skew, random_state=0)
    yield "photo patches", load_photo_patches(n, random_state=0)
    yield "microscope tiles", load_microscope_tiles()
    yield "tide windows", load_tide_windows()


def list_faiss_factories(d, bits):
    names = [f"{rotation}EDEN{bits}{scale}" for rotation in ("", "RR,") for scale in ("", "BIASED")]
    names += [f"RR,RaBitQ{bits}", *["SQ4", "RR,SQ4"] * (bits == 4)]
    if bits == 2 or d <= MAX_FINE_PQ_DIMENSION:
        names.append({2: f"PQ{d // 4}np", 3: f"PQ{d // 2}x6np", 4: f"PQ{d // 2}np"}[bits])
    return names


def train_faiss_index(name, train):
    index = faiss.index_factory(train.shape[1], name, faiss.METRIC_INNER_PRODUCT)
    if name.startswith("PQ"):
        index.pq.cp.niter, index.pq.cp.min_points_per_centroid = PQ_ITERATIONS, 1
    index.train(train)
    return index


def estimate_faiss_products(name, train, test):
    index = train_faiss_index(name, train)
    if "RaBitQ" not in name:
        decoded = index.sa_decode(index.sa_encode(test)).astype(float)
        return decoded @ decoded.T
    # sa_decode keeps only RaBitQ's first bit. Its search reads them all and is affine in the query,
    # so searching for the origin and along each axis decodes it.
    index.add(test)
    size, d = float(np.abs(test).max()), test.shape[1]
    queries, parameters = size * np.eye(d + 1, d, dtype="f4"), faiss.RaBitQSearchParameters(qb=0)
    values, order = index.search(queries, len(test), params=parameters)
    values = np.take_along_axis(values, order.argsort(axis=1), axis=1).astype(float)
    decoded = (values[:d] - values[d]) / size
    return decoded.T @ decoded


def compute_rms_error(products, test):
    """Over distinct pairs, relative to the mean squared norm."""
    exact = test.astype(float) @ test.T
    errors = (products - exact)[np.triu_indices(len(test), 1)]
    return float(np.sqrt(np.mean(errors**2)) / exact.diagonal().mean())


def measure_error(bits, train, test, shrink=False):
    model = sketch.InnerProductSketch(bits, shrink=shrink, random_state=0).fit(train)
    return compute_rms_error(model.inner_products(model.transform(test)), test), model


def measure_neighbor_bias(model, test):
    test = test[test.any(axis=1)]
    neighbors, pairs = make_neighbors(test, 0.99, 0), np.column_stack([np.arange(len(test))] * 2)
    products = model.inner_products(model.transform(test), model.transform(neighbors), pairs=pairs)
    return float(np.mean(products / np.vecdot(neighbors, neighbors)) - 0.99)


def measure_accuracy_row(train, test, bits):
    d = train.shape[1]
    error, model = measure_error(bits, train, test)
    peers = {
        n: compute_rms_error(estimate_faiss_products(n, train, test), test)
        for n in list_faiss_factories(d, bits)
    }
    families = [
        min((value for name, value in peers.items() if family in name), default=np.nan)
        for family in ("EDEN", "RaBitQ", "PQ", "SQ")
    ]
    projection = GaussianRandomProjection(model.code_size_ // 2, random_state=0).fit(train)
    projected = projection.transform(test).astype(np.float16).astype(float)
    equal_size_ratio = measure_error(bits - 64 / d, train, test)[0] / np.fmin(*families[2:])
    return (
        *(model.code_size_, model.model_size_, error, *families),
        compute_rms_error(projected @ projected.T, test),
        *(error / families[0], error / min(peers.values()), equal_size_ratio),
        measure_error(bits, train, test, shrink=True)[0] / min(peers.values()),
        error / peers[f"RR,EDEN{bits}"],
        measure_neighbor_bias(model, test),
    )


def benchmark_accuracy():
    table = Table(
        *("Data", "d", "bits", "bytes", "model bytes", "ours", "EDEN", "RaBitQ", "PQ", "SQ"),
        *("projection", "ours/EDEN", "ours/best", "at PQ's bytes"),
        *("shrink=True/best", "ours/unbiased EDEN", "bias at 0.99"),
    )
    for name, X in generate_datasets():
        test, train = np.split(np.ascontiguousarray(X, np.float32), [TEST_COUNT])
        for bits in (2, 3, 4):
            table.row(name, X.shape[1], bits, *measure_accuracy_row(train, test, bits))


def measure_nanoseconds(function, X):
    function(X[:64])
    return timed(lambda: function(X), 5, 0.4)[0] / X.size * 1e9


def benchmark_speed():
    """Nanoseconds per coordinate."""
    table = Table(
        *("Data", "d", "bits", "EDEN", "rotation + EDEN", "ours", "ratio", "ratio, rotated"),
        *("eps=0.05", "our fit (s)"),
    )
    for d, skew in [(64, 0), (256, 0), (1000, 0), (1536, 0), (256, 1), (1536, 1)]:
        X = make_unit_vectors(2**23 // d, d, skew, random_state=0).astype(np.float32)
        eps_time = measure_nanoseconds(sketch.InnerProductSketch(eps=0.05).fit(X).transform, X)
        for bits in (2, 3, 4):
            model = sketch.InnerProductSketch(bits, random_state=0)
            fit_seconds, _ = timed(lambda model=model, X=X: model.fit(X), 2, 0.5)
            names = f"EDEN{bits}", f"RR,EDEN{bits}"
            unrotated, rotated = (
                measure_nanoseconds(train_faiss_index(name, X).sa_encode, X) for name in names
            )
            ours = measure_nanoseconds(model.transform, X)
            times = (
                unrotated,
                rotated,
                ours,
                ours / unrotated,
                ours / rotated,
                eps_time,
                fit_seconds,
            )
            table.row("skewed" if skew else "isotropic", d, bits, *times)


def benchmark_search():
    X = make_unit_vectors(100_000, 256, random_state=0).astype(np.float32)
    model = sketch.InnerProductSketch(4, random_state=0).fit(X)
    codes, indexes = (
        model.transform(X),
        [train_faiss_index(name, X) for name in ("EDEN4", "RaBitQ4")],
    )
    for index in indexes:
        index.add(X)
    build_seconds, sketch_index = timed(lambda: model.index(codes))
    print(f"\nOur index is built in {build_seconds:.3g} s.")
    table = Table("Queries", "indexed (ms)", "codes alone (ms)", "EDEN (ms)", "RaBitQ (ms)")
    for count in (1, 30, 300):
        queries = make_unit_vectors(count, 256, random_state=1).astype(np.float32)
        searches = [
            partial(sketch_index.query_top_k, queries),
            partial(model.query_top_k, queries, codes),
        ]
        searches += [partial(index.search, queries, 10) for index in indexes]
        searches[0]()  # compiles
        table.row(count, *(1e3 * timed(run, 7, 0.6)[0] for run in searches))
    expected = np.argsort(-queries @ X.T)[:, :10]
    results = [searches[0]()[0], searches[1]()[0], searches[2]()[1], searches[3]()[1]]
    table.row(
        "recall",
        *(float((f[:, None] == expected[..., None]).sum() / expected.size) for f in results),
    )


def make_adversarial_points(n, d, seed):
    """A quarter each: random, near-duplicates, basis vectors, and vectors of equal entries."""
    rng = np.random.default_rng(seed)
    random, basis = make_unit_vectors(n // 4, d, random_state=rng), np.eye(min(n // 4, d), d)
    neighbors = make_neighbors(random[[0] * (n // 4)], 0.9999, rng)
    return np.vstack([random, neighbors, basis, np.sign(random) / np.sqrt(d)])


def benchmark_guarantee():
    table = Table(
        *("n", "d", "eps", "seeds", "bits", "optimal order", "worst product / eps"),
        "worst distance / eps",
    )
    cases = [
        (400, 4, 0.05, 200),
        (400, 300, 0.05, 200),
        (400, 1536, 0.1, 50),
        (100, 30_000, 0.3, 30),
    ]
    for n, d, eps, seed_count in cases:
        max_errors = np.zeros(2)
        for seed in range(seed_count):
            X = make_adversarial_points(n, d, seed)
            model = sketch.InnerProductSketch(eps=eps, random_state=seed).fit(X)
            codes, exact = model.transform(X), X @ X.T
            errors = (
                model.inner_products(codes) - exact,
                model.squared_distances(codes) - 2 + 2 * exact,
            )
            max_errors = np.maximum(max_errors, np.abs(errors).max(axis=(1, 2)) / eps)
        table.row(
            n, d, eps, seed_count, model.bits_per_point_, round(model.optimal_bits_), *max_errors
        )


def benchmark_bipartite():
    table = Table("Vectors", "d", "ours", "JL", "SVD", "ours/JL", "seconds")
    sketch.bipartite_reduction(np.eye(5), np.eye(5), 2)
    for d, skew in [(128, 0), (300, 0), (1536, 0), (300, 1), (300, None)]:
        A = np.eye(d) if skew is None else make_unit_vectors(300, d, skew, random_state=0)
        B = make_neighbors(A, 0.7, random_state=1)
        seconds, factors = timed(lambda A=A, B=B: sketch.bipartite_reduction(A, B, 70, 0), 1)
        projections = (GaussianRandomProjection(70, random_state=seed).fit(A) for seed in range(10))
        projection_error = min(
            sketch.bipartite_error(A, B, m.transform(A), m.transform(B)) for m in projections
        )
        U, values, Vt = np.linalg.svd(A @ B.T)
        truncated = sketch.bipartite_error(A, B, U[:, :70] * values[:70], Vt[:70].T)
        error = sketch.bipartite_error(A, B, *factors)
        name = {0: "isotropic", 1: "skewed", None: "basis"}[skew]
        table.row(name, d, error, projection_error, truncated, error / projection_error, seconds)


def solve_gamma2_with_cvxpy(G):
    gram, diagonal_bound = cp.Variable((sum(G.shape),) * 2, PSD=True), cp.Variable()
    constraints = [gram[: len(G), len(G) :] == G, cp.diag(gram) <= diagonal_bound]
    with warnings.catch_warnings(action="ignore"):
        return cp.Problem(cp.Minimize(diagonal_bound), constraints).solve(
            solver="SCS", time_limit_secs=10
        )


def benchmark_gamma2():
    gaussian, other = np.random.default_rng(0).standard_normal((2, 100, 100))
    matrices = {
        "Gaussian": gaussian,
        "signs": np.sign(other),
        "rank 5": gaussian[:, :5] @ other[:5],
        "triangular": np.tri(100),
    }
    table = Table(
        "Matrix", "γ₂", "our gap", "cvxpy's difference", "ours (s)", "SCS (s)", "speed-up"
    )
    for name, G in matrices.items():
        seconds, result = timed(lambda G=G: sketch.gamma2_norm(G))
        peer_seconds, value = timed(lambda G=G: solve_gamma2_with_cvxpy(G), 1)
        differences = result.norm / result.bound - 1, abs(value / result.norm - 1)
        table.row(
            name, f"{result.norm:.6f}", *differences, seconds, peer_seconds, peer_seconds / seconds
        )


SECTIONS = {
    "accuracy": benchmark_accuracy,
    "speed": benchmark_speed,
    "search": benchmark_search,
    "promise": benchmark_guarantee,
    "bipartite": benchmark_bipartite,
    "gamma2": benchmark_gamma2,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
