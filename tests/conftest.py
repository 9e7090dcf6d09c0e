import gc
import os

import pytest
from hypothesis import HealthCheck, settings

# A fault inside the tracer must fail a test, where a user would get a silent fall-back.
os.environ["FRAMETOOLS_STRICT"] = "1"

settings.register_profile(
    "frametools", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("frametools")


@pytest.fixture(scope="module", autouse=True)
def small_heap():
    """Hides what earlier modules left from the collector, or each pass over the heap would take a second."""
    gc.collect()
    gc.freeze()
