import os
from pathlib import Path

import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


@pytest.fixture(scope="session")
def reference():
    """The folder of R's results and public data sets, which may not be redistributed with the project."""
    if not REFERENCE.is_dir():
        if os.environ.get("DASKCLUST_TEST_EVERYTHING"):
            pytest.fail(f"the reference data is missing from {REFERENCE}")
        pytest.skip("the reference data (R's results, public data sets) is not beside this clone")
    return REFERENCE
