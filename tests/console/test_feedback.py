"""The panels for live accuracy and for explanations."""

import numpy as np
from playwright.sync_api import expect

from tests.console.conftest import AWKWARD, LEVELS, NAMES
from tests.support import bundles
from tests.support.servers import Server


def test_the_bars_follow_the_form(console):
    page = console("mixed")
    expect(page.locator("#why tr")).to_have_count(4)
    page.get_by_label("speed", exact=True).first.fill("100")
    expect(page.locator("#why tr").first).to_contain_text("speed+87.")
    page.get_by_label("speed", exact=True).first.fill("-1")
    expect(page.locator("#why")).to_contain_text("once the form has a prediction")
    expect(page.locator("#accuracy")).to_contain_text("--records DIR")


def test_accuracy_shows_its_status_chart_and_worst_segment_as_text(tmp_path, visit):
    bundles.publish(tmp_path / "models", "awkward", AWKWARD, intervals=True)
    rows = [dict(zip(NAMES, (1, LEVELS[at % 2], 1e9, 1), strict=True)) for at in range(100)]
    with Server(tmp_path / "models", records=tmp_path / "records") as server:
        ids, path = {"ids": [*range(100)]}, "/v1/models/awkward"
        reply = server.request("POST", f"{path}:predict", json=ids | {"instances": rows}).json()
        actuals = np.add(reply["predictions"], [9000, 7000] * 50).tolist()
        server.request("POST", f"{path}:actuals", json=ids | {"actuals": actuals})
        page = visit(f"{server.rest}/console#awkward")
        expect(page.locator("#accuracy .badge")).to_have_text("degraded")
        expect(page.locator("#accuracy .tile b")).to_have_text(["8,062", "8,000", "-8,000", "0%"])
        expect(page.locator("#accuracy rect.column")).to_have_count(1)
        expect(page.locator("#accuracy tbody th").first).to_contain_text(LEVELS[0])
        expect(page.locator("#why th")).to_have_count(4)
        page.close()
