"""/docs in real Chromium. `visit` fails a test whose page asks another host for anything."""

import json

import pytest
from playwright.sync_api import expect

from mlpserve.bundles import rollout
from mlpserve.bundles.store import Store
from mlpserve.features.kinds import Category, Number
from mlpserve.features.schema import Schema
from tests.support.browser import chromium, visit  # noqa: F401
from tests.support.bundles import MIXED, publish
from tests.support.servers import Server, eventually

KEY = "a-test-key"
MARKUP = '<img src="x" onerror="alert(1)"> ![a](x) **b**'


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("models"))
    publish(store.root, "wind", MIXED, intervals=True)
    return store


@pytest.fixture(scope="module")
def server(store):
    with Server(store.root, env={"MLPSERVE_API_KEYS": KEY}) as running:
        running.headers = {"x-api-key": KEY}
        yield running


def unlock(page, key=KEY):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Open").click()


def typical_reply(server):
    body = {"instances": [server.get("/v1/models/wind").json()["typical"]]}
    return server.request("POST", "/v1/models/wind:predict", json=body).json()


def try_out(page):
    """Run the example. Returns the reply, and the part of the page that lists the fields."""
    operation = page.locator(".opblock", has_text="/v1/models/wind:predict")
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Execute").click()
    reply = json.loads(operation.locator(".live-responses-table code").inner_text())
    request = operation.locator(".opblock-section-request-body")
    request.get_by_role("tab", name="Schema").click()
    return reply, request


def test_fields_and_a_working_example_before_and_after_a_reload(server, store, visit):  # noqa: F811
    page = visit(f"{server.rest}/docs/")
    expect(page.get_by_role("alert")).to_contain_text("Enter one of the server's keys")
    unlock(page, "\N{EURO SIGN}")
    expect(page.get_by_role("alert")).to_contain_text("A key is ASCII text")
    unlock(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("the API key is not valid")
    unlock(page)
    reply, fields = try_out(page)
    assert reply == typical_reply(server) and reply["model_version"] == "1"
    for text in ("speed", "[0, 100]", "Trained on 0 to 25", "West end", "ISO 8601"):
        expect(fields).to_contain_text(text, use_inner_text=True)

    features = [Number(name=MARKUP, seen=(2, 4)), Category(name="$ref", levels=[f"/{MARKUP}"])]
    publish(store.root, "wind", Schema(features=features, unused=["a (b"]))
    rollout.promote(store, "wind", 2, force=True)
    eventually(lambda: server.get("/v1/models/wind").json()["live_version"] == "2")
    page.reload()
    unlock(page)
    reply, fields = try_out(page)
    assert reply == typical_reply(server) and reply["model_version"] == "2"
    expect(fields).to_contain_text(MARKUP, use_inner_text=True)
    expect(fields).not_to_contain_text("West end")
    expect(page.locator("img, .errors-wrapper")).to_have_count(0)
