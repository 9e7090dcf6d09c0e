from tests.backends.conftest import blocked, tiny  # noqa: F401
