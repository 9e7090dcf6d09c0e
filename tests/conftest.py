import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

# A fault inside the tracer must fail a test, where a user would get a silent fall-back.
os.environ["FRAMETOOLS_STRICT"] = "1"

# A shell starts a background job with SIGINT ignored, and the programs that the tests interrupt would inherit
# that. They don't inherit a handler, so with one here they start as they would in a terminal.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "frametools", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("frametools")


@pytest.fixture(scope="module", autouse=True)
def small_heap():
    """Hides what earlier modules left from the collector, or each pass over the heap would take a second."""
    gc.collect()
    gc.freeze()
