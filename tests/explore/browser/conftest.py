import shutil

import pytest
from playwright.sync_api import sync_playwright


# No wider, since Playwright keeps an event loop running for as long as it is open.
@pytest.fixture(scope="package")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture(scope="package")
def tab(browser):
    return browser.new_page()
