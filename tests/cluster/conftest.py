"""A real Dask cluster on loopback: two worker processes with little memory, started once."""

import os
import signal
import uuid
from pathlib import Path

import numpy as np
import pytest

WORKERS = 2
SETTINGS = {
    # Nothing spills or waits: a worker that holds too much is killed, which fails the test.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # By default a worker returns each freed array to the system, which doubles its work.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    # A loaded machine must not look like a lost worker.
    "distributed.comm.timeouts.connect": "300s",
    "distributed.comm.timeouts.tcp": "300s",
    "distributed.scheduler.worker-ttl": None,
}


def _die_once(block, marker):
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return block
    os.kill(os.getpid(), signal.SIGKILL)


def _array_block(block, marker, fatal, block_id=None):
    return _die_once(block, marker) if block_id[0] == fatal else block


def _table_block(block, marker, fatal, partition_info=None):
    return _die_once(block, marker) if partition_info["number"] == fatal else block


class Cluster:
    #: Bytes for each worker. The libraries take 280 MB of them, and up to 420 with numba at work.
    memory_limit = 600 * 2**20

    def __init__(self, client, folder):
        self.client, self._folder, self.markers = client, folder, []

    def losing_a_worker(self, data, block=None):
        """``data``, but the first worker to read a block (the middle one by default) is killed.

        The test fails unless that happens. A new worker takes its place, which costs two seconds.
        """
        marker = str(self._folder / uuid.uuid4().hex)
        self.markers.append(marker)
        if hasattr(data, "map_partitions"):
            fatal = data.npartitions // 2 if block is None else block
            return data.map_partitions(_table_block, marker, fatal, meta=data._meta)
        fatal = data.numblocks[0] // 2 if block is None else block
        return data.map_blocks(_array_block, marker, fatal, meta=np.empty((0,), data.dtype))

    def workers(self):
        self.client.wait_for_workers(WORKERS, timeout=200)
        return set(self.client.nthreads())


@pytest.fixture(scope="session")
def _client(tmp_path_factory):
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
    folder = str(tmp_path_factory.mktemp("cluster"))
    with (
        dask.config.set(SETTINGS | {"temporary-directory": folder}),
        distributed.LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            processes=True,
            memory_limit=Cluster.memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            # Even with no dashboard the scheduler serves its health, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(_client, tmp_path):
    """Dask computes on the cluster during the test, in which no worker may die unasked."""
    cluster = Cluster(_client, tmp_path)
    before = cluster.workers()
    with _client.as_current():
        yield cluster
    assert all(map(os.path.exists, cluster.markers)), "no worker read the fatal block"
    lost = before - cluster.workers()
    assert bool(lost) == bool(cluster.markers), "a worker died: was it out of memory?"
    assert len(lost) <= len(cluster.markers), "a second worker died: was it out of memory?"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under ``--dist loadgroup`` one process runs all these tests, so one cluster starts."""
    for item in items:
        if "cluster" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.xdist_group("cluster"))
