"""The marker for tests that cannot run on Windows."""

import os

import pytest


def posix_only(needs):
    """Skip the test on Windows, and name what it needs."""
    return pytest.mark.skipif(os.name != "posix", reason=f"Windows lacks {needs}.")
