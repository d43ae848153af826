"""The API key, and what the pages are allowed to do."""

import pytest
from playwright.sync_api import Error, expect

from tests.console.conftest import KEY


def test_asks_for_the_key_keeps_it_for_the_tab_and_forgets_it(locked, visit):
    page = visit(f"{locked.rest}/console#mixed")
    key, urls = page.get_by_label("API key"), []
    page.on("request", lambda request: urls.append(request.url))
    expect(key).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(key).to_have_accessible_description("The server refused that key.")
    page.keyboard.type(f"{KEY}\n")
    page.locator(".plot").press("End")  # this server's row limit takes the curve in three pieces
    expect(page.locator(".reading")).to_have_text("At 25: 82.5 (81.5 to 83.5)")

    page.get_by_label("Report of version 1").click()
    expect(page.frame_locator("iframe").locator("h1")).to_have_text("mixed")
    assert page.frames[1].evaluate("origin") == "null"  # a report cannot reach the key
    page.go_back()
    page.get_by_role("button", name="Forget key").click()
    expect(key).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert not any("sesame" in url for url in urls)


def test_only_the_consoles_own_files_are_open(locked):
    assert locked.get("/console/main.js").headers["content-type"].startswith("text/javascript")
    for path in ("/console/absent.js", "/console/..%2Ferrors.py", "/console/../v1/models"):
        assert locked.get(path).status in (401, 404)
    assert locked.get("/v1/models/mixed/versions").status == 401


def test_the_browser_itself_refuses_to_parse_text_as_html(chromium, server):
    with chromium.new_page() as page:
        policy = page.goto(f"{server.rest}/console").headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
        with pytest.raises(Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>'")
