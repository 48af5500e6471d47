import subprocess
import sys

import pytest

CAPPED = """
import resource
from lowrank_sdp.memory import require_memory
require_memory(3 * 2**28, "This")
resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
require_memory(3 * 2**28, "That")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_a_cap_on_the_process_counts_as_the_machines_memory():
    run = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    assert "That needs about 0.75 GB of memory, and this machine has 0.5 GB" in run.stderr
