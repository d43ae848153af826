"""Every page in Firefox, as a phone in dark mode and as a desktop in light mode.

"mixed" answers speed + 2 site + 3 hour + 4 weekday + 5 density, and 100 more in version 2.
"""

import json
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from mlpserve.scoring.scores import LABELS
from mlpserve_loadtests.results.page import render
from mlpserve_loadtests.results.records import Result, Series, Step
from mlpserve_training.report import write_report
from mlpserve_training.search.outcome import Journal
from mlpserve_training.search.pages import write_page
from tests.console.conftest import AWKWARD, KEY, LEVELS, NAMES
from tests.console.test_form import LEAST_CONTRAST
from tests.console.test_wide_form import WIDE
from tests.support import bundles
from tests.support.firefox import END, ENTER, firefox
from tests.support.servers import Server
from tests.training.report.test_report import MARKUP, findings_of
from tests.training.search.test_space import NOISE, planned, ranked


class Screen(NamedTuple):
    width: int
    dark: bool


@pytest.fixture(scope="module", params=[(360, True), (1280, False)], ids=["phone", "desktop"])
def screen(request):
    return Screen(*request.param)


@pytest.fixture(scope="module")
def session(screen, tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox"), screen.dark) as running:
        yield running


@pytest.fixture
def visit(session, screen):
    with ExitStack() as pages:
        yield lambda url: pages.enter_context(session.visit(url, screen.width))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """It has "wide", and "awkward" with 100 predictions that were 8,000 too low."""
    folder = tmp_path_factory.mktemp("recording")
    bundles.publish(folder / "models", "wide", WIDE)
    bundles.publish(folder / "models", "awkward", AWKWARD, intervals=True)
    rows = [dict(zip(NAMES, (1, LEVELS[at % 2], 1e9, 1), strict=True)) for at in range(100)]
    with Server(folder / "models", records=folder / "records") as server:
        ids, path = {"ids": [*range(100)]}, "/v1/models/awkward"
        reply = server.request("POST", f"{path}:predict", json=ids | {"instances": rows}).json()
        actuals = np.add(reply["predictions"], 8000).tolist()
        server.request("POST", f"{path}:actuals", json=ids | {"actuals": actuals})
        yield server


def wait_for_answer(page, answer):
    page.wait("$('#prediction').innerText", lambda shown: shown == answer)


def wait_until_it_fits(page, screen):
    page.wait("document.documentElement.scrollWidth", lambda width: width <= screen.width)


def check_report(page, screen):
    """The page fits, no table is cut off, a chart is drawn, and users' text stays text."""
    wait_until_it_fits(page, screen)
    assert page.evaluate("$$('.card').filter((c) => c.scrollWidth > c.clientWidth).length") == 0
    assert page.evaluate("$('.plot > svg').getBoundingClientRect().width") > 200
    assert page.evaluate("Math.max(...$$('.plot path').map((p) => p.getBBox().width))") > 400
    assert MARKUP in page.evaluate("$('h1').innerText")
    assert page.evaluate("$$('script, img').length") == 0
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert background == ("rgb(16, 20, 26)" if screen.dark else "rgb(246, 247, 249)")


def test_the_form_its_curve_and_its_explanation(server, visit, screen):
    page = visit(f"{server.rest}/console#mixed")
    wait_for_answer(page, "70")
    page.wait_for_text(".reading", "At 12.5: 70 (69 to 71)")
    page.type(".plot", END)
    page.wait_for_text(".reading", "At 25: 82.5 (81.5 to 83.5)")
    page.type("#feature-0", "1,5")
    page.wait_for_text(".field .fault", "Use a point for decimals")
    page.type("#feature-0", "100")
    page.choose("#feature-1", "West end")
    wait_for_answer(page, "159.5")
    page.wait_for_text("#why tr", "speed")
    page.wait_for_text("#snippet", '"site": "West end"')
    page.choose("#moving", "at")
    page.wait_for_text(".across", "at, from 2026-07-02 12:00")
    page.wait(f"({LEAST_CONTRAST})()", lambda ratio: ratio >= 4.5)
    wait_until_it_fits(page, screen)


def test_versions_are_compared_on_one_row_which_survives_back(locked, visit):
    page = visit(f"{locked.rest}/console#mixed")
    page.type("#key", KEY + ENTER)
    page.type("#feature-0", "2")
    wait_for_answer(page, "59.5")
    page.click("[aria-label='Try version 2']")
    page.wait_for_text("#compared", "Version 1 gives 59.5. This version is 100 higher.")
    page.click("[aria-label='Report of version 1']")
    page.wait("$('iframe').srcdoc === '<h1>mixed</h1>'")
    page.back()
    wait_for_answer(page, "159.5")


def test_a_wide_form_is_folded_searched_and_pasted_into(recording, visit):
    page = visit(f"{recording.rest}/console#wide")
    labels = "$$('.field label').filter((l) => l.checkVisibility()).map((l) => l.innerText)"
    assert page.wait(labels, lambda shown: len(shown) == 8)[0] == "x20"
    page.click(".finder [aria-expanded]")
    page.type("textarea", '{"x1":1}')
    page.wait_for_text("#pasted", "Filled 1 of 30 features.")
    page.wait_for_text("#snippet", '"x1": 1,')
    page.type("[type=search]", "BUI")
    page.wait(labels, lambda shown: shown == ["built"])


def test_live_accuracy_and_traffic_with_users_text(recording, visit, screen):
    page = visit(f"{recording.rest}/console#awkward")
    page.wait_for_text("#accuracy .badge", "degraded")
    page.wait_for_text("#accuracy .tile b", "8,000")
    page.wait_for_text("#totals", "Since the server started")
    page.wait("$$('.field label').map((l) => l.textContent)", lambda shown: {*shown} == {*NAMES})
    assert page.evaluate("$$('main :is(img, script, [onload])').length") == 0
    wait_until_it_fits(page, screen)


def test_a_forgotten_key_locks_a_report_in_the_history(locked, visit):
    page = visit(f"{locked.rest}/console#mixed")
    page.type("#key", f"wrong{ENTER}")
    page.wait_for_text("#key-fault", "The server refused that key.")
    page.type("#key", KEY + ENTER)
    page.click("[aria-label='Report of version 1']")
    page.wait("$('iframe').srcdoc")
    page.goto(f"{locked.rest}/console#mixed")
    page.click("#forget")
    page.wait("$('#key') && performance.getEntriesByType('navigation')[0].type === 'reload'")
    page.back()
    page.wait("$('#key') && $('iframe').hidden && !$('iframe').srcdoc")
    assert page.evaluate("sessionStorage.length") == 0


def test_the_api_page_asks_for_a_key_and_runs_its_example(locked, visit, screen):
    page = visit(f"{locked.rest}/docs/")
    page.wait_for_text("[role=alert]", "Enter one of the server's keys")
    scheme = page.evaluate("getComputedStyle(document.documentElement).colorScheme")
    assert (scheme == "dark") == screen.dark
    page.type("[name=key]", f"wrong{ENTER}")
    page.wait_for_text("[role=alert]", "the API key is not valid")
    page.type("[name=key]", KEY + ENTER)
    page.click(".opblock:has([data-path='/v1/models/mixed:predict']) .opblock-summary-control")
    page.wait("$('.opblock textarea').value.includes('speed')")
    page.click(".execute")
    reply = page.wait("$('.live-responses-table code').innerText")
    assert json.loads(reply)["predictions"] == [70]


def test_the_training_report(visit, screen, tmp_path):
    findings = findings_of(reach=1, split="ordered")
    findings.dataset.test.target[-20:] += 1_000_000  # long figures, in every table of errors
    scores = {part: dict.fromkeys(LABELS, 995_782_123.0) for part in ("train", "validation")}
    findings = replace(findings, name=MARKUP, scores=scores | {"test": findings.scores["test"]})
    write_report(tmp_path / "report.html", findings)
    page = visit((tmp_path / "report.html").as_uri())
    check_report(page, screen)
    bars = page.evaluate("$$('#baselines .bar div').map((bar) => bar.offsetWidth)")
    assert 0 < bars[0] < bars[1]


def test_the_search_page(visit, screen, tmp_path):
    search = planned("[search]\nwidths = [8, 64, 512]\ndepths = [3]\nactivations = ['swish']")
    board = ranked(search, np.outer(np.linspace(1, 1.2, 9), NOISE[:400] * 100_000))
    journal = Journal(tmp_path, search)
    journal.create()
    page = visit(write_page(journal, MARKUP, board, ["To serve it:"], "mlpserve serve").as_uri())
    check_report(page, screen)
    page.wait_for_text("main > :last-child", "mlpserve serve")


def test_the_load_report(visit, screen, tmp_path):
    def step(rate):
        latency = dict.fromkeys(("p50", "p90", "p99", "p99.9", "max"), rate / 90)
        return Step(f"{rate}/s", 8, rate, 1, rate, rate, latency, {}, 0.5, False, None, 12.5, 0.125)

    series = Series("a", "mlpserve", "REST", [step(10_000), step(100_000)], None)
    (tmp_path / "load.html").write_text(
        render(Result(MARKUP, 1, 1, None, [series], {}, [])), "utf-8"
    )
    page = visit((tmp_path / "load.html").as_uri())
    check_report(page, screen)
    page.wait_for_text(".answer", "The highest rate without errors was 100,000/s")
