import shutil

import pytest

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")


def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker("slow")


@pytest.fixture(scope="module")
def browser():
    """For one module only, as Playwright's event loop must not outlive the tests that use it."""
    if not BROWSER:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def report(browser, command, tmp_path):
    """Make a report, and return its body. Any error or request of the page fails the test."""
    context, troubles = browser.new_context(offline=True), []
    page, file = context.new_page(), tmp_path / "report.html"
    page.on("pageerror", lambda error: troubles.append(error.stack))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda ask: ask.url == file.as_uri() or troubles.append(ask.url))

    def show(*paths, width=1280):
        done = command("report", *paths, "-o", file)
        assert done.code == 0, done.err
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(file.as_uri())
        return page.locator("body")

    yield show
    context.close()
    assert not troubles
