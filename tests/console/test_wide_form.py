"""A form of 30 features. "wide" answers x0 + 2 x1 + ... + 29 x28 + 30 built."""

import shutil
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from mlpserve.features.kinds import Number
from mlpserve.features.schema import Schema
from tests.console.conftest import KEY
from tests.console.test_form import PHONE, box
from tests.support import bundles
from tests.support.servers import Server, eventually

NUMBERS = [Number(name=f"x{at}", seen=(0, 10 if at == 20 else 1)) for at in range(29)]
WIDE = Schema(features=(*NUMBERS, Number(name="built", seen=(2000, 2001))))
ZEROS = dict.fromkeys(WIDE.names, 0) | {"built": 2000}


@pytest.fixture(scope="module", autouse=True)
def wide(folder, server):
    bundles.publish(folder, "wide", WIDE)
    eventually(lambda: server.get("/v1/models/wide").json().get("typical"))


def paste(page, text):
    if not page.get_by_label("A row as JSON or CSV").is_visible():
        page.get_by_role("button", name="Paste a row").click()
    page.get_by_label("A row as JSON or CSV").fill(text)


def test_important_features_lead_and_the_answer_stays_in_view(console):
    page = console("wide", **PHONE)
    shown = page.locator(".field:visible label")
    expect(shown).to_have_count(8)
    expect(shown.first).to_have_text("x20")
    expect(page.get_by_label("Vary")).to_have_value("x20")
    page.get_by_text("22 more features").click()
    box(page, "x9").fill("0.25")
    expect(page.locator("#prediction")).to_be_in_viewport(ratio=1)
    page.get_by_label("Find a feature").fill("BUI")
    expect(shown).to_have_text(["built"])
    expect(page.locator(".field:visible small")).to_have_text("2000 to 2001")


def test_a_row_is_pasted_as_json_or_csv(console):
    page = console("wide")
    paste(page, f'{";".join(ZEROS)};<b>id\n{";".join(map(str, ZEROS.values()))};"a;b"\n')
    expect(page.locator("#pasted")).to_have_text("Filled 30 of 30 features. Ignored: <b>id.")
    expect(page.locator("#prediction")).to_have_text("60,000")
    paste(page, '{"instances": [{"x1": 1}]}')
    expect(page.locator("#prediction")).to_have_text("60,002")
    paste(page, "x0,x1\n1,2\n3,4")
    expect(page.locator("#pasted")).to_have_text("That is 2 rows. Paste one.")
    paste(page, 'x0,x1\n"1,5",NA')
    expect(box(page, "x0")).to_be_visible()  # a fault unfolds its field
    expect(page.locator(".field .fault")).to_contain_text(["needs a value", "Use a point"])
    page.get_by_role("button", name="Reset").click()
    expect(page.locator("#prediction")).to_be_visible()


def test_a_pasted_level_that_the_model_lacks_is_not_replaced(console):
    page = console("mixed")
    paste(page, '{"site": "Moon"}')
    expect(page.locator("#snippet")).to_contain_text('"site": "Moon"')


def test_versions_are_compared_on_one_row_which_survives_back(console):
    page = console("mixed")
    box(page, "speed").fill("2")
    page.get_by_label("Try version 2").click()
    expect(page.locator("#compared")).to_have_text(
        "Version 1 gives 59.5. This version is 100 higher."
    )
    page.get_by_label("Report of version 1").click()
    expect(page.locator("body")).to_have_text("mixed")
    page.go_back()
    expect(page.locator("#prediction")).to_have_text("159.5")


def test_an_answer_for_earlier_input_is_marked(console):
    page, held = console("mixed"), []
    page.route("**/*:predict", lambda route: held.append(route), times=1)
    box(page, "speed").fill("2")
    eventually(lambda: page.wait_for_timeout(20) or held)
    expect(page.locator("#pending")).to_be_visible()
    held[0].continue_()
    expect(page.locator("#pending")).to_be_hidden()
    assert page.inner_text("#prediction") == "59.5"


def test_a_times_axis_has_dates_that_do_not_overprint(console):
    page = console("mixed", **PHONE)
    page.get_by_label("Vary").select_option("at")
    ticks = page.locator(".plot text[dy='18']:visible")
    expect(ticks.first).to_have_text("07-02")
    boxes = [tick.bounding_box() for tick in ticks.all()]
    assert len(boxes) > 1
    assert all(a["x"] + a["width"] < b["x"] for a, b in pairwise(boxes))


def test_traffic_counts_earlier_requests_and_those_that_reached_no_model(locked, visit):
    body = {"instances": [[1]]}
    locked.request("POST", "/v1/models/mixed:predict", json=body)
    locked.request("POST", "/v1/models/absent:predict", json=body, headers={"x-api-key": KEY})
    page = visit(f"{locked.rest}/console#mixed")
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    for words in ("Since the server started", "valid key (401)", "model or version (404)"):
        expect(page.locator("#totals")).to_contain_text(words)
    report = locked.get("/v1/models/mixed/report", headers={"x-api-key": KEY})
    assert report.headers["cache-control"] == "no-store"


def test_a_restart_with_another_bundle_under_the_same_number(tmp_path, visit):
    bundles.publish(tmp_path, "m")
    with Server(tmp_path) as first:
        page = visit(f"{first.rest}/console#m")
        expect(page.locator(".field")).to_have_count(3)
    shutil.rmtree(tmp_path / "m")
    bundles.publish(tmp_path, "m", WIDE)
    with Server(tmp_path) as second:  # on a new port, which the page reaches as the old one

        def forward(route):
            url = route.request.url.replace(first.rest, second.rest)
            route.fulfill(response=route.fetch(url=url, headers={}))

        page.route(f"{first.rest}/**", forward)
        expect(page.locator(".field")).to_have_count(30)
        page.unroute_all(behavior="ignoreErrors")
