import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import ENGINES

# No test may reach a cloud metadata server, whatever a library tries.
os.environ.update(NO_GCE_CHECK="true", GCE_METADATA_HOST="127.0.0.1:9", GCE_METADATA_IP="127.0.0.1:9")
os.environ.update(TPU_SKIP_MDS_QUERY="1", JAX_PLATFORMS="cpu", ORT_DISABLE_TELEMETRY="1")
os.environ.update(JAX_NUM_CPU_DEVICES="4")  # the JAX engine still takes one, unless --num_core_per_host asks for more
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if "PYTEST_XDIST_WORKER" in os.environ:  # each core has a worker already
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all of TensorFlow's modules


@pytest.fixture(scope="session")
def golden():
    return Path(__file__).parent / "golden"


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("XLTUNE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set XLTUNE_TEST_DATA to a folder of the public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def with_jax(tmp_path_factory):
    """Skips where there is no JAX. Its compilations, and those of started processes, go to the folder returned."""
    jax = pytest.importorskip("jax")
    folder = tmp_path_factory.mktemp("compilations")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    return folder


@pytest.fixture(params=ENGINES)
def engine(request):
    """Each engine that this TensorFlow has."""
    return request.param
