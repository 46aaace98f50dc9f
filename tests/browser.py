"""Opens a page in headless Chromium, through Playwright."""

import shutil
from contextlib import contextmanager

from tests.gpus import missing

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@contextmanager
def opened(path, width=1600, height=1000):
    """Gives Playwright's page. It fails if a script does, or if anything else is fetched."""
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("it needs playwright")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("it needs chromium")
    address, faults = path.resolve().as_uri(), []

    def fetch(route):
        if route.request.url.partition("#")[0] == address:
            route.continue_()
        else:
            faults.append(f"it fetches {route.request.url}")
            route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.route("**", fetch)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda note: note.type == "error" and faults.append(note.text))
        page.goto(address, timeout=120_000)
        try:
            yield page
        finally:
            browser.close()
            assert not faults, faults
