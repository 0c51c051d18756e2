import shutil

import pytest

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")


def pytest_collection_modifyitems(items):
    for item in items:
        if "tab" in item.fixturenames:
            item.add_marker("slow")


@pytest.fixture(scope="module")
def tab():
    """A new tab takes seconds, and Playwright's event loop must not run during other modules."""
    if not BROWSER:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-software-rasterizer", "--disable-quic"]
        # Scrollbars take room in most readers' browsers.
        browser = playwright.chromium.launch(
            executable_path=BROWSER, args=flags, ignore_default_args=["--hide-scrollbars"]
        )
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def report(tab, command, tmp_path):
    """Make a report, and return its body. Any error or request of the page fails the test."""
    file, troubles = tmp_path / "report.html", []
    listeners = {
        "pageerror": lambda error: troubles.append(error.stack),
        "console": lambda message: troubles.append(message.text),
        "request": lambda ask: ask.url == file.as_uri() or troubles.append(ask.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def show(*paths, width=1280):
        done = command("report", *paths, "-o", file)
        assert done.code == 0, done.err
        tab.set_viewport_size({"width": width, "height": 900})
        tab.goto(file.as_uri())
        return tab.locator("body")

    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not troubles
