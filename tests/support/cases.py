import pytest


def slow_case(*values):
    """A case of a parametrized test that is left to `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)
