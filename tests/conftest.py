import gc
import os
from pathlib import Path
from unittest import mock

import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"

# Idle threads of OpenBLAS and OpenMP then sleep. If they spun, they would slow the other tests.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# No test reads the profile that Dask's schedulers and workers take a hundred times a second.
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
# A LocalCluster gives up on a worker whose restart takes 15 s, and the test would wait for ever.
os.environ.setdefault("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", "10 minutes")


def pytest_collection_finish():
    """The libraries and tests stay until the end, so the garbage collector need not visit them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def own_environment():
    """A LocalCluster sets variables for good. They must not reach the next file of tests."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def reference():
    """The folder of R's results and public data sets, which the project may not redistribute."""
    if not REFERENCE.is_dir():
        if os.environ.get("DASKCLUST_TEST_EVERYTHING"):
            pytest.fail(f"the reference data is missing from {REFERENCE}")
        pytest.skip("the reference data (R's results, public data sets) is not beside this clone")
    return REFERENCE
