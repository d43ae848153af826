"""The calls that the console offers to copy, run as a user would paste them."""

import base64
import json
import os
import struct
import sys

import pytest
from playwright.sync_api import expect

from tests.console.conftest import KEY, LEVELS


@pytest.fixture
def paste(installed, run, tmp_path):
    """The prediction that each client prints for the page's call."""
    path = f"{installed('grpcurl') / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def each(page):
        answers = []
        for client in READERS:
            page.get_by_role("radio", name=client, exact=True).check()
            text = page.text_content("#snippet")
            assert text.replace("\n", "").isprintable() and KEY not in text
            program = sys.executable if client == "Python" else "bash"
            output = run(program, "-c", text, cwd=tmp_path, env={"PATH": path, "API_KEY": KEY})
            answers.append(READERS[client](json.loads(output)))
        assert not list(tmp_path.iterdir())
        return answers

    return each


READERS = {
    "curl": lambda reply: reply["predictions"][0],
    "Python": float,
    "grpcurl": lambda reply: struct.unpack("<d", base64.b64decode(reply["raw_output_contents"][0]))[
        0
    ],
}


def test_hostile_names_and_categories_reach_the_server_as_they_are(console, paste):
    page = console("awkward")
    page.locator("#feature-2").fill("1000000000.25")
    page.locator("#feature-3").fill("")
    page.locator("#feature-0").fill("5.5")
    for index in range(len(LEVELS)):
        page.locator("#feature-1").select_option(index=index)
        expected = 5.5 + 2 * index + 3_000_000_000.75 + 2
        expect(page.locator("#prediction")).to_have_text(f"{round(expected):,}")
        page.get_by_role("radio", name="curl", exact=True).check()
        expect(page.locator("#call p")).to_contain_text(str(expected))
        assert paste(page) == [expected] * 3


def test_only_a_version_that_is_not_live_is_named(console):
    assert "/mixed:predict" in console("mixed").text_content("#snippet")
    assert "/mixed/versions/2:predict" in console("mixed/2").text_content("#snippet")


def test_with_a_key_a_version_a_time_and_a_missing_category(locked, visit, paste):
    page = visit(f"{locked.rest}/console#mixed/2")
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    page.locator("#feature-1").select_option("(missing)")
    expect(page.locator("#prediction")).to_have_text("169")
    assert paste(page) == [169] * 3
