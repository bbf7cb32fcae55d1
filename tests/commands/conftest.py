import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.unit.conftest import load, problems, spec_path  # noqa: F401


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    def open_page(text):
        (tmp_path / "report.html").write_text(text)
        # The page must be safe by its escaping alone, so its policy is off here.
        page, requests = browser.new_page(viewport={"width": 1280, "height": 900}, bypass_csp=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert len(requests) == 1
        return page

    return open_page
