"""The smallest case of each fault that generated programs have found."""

import pytest

from tests.generated.programs import build
from tests.generated.running import compare

FOUND = {
    "except* passes on an exception that it did not match": """
def main():
    try:
        missing
    except* Oops:
        pass
def calls():
    yield []
""",
}


@pytest.mark.parametrize("name", FOUND)
def test_it_agrees(name):
    compare(build(FOUND[name]))
