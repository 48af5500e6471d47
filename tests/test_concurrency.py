import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import threadpool_limits

import lowrank_sdp as sdp
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.linalg import threads
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.linalg.quiet import ignored_warnings
from lowrank_sdp.linalg.threads import all_blas_threads, blas_threads, one_blas_thread
from tests.jobs import JOBS

ROOT = Path(__file__).parents[1]
PATIENCE = 120  # seconds; only a deadlock waits this long
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def run_all():
    return {name: job() for name, job in JOBS.items()}


def assert_same(found, expected):
    for name, (_, numbers) in expected.items():
        np.testing.assert_allclose(found[name][1], numbers, rtol=1e-6, atol=1e-6, err_msg=name)


def in_worker(method, function, *arguments):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply_async(function, arguments).get(PATIENCE)


@contextmanager
def meanwhile(context):
    """Another thread stays inside the context."""
    entered, finished = threading.Event(), threading.Event()

    def stay():
        with context:
            entered.set()
            finished.wait(PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(stay)
        entered.wait(PATIENCE)
        try:
            yield
        finally:
            finished.set()


@pytest.fixture(scope="module")
def serial():
    return run_all()


@pytest.fixture
def two_blas_threads():
    def resize(count):  # from a thread that ends, since threadpoolctl heeds no other while it lives
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, count, "blas").result()

    with threads._limit.wanted(False):  # the other tests run on one
        usual = blas_threads()
        resize(2)
        yield
        resize(usual)


@pytest.mark.usefixtures("two_blas_threads")
def test_two_threads_get_the_serial_results_and_leave_nothing_changed(serial):
    errors, seeds = np.geterr(), np.random.get_state()[1].copy()  # noqa: NPY002
    with ThreadPoolExecutor(2) as pool:
        pairs = {name: [pool.submit(job), pool.submit(job)] for name, job in JOBS.items()}
    for k in range(2):
        assert_same({name: pair[k].result() for name, pair in pairs.items()}, serial)
    assert blas_threads() == 2
    assert np.geterr() == errors
    assert np.array_equal(np.random.get_state()[1], seeds)  # noqa: NPY002
    with pytest.raises(UserWarning):
        warnings.warn("still an error", stacklevel=1)


def test_two_threads_may_share_a_problem(rng):
    C = rng.standard_normal((60, 60))
    problem = sdp.Problem(C + C.T, diagonal=1.0)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(sdp.solve, [problem] * 2)
    assert first.objective == second.objective == sdp.solve(problem).objective


@pytest.mark.usefixtures("two_blas_threads")
def test_blas_is_limited_while_any_thread_wants_it():
    with one_blas_thread(), all_blas_threads():
        assert blas_threads() == 2
        with meanwhile(one_blas_thread()):
            assert blas_threads() == 1
    assert blas_threads() == 2
    with ExitStack() as longer:  # the thread that set the limit is not the one to lift it
        with one_blas_thread():
            longer.enter_context(meanwhile(one_blas_thread()))
        assert blas_threads() == 1
    assert blas_threads() == 2


def test_ignoring_warnings_concerns_one_thread():
    filters = list(warnings.filters)
    with meanwhile(ignored_warnings()):
        with pytest.raises(UserWarning):
            warnings.warn("heard", stacklevel=1)
        with ignored_warnings():
            warnings.warn("not heard", stacklevel=1)
    assert warnings.filters == filters


def test_the_library_never_swaps_the_warning_filters():
    sources = [path for path in (ROOT / "lowrank_sdp").rglob("*.py") if path.parent.name != "cli"]
    assert not [path for path in sources if "catch_warnings(" in path.read_text("utf-8")]


@needs_fork
@pytest.mark.usefixtures("two_blas_threads")
def test_a_worker_forked_after_solving(serial):
    run_all()  # with threads, which starts every pool that a fork could break
    assert_same(in_worker("fork", run_all), serial)


def solve_and_count_threads():
    return JOBS["solve"]()[1], blas_threads()


@needs_fork
@pytest.mark.usefixtures("two_blas_threads")
def test_a_worker_forked_during_a_solve_has_its_threads_back(serial):
    with meanwhile(one_blas_thread()):
        factor, count = in_worker("fork", solve_and_count_threads)
    assert count == 2
    assert np.allclose(factor, serial["solve"][1])


finished_products = []


def count_finished():
    return len(finished_products)


@needs_fork
def test_a_fork_waits_for_a_product_on_several_threads():
    def multiply_slowly():
        with all_blas_threads():
            started.set()
            time.sleep(0.2)
            finished_products.append(True)

    started = threading.Event()
    with threads._limit.wanted(False), ThreadPoolExecutor(1) as pool:
        pool.submit(multiply_slowly)
        started.wait(PATIENCE)
        assert in_worker("fork", count_finished) == 1


def compile_and_use_a_cached_property():
    graph = DistanceGraph(2, np.array([0]), np.array([1]), np.array([3.0]), np.ones(1))
    return kernel(lambda x: 2 * x)(graph.unit)


@needs_fork
def test_a_worker_forked_during_a_compilation_or_a_cached_property():
    def compile_slowly():
        with global_compiler_lock:
            started.set()
            time.sleep(0.2)

    started, unit = threading.Event(), vars(DistanceGraph)["unit"]
    assert isinstance(unit, cached_property)
    with meanwhile(getattr(unit, "lock", threading.Lock())), ThreadPoolExecutor(1) as pool:
        pool.submit(compile_slowly)
        started.wait(PATIENCE)
        assert in_worker("fork", compile_and_use_a_cached_property) == 6


FORK_DURING_THE_FIRST_SOLVE = f"""
import multiprocessing, sys, threading, time
import lowrank_sdp
from tests.jobs import solve
lowrank_sdp.solve
thread = threading.Thread(target=solve)
thread.start()
while "numba" not in sys.modules and thread.is_alive():
    time.sleep(0.001)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(solve).get({PATIENCE})
"""


@needs_fork
def test_a_worker_forked_while_another_thread_imports_the_kernels():
    subprocess.run([sys.executable, "-c", FORK_DURING_THE_FIRST_SOLVE], cwd=ROOT, check=True)


def use_what_was_fitted(fitted):
    problem, solution = fitted["solve"]
    return (
        sdp.verify(problem, solution).status,
        fitted["fair_pca"].transform(np.eye(30)),
        fitted["localization"].covariances_,
        fitted["mvu"].transform(np.eye(40)),
        fitted["atomic_norm"].predict(np.array([[0.5]])),
        fitted["microscopy"].render(),
        fitted["sketch"].transform(np.eye(256)[:3]),
    )


def use_and_run_all(fitted):
    return use_what_was_fitted(fitted), run_all()


def test_a_spawned_worker_takes_and_returns_problems_solutions_and_estimators(serial):
    fitted = {name: model for name, (model, _) in serial.items()}
    used, results = in_worker("spawn", use_and_run_all, fitted)
    assert_same(results, serial)
    np.testing.assert_equal(used, use_what_was_fitted(fitted))
    np.testing.assert_equal(used, use_what_was_fitted(pickle.loads(pickle.dumps(fitted))))
