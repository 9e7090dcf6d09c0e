"""The pytest plugin. Every pytest run loads this, so it imports nothing else until a timeout is asked for."""

from __future__ import annotations

import pytest

_HELP = "report on a test that runs this long, with its fixtures, and fail it; 0 turns that off"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("frametools").addoption("--frametools-timeout", metavar="SECONDS", help=_HELP)
    kind = "float" if pytest.version_tuple >= (8, 4) else "string"
    parser.addini("frametools_timeout", _HELP, kind, default=0)  # type: ignore[arg-type]


def pytest_configure(config: pytest.Config) -> None:
    setting = config.getoption("frametools_timeout")
    if setting is None:
        try:
            setting = config.getini("frametools_timeout")
        except (TypeError, ValueError) as error:
            raise pytest.UsageError(f"frametools_timeout: expected a number of seconds: {error}") from None
    if setting != 0:
        from frametools.report.triggers.pytest_timeouts import install

        install(config, setting)
