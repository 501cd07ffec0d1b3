import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import ENGINES

# No test may reach a cloud metadata server, whatever a library tries.
os.environ.update(NO_GCE_CHECK="true", GCE_METADATA_HOST="127.0.0.1:9", GCE_METADATA_IP="127.0.0.1:9")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if "PYTEST_XDIST_WORKER" in os.environ:  # each core has a worker already
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def golden():
    return Path(__file__).parent / "golden"


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("XLTUNE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set XLTUNE_TEST_DATA to a folder of the public data sets")
    return Path(folder)


@pytest.fixture(params=ENGINES)
def engine(request):
    """Each engine that this TensorFlow has."""
    return request.param
