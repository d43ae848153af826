"""Real Chromium. A test file imports the fixtures `chromium` and `visit`."""

import os
import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

# Chromium calls its maker's hosts of its own accord; here no name but loopback resolves.
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@pytest.fixture(scope="module")
def chromium():
    """One for each test file: while Playwright runs, no other event loop can run in its thread."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH")
    expect.set_options(timeout=20_000)  # a busy machine is slow, not wrong
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[_LOOPBACK_ONLY])
        yield browser
        browser.close()


@pytest.fixture
def visit(chromium):
    """`visit(url, **options of Playwright's new_context)` returns the open page.

    The test fails if a page throws, opens a dialog, breaks its Content-Security-Policy or asks
    another host for anything.
    """
    faults = []

    def open_page(url, **options):
        def logged(message):
            if "Content Security Policy" in message.text or "Trusted" in message.text:
                faults.append(message.text)

        def asked(request):
            if urlsplit(request.url).netloc not in ("", urlsplit(url).netloc):
                faults.append(f"asked for {request.url}")

        context = contexts.enter_context(chromium.new_context(**options))
        context.set_default_timeout(30_000)
        context.on("console", logged)
        context.on("request", asked)
        context.on("weberror", lambda error: faults.append(f"threw {error.error}"))
        context.on("dialog", lambda box: (faults.append(f"dialog {box.message}"), box.dismiss()))
        page = context.new_page()
        page.goto(url)
        return page

    with ExitStack() as contexts:
        yield open_page
    assert not faults
