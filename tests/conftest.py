import os

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# The hub's client overflows on a timeout of many days, which some environments set.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"


@pytest.fixture
def rng():
    return np.random.default_rng(0)
