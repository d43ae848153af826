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
