import os
from pathlib import Path

import numpy as np
import pytest

from lowrank_sdp.linalg.threads import one_blas_thread


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data_directory():
    if "LOWRANK_SDP_DATA" not in os.environ:
        pytest.skip("LOWRANK_SDP_DATA does not name the folder of public data")
    return Path(os.environ["LOWRANK_SDP_DATA"])


@pytest.fixture(autouse=True, scope="session")
def _one_thread_per_worker():
    with one_blas_thread():
        yield
