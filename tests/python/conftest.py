"""What the Python tests share: real workers for each file, and seeded Hypothesis."""

import json
import os
import subprocess
from pathlib import Path

import fusing
import hypothesis
import pytest

import opchain as oc

# `--hypothesis-profile=thorough` searches afresh, and for longer.
_quiet = {"deadline": None, "database": None, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=50, **_quiet)
hypothesis.settings.register_profile("thorough", max_examples=1000, **_quiet)
hypothesis.settings.load_profile("seeded")

# SciPy reads this when it is imported, and scikit-learn's Array API mode needs it.
os.environ["SCIPY_ARRAY_API"] = "1"

# See tests/support/device_under_test.h.
if os.environ.get("TEST_DEVICE") == "cuda":
    oc.Cluster.devices = property(fusing.first_gpus)

PROGRAMS = Path(oc.__file__).parent / "bin"


@pytest.fixture(scope="module")
def cluster():
    """The default for tensors. A failure that a test leaves unseen fails the file."""
    with oc.launch(1, threads=2) as launched:
        yield launched


@pytest.fixture(scope="module")
def workers():
    """Three of them. A failure that a test leaves unseen fails the file."""
    with oc.launch(3, threads=1) as launched:
        yield launched


@pytest.fixture(scope="module")
def group(workers):
    """With a timeout, so that ranks which wait for each other fail the test instead of hanging."""
    return oc.Group(workers.devices, timeout=30)


def worker_status(device):
    """`opchainctl status` for a worker on a Unix socket, with its device's figures merged in."""
    command = [PROGRAMS / "opchainctl", "--json", "--worker", device.address, "status"]
    status = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    own = next(each for each in status["devices"] if each["name"] == device.name)
    return own | status["workers"][0]
