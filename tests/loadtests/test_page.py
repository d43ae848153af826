from mlpserve_loadtests.results.page import render
from mlpserve_loadtests.results.records import Result, Series, Step
from tests.support.browser import chromium, visit  # noqa: F401


def test_the_page_plots_latency_against_throughput(foreign, bench, visit, tmp_path):  # noqa: F811
    name, file = "<script>alert(1)</script>", tmp_path / "page.html"
    done = bench(
        foreign(name=name).url, "--model", "m", "--rate", 50, "--rate", 200, "--html", file
    )
    page = visit(file.as_uri(), viewport={"width": 390, "height": 800})
    assert name in page.inner_text("body")
    assert page.locator("tr td:first-child").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    plot = page.locator(".plot > svg").bounding_box()
    steps = done.result["series"][0]["steps"]
    places = []
    for line in ("p50", "p99"):
        for step, dot in zip(steps, page.locator("circle", has_text=line).all(), strict=True):
            box = dot.bounding_box()
            places.append((step["latency_ms"][line], -box["y"]))
            across = (box["x"] + box["width"] / 2 - plot["x"]) / plot["width"]
            tick = page.locator("text[dy='16']").last
            scale = float(tick.get_attribute("x").rstrip("%")) / 100 / float(tick.text_content())
            assert abs(across - step["rate"] * scale) < 0.01
    heights = [height for _, height in sorted(places)]
    assert heights == sorted(heights)
    assert heights[0] < heights[-1]


def test_failures_the_budget_and_a_generator_limit_are_marked(visit, tmp_path):  # noqa: F811
    def step(label, rate, latency_ms, limited=False):
        return Step(label, 8, rate, 1, rate, rate, latency_ms, {}, 0.5, limited, None, None, None)

    label = "</title><script>alert(1)</script>"
    steps = [
        step("10/s", 10, {"p50": 0, "p99": 5}),
        step(label, 20, {"p50": 2, "p99": 9}, limited=True),
        step("no replies", 30, {}),
    ]
    servers = [Series(url, "mlpserve", "REST", steps, None) for url in ("a", "b")]
    file = tmp_path / "page.html"
    file.write_text(render(Result("m", 1, 1, 5, servers, {"10/s": 1}, ["too slow"])), "utf-8")
    page = visit(file.as_uri())
    assert page.locator("p.bad").all_inner_texts() == ["FAILED: too slow"]
    assert "At 10/s, a served 1.00 times as many as b." in page.inner_text("main")
    assert page.locator("main > :first-child b").all_inner_texts() == 2 * [
        "No rate was within a p99 of 5 ms."
    ]
    assert page.locator("circle").count() == 8
    assert page.locator("circle.second.hollow").all_text_contents() == [
        f"{label}: 20/s, p50 2 ms",
        f"{label}: 20/s, p99 9 ms",
    ]
    at_budget = page.locator("circle.main", has_text="p99 5 ms")
    boxes = [mark.bounding_box() for mark in (at_budget, page.locator("path.bad"))]
    dot, line = (box["y"] + box["height"] / 2 for box in boxes)
    assert abs(dot - line) < 1
