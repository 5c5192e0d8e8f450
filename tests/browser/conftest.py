import shutil

import pytest

# The first has no windows to draw, and takes a third less of the processor.
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium, without a window. It can reach no other host."""
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    found = filter(None, map(shutil.which, BROWSERS))
    executable = next(found, None) or pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        chromium = driver.chromium.launch(executable_path=executable, args=[only_here])
        yield chromium
        chromium.close()
