"""The machine's own Chromium, driven by Playwright."""

import os
import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.services import until

MISSING = "the console's tests need Chromium: install it, or name its program in CHROMIUM"


def find_chromium():
    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # No name resolves, so neither a page nor the browser itself can leave this machine.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=find_chromium(), args=flags)


def printed_link(server):
    """The latest sign-in link in the server's log."""
    until(lambda: "#code=" in server.log)
    return re.findall(r"http://\S+#code=\S+", server.log)[-1]
