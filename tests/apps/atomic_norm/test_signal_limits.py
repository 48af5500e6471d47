"""Oversized input to alignment or atomic norms is rejected, under memory and CPU limits."""

import subprocess
import sys

import pytest

CASES = {
    "align('sdp').fit(rng.normal(size=(5000, 32)))": "SDP for 5000 rows",
    "align('synchronization').fit(rng.normal(size=(50_000, 8)))": "too many",
    "align('bispectrum').fit(rng.normal(size=(4, 50_000)))": "too many",
    "an.LineSpectrum(max_frequency=1e9).fit(rng.random(50), rng.random(50))": "limit is",
    "an.Lines(10**11)": "GB of memory",
    "an.toeplitz_problem(np.arange(10**5), np.ones(10**5), 1)": "at most 2000",
    "an.Moments(10**7)": "at most 1000",
    "an.Grid(an.Lines(8), 10**12)": "at most",
    "an.ThetaBody([x * x - 1 for x in an.variables(100)], 3)": "monomials",
    "an.LowRankImputer(1.0).fit(corner(10**5)).transform(corner(10**5))": "predict_entries",
    "an.LowRankImputer(1.0).fit(corner(10**10))": "GB of memory",
    "an.recover(entries, [1j, 2], an.LowRank(huge), 0.1)": "dense signal",
    "an.recover(entries, [1, 2], an.CutMatrices(huge), 0.1)": "dense signal",
    "an.recover(entries, [1, 2], an.LowRank(huge), 0.1).signal": "Use weights",
    "an.RandomFeatureRegressor(RBFSampler(n_components=10**6)).fit(np.eye(3), [1, 2, 3])": "GB",
}
SCRIPT = """
import resource, sys
import numpy as np, scipy.sparse as sp
from sklearn.kernel_approximation import RBFSampler
from lowrank_sdp.apps import atomic_norm as an
from lowrank_sdp.apps.alignment import MultireferenceAlignment as align

resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
rng, huge = np.random.default_rng(0), (10**5, 10**5)
entries = an.Entries(([0, 1], [0, 1]), huge)
corner = lambda n: sp.coo_array(([1.0, 2.0], ([0, 1], [0, 1])), (n, n))
for case in sys.argv[1:]:
    try:
        eval(case)
        print("accepted")
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_oversized_input_raises_descriptive_error():
    run = subprocess.run([sys.executable, "-c", SCRIPT, *CASES], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for (case, cause), message in zip(CASES.items(), run.stdout.splitlines(), strict=True):
        assert cause in message, case
