import os

import pytest

from tests import real_models


@pytest.fixture(scope="session")
def real():
    """Gives the path of a real model by name, or skips."""

    def path(name):
        try:
            return real_models.fetch(name)
        except real_models.UnavailableError as error:
            pytest.skip(str(error))

    return path


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure in CI. {report.longrepr[-1]}"
    return report
