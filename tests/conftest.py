import gc
import os
import re
from importlib import import_module

import numpy as np
import pytest
from packaging.version import Version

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


@pytest.fixture(autouse=True, scope="module")
def _small_heap():
    """Or each collection would walk all the tests, libraries and cached models again."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # Compiled libraries report what is still alive at exit as a leak.
    gc.collect()


def _has(library, lowest):
    # Asked of the module, since onnxruntime's builds are distributed under several names.
    module = import_module("google.protobuf" if library == "protobuf" else library)
    return Version(module.__version__).release >= Version(lowest).release


@pytest.fixture(autouse=True, scope="session")
def _strict_comparisons():
    """Gives `assert_allclose` the `strict=` that it has from numpy 2 on."""
    loose = np.testing.assert_allclose

    def assert_allclose(actual, desired, *args, strict=False, **kwargs):
        got, wanted = np.asarray(actual), np.asarray(desired)
        assert not strict or (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        loose(actual, desired, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        if not _has("numpy", "2"):
            patch.setattr(np.testing, "assert_allclose", assert_allclose)
        yield


@pytest.hookimpl(tryfirst=True)  # Before -m reads the markers.
def pytest_collection_modifyitems(config, items):
    """Deselects the tests that need a newer library: a skip would fail in CI."""
    kept, dropped = [], []
    for item in items:
        if "real" in getattr(item, "fixturenames", ()):
            item.add_marker("full")
        if re.search(r"[\[-]e5[\]-]", item.name):
            item.add_marker(pytest.mark.needs(onnxruntime="1.23"))  # This export has opset 23.
        needs = [need for mark in item.iter_markers("needs") for need in mark.kwargs.items()]
        (kept if all(_has(*need) for need in needs) else dropped).append(item)
    if dropped:
        config.hook.pytest_deselected(items=dropped)
        items[:] = kept


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure in CI. {report.longrepr[-1]}"
    return report
