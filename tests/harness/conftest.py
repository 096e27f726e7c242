from pathlib import Path

import pytest


@pytest.fixture
def unruly():
    """The -b name of a class in unruly_backends.py."""
    return lambda name: f"{Path(__file__).with_name('unruly_backends.py')}:{name}"
