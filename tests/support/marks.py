"""Marks that several test files use."""

import os

import pytest

exhaustive = pytest.mark.skipif(
    not os.environ.get("XLTUNE_TEST_EXHAUSTIVE"), reason="too long for every change: set XLTUNE_TEST_EXHAUSTIVE=1"
)
