import os
import shutil

import pytest
from matplotlib.figure import Figure

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def undrawn():
    """Drawing takes most of a figure's time, so tests of its numbers leave that out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Figure, "savefig", lambda figure, path, **options: path.write_bytes(b"undrawn")
        )
        yield


@pytest.fixture(scope="session")
def without():
    """Call it with what the machine lacks. That skips the test, but in CI it fails."""

    def lacking(what):
        end = pytest.fail if os.environ.get("REQUIRE_SYSTEM_PACKAGES") else pytest.skip
        end(f"This test needs {what}.")

    return lacking


@pytest.fixture(scope="module")
def browser(without):
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        without(f"a browser on PATH: {' or '.join(BROWSERS)}")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = [*OFFLINE, "--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=path, args=flags)
