"""Versions, traffic and drift."""

import json
import re

import pytest
from playwright.sync_api import expect

from mlpserve.bundles import rollout
from mlpserve.bundles.store import Store
from mlpserve.features.examples import example_rows
from tests.support import bundles
from tests.support.servers import Server, eventually

# The page also refreshes when its tab comes back into view, which spares waiting for a poll.
HURRY = "void setInterval(() => document.dispatchEvent(new Event('visibilitychange')), 150)"


@pytest.fixture
def publish(folder, server):
    def run(name, **options):
        bundle = bundles.publish(folder, name, **options)
        eventually(lambda: server.get(f"/v1/models/{name}/versions/{bundle.version}").status == 200)
        return bundle

    return run


def test_versions_show_their_state_scores_device_and_report(folder, server, console, publish):
    made = [publish("rolling")] + [bundles.publish(folder, "rolling", bias=n) for n in (1, 2, 3)]
    manifest = made[3].path / "manifest.json"
    scores = {"metrics": {"test": {"rmse": 4.1273, "mae": 3, "r2": None}}}
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | scores))
    rollout.canary(Store(folder), "rolling", 2, 0.25)
    (made[2].path / "model.onnx").write_bytes(b"cut short")
    eventually(lambda: server.get("/v1/models/rolling/versions/2").status == 200)
    eventually(lambda: len(server.get("/v1/models/rolling").json()["versions"]) == 4)

    page = console("rolling")
    page.evaluate(HURRY)
    rows = page.locator("#versions tbody tr")
    expect(rows.locator(".badge")).to_have_text(["waiting", "refused", "canary 25%", "live"])
    assert rows.first.locator("td").all_inner_texts()[1:6] == [
        *("test rows", "4.127", "3", "\N{EN DASH}", "not loaded")
    ]
    expect(rows.nth(1)).to_contain_text("model.onnx is damaged")
    expect(rows.last).to_contain_text("cpu")
    expect(page.locator("#snippet")).to_contain_text("versions/1:predict")

    rollout.promote(Store(folder), "rolling", 4)
    expect(rows.locator(".badge")).to_have_text(["live", "refused", "earlier", "earlier"])
    (answer,) = bundles.linear([[*server.get("/v1/models/rolling").json()["typical"].values()]], 3)
    expect(page.locator("#prediction")).to_have_text(f"{answer:g}")
    page.goto(f"{server.rest}/console#rolling/3")
    expect(page.locator("main [role=alert]")).to_contain_text("version 3 was refused")
    expect(page.locator("#prediction")).to_have_count(0)
    page.get_by_label("Report of version 4").click()
    expect(page.locator("body")).to_have_text("rolling")


def test_traffic_is_the_change_in_this_models_metrics(server, console, publish):
    publish("busy")
    page = console("busy")
    expect(page.locator("#latency")).to_contain_text(re.compile("within|idle"))
    # The page is held at its next read, so that all of the load falls in one period.
    held = []
    page.route("**/metrics", lambda route: held.append(route))
    eventually(lambda: page.wait_for_timeout(20) or held)
    before = server.metric("request_seconds_sum", model="busy")
    for _ in range(30):
        server.predict("busy", [[1, 1, 1]] * 7)
        server.predict("mixed", example_rows(bundles.MIXED, 50))
    for _ in range(10):
        server.predict("busy", [["bad", 1, 1]])
    seconds = server.metric("request_seconds_sum", model="busy") - before
    held[0].continue_()

    expect(page.locator("#batch b")).to_have_text("7")
    rate, failures = map(float, re.findall(r"([\d.]+) a second", page.inner_text("#rate")))
    assert 0 < rate <= 40 / 2 and failures == pytest.approx(rate / 4, rel=0.01)
    assert float(page.inner_text("#latency b")) == pytest.approx(seconds / 30 * 1000, rel=0.01)
    assert re.search(r"99% within [\d.,]+ ms", page.inner_text("#latency"))


def test_drift_names_the_feature_that_moved(server, console, publish):
    publish("moving")
    rows = [row | {"density": 1.99} for row in example_rows(bundles.NUMERIC, 600, seed=1)]
    server.predict("moving", rows)
    page = console("moving")
    expect(page.locator("#drift th")).to_contain_text(["the prediction", "density"])
    expect(page.locator("#drift tr")).to_have_count(4)
    expect(page.locator("#drift .drifted th")).to_have_text(["density"])
    expect(page.locator("#drift p")).to_contain_text("latest 600 rows")


def test_the_consoles_own_rows_are_not_drift(server, console, publish):
    publish("quiet")
    page = console("quiet")
    assert server.metric("batch_rows_sum", model="quiet") > 100
    assert server.get("/v1/models/quiet/drift").json()["rows"] == 0
    expect(page.locator("#drift")).to_contain_text("too few rows")


def test_from_no_models_to_one_to_no_server(tmp_path, visit):
    with Server(tmp_path) as server:
        page = visit(f"{server.rest}/console/")
        page.evaluate(HURRY)
        expect(page.get_by_role("heading")).to_have_text("No models yet")
        bundles.publish(tmp_path, "first")
        expect(page.locator("#prediction")).to_be_visible()
        page.goto(f"{server.rest}/console#other")
        expect(page.locator("h1")).to_contain_text("There is no model")
    expect(page.locator("#trouble")).to_contain_text("The server cannot be reached")
