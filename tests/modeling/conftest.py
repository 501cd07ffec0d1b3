import os

import pytest


@pytest.fixture
def large():
    if os.environ.get("XLTUNE_TEST_LARGE") != "1":
        pytest.skip("set XLTUNE_TEST_LARGE=1 for the tests of full-size models")
