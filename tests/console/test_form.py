"""The form and its curve. "mixed" answers speed + 2 site + 3 hour + 4 weekday + 5 density."""

import pytest
from playwright.sync_api import expect

from mlpserve.features.kinds import Time
from mlpserve.features.schema import Schema
from tests.console.conftest import AWKWARD, LEVELS, NAMES
from tests.support import bundles
from tests.support.servers import eventually

PHONE = {"viewport": {"width": 340, "height": 700}, "is_mobile": True, "has_touch": True}
# The lowest contrast of any text on the page, by WCAG's formula.
LEAST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const paint = (colour) => {
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((part) =>
      part <= 10 ? part / 3294.6 : ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => node && (behind(node.parentElement),
    paint(getComputedStyle(node).backgroundColor));
  const texts = [...document.querySelectorAll("body *")].filter((node) =>
    node.checkVisibility() && [...node.childNodes].some((child) => child.data?.trim()));
  return Math.min(...texts.map((node) => {
    const ratio = behind(node) / paint(getComputedStyle(node).color);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def box(page, name):
    return page.locator("form").get_by_label(name, exact=True)


def test_the_form_follows_the_schema_and_predicts_as_one_types(console):
    page = console("mixed", timezone_id="Pacific/Auckland")
    expect(page.locator(".field label")).to_have_text(["speed", "site", "at", "density"])
    box(page, "speed").fill("10")
    box(page, "site").select_option("West end")
    box(page, "at").fill("2026-03-31T14:00")
    box(page, "density").fill("")
    expect(page.locator("#prediction")).to_have_text("62.5")
    expect(page.locator("#interval")).to_have_text("Interval: 61.5 to 63.5")
    box(page, "site").select_option("(missing)")
    expect(page.locator("#prediction")).to_have_text("59.5")
    page.locator("[type=range]").first.fill("20")
    expect(box(page, "speed")).to_have_value("20")
    expect(page.locator("#prediction")).to_have_text("69.5")

    page.get_by_label("Try version 2").click()
    expect(page.locator("#prediction")).to_have_text("169.5")
    expect(page.get_by_label("Try version 2")).to_be_focused()


def test_warnings_and_errors_stand_beside_their_field(console):
    page = console("mixed")
    speed, density = box(page, "speed"), box(page, "density")
    speed.fill("40")
    expect(speed).to_have_accessible_description("40 is above the training range 0 to 25 0 to 25")
    expect(page.locator("#result")).to_contain_text("Unlike the training rows: speed")
    density.fill("1,5")
    faults = {
        "-1": "below the limit 0",
        "": "This field needs a value, such as 12.5.",
        "1e999": "is not a number",
    }
    for typed, message in faults.items():
        speed.fill(typed)
        expect(page.locator(".field .fault")).to_contain_text([message, '"1,5" is not a number'])
    expect(page.locator("#prediction, .plot")).to_have_count(0)
    page.get_by_role("button", name="Predict").click()
    expect(speed).to_be_focused()
    speed.fill("12.5")
    density.fill(" 15e-1 ")
    expect(page.locator("#prediction")).to_have_text("70")
    expect(page.locator(".field .fault, [aria-invalid=true]")).to_have_count(0)


def test_a_late_reply_does_not_replace_a_newer_one(console):
    page, held = console("mixed"), []
    page.route("**/*:predict", lambda route: held.append(route), times=1)
    with page.expect_request("**/*:predict"):
        box(page, "speed").fill("1")
    box(page, "speed").fill("2")
    expect(page.locator("#prediction")).to_have_text("59.5")
    with page.expect_event("requestfinished", lambda request: request == held[0].request):
        held[0].continue_()
    page.wait_for_timeout(100)
    assert page.inner_text("#prediction") == "59.5"


def test_what_if_moves_a_number_a_category_and_a_time(console):
    page = console("mixed", timezone_id="America/Chicago")
    plot, reading = page.locator(".plot"), page.locator(".reading")
    expect(reading).to_have_text("At 12.5: 70 (69 to 71)")
    line, band = (page.locator(f"svg .{part}").bounding_box() for part in ("line", "band"))
    assert band["y"] < line["y"] < line["y"] + line["height"] < band["y"] + band["height"]
    plot.hover(position={"x": 5, "y": 50})
    expect(reading).to_have_text("At 0: 57.5 (56.5 to 58.5)")
    plot.press("End")
    plot.press("ArrowLeft")
    expect(reading).to_have_text("At 24.75: 82.25 (81.25 to 83.25)")

    page.get_by_label("Vary").select_option("site")
    expect(page.locator(".ranges .n")).to_have_text(["6867 to 69", "7069 to 71", "7271 to 73"])
    page.get_by_label("Vary").select_option("at")
    expect(page.locator(".across")).to_have_text("at, from 2026-07-02 12:00")
    plot.press("PageUp")
    expect(reading).to_have_text("At 2026-07-02 22:00: 100 (99 to 101)")


def test_the_keyboard_alone_reaches_everything(console):
    page = console("mixed", permissions=["clipboard-read", "clipboard-write"])

    def tab_to(target):
        for _ in range(20):
            page.keyboard.press("Tab")
            if target.evaluate("node => node === document.activeElement"):
                assert target.evaluate("node => getComputedStyle(node).outlineStyle") == "solid"
                return
        pytest.fail(f"Tab never reached {target}")

    tab_to(page.get_by_label("Try version 2"))
    page.keyboard.press("Enter")
    expect(page.locator("#prediction")).to_have_text("170")
    tab_to(box(page, "speed"))
    page.keyboard.type("3\n")
    tab_to(box(page, "site"))
    page.keyboard.press("ArrowUp")
    expect(page.locator(".reading")).to_have_text("At 3: 158.5 (157.5 to 159.5)")
    tab_to(page.locator(".plot"))
    tab_to(page.get_by_role("radio", name="curl", exact=True))
    page.keyboard.press("ArrowRight")
    tab_to(page.get_by_role("button", name="Copy"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith("import mlpserve") and '"site": "North"' in copied


def test_users_text_stays_text_and_fits_a_phone(console):
    page = console("awkward", **PHONE)
    assert page.locator(".field label").all_text_contents() == [*NAMES]
    assert page.locator("form option").all_text_contents() == [*LEVELS]
    assert page.inner_text("#result small") == AWKWARD.target
    page.get_by_label("Vary").select_option(index=2)
    expect(page.locator(".reading")).to_contain_text("At 1,000,000,000.5: 3,000,000,010.5")
    page.get_by_label("Vary").select_option(index=1)
    expect(page.locator(".ranges th")).to_have_count(2)
    assert page.locator(".ranges th").all_text_contents() == [*LEVELS]
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    page.locator("#feature-3").fill(NAMES[0])
    expect(page.locator(".field .fault")).to_have_text(f'"{NAMES[0]}" is not a number')
    assert page.locator("main :is(img, script, [onload])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_text_is_legible_in_light_and_dark(console):
    page, backgrounds = console("mixed"), set()
    box(page, "speed").fill("40")
    page.wait_for_selector(".warning")
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
    assert len(backgrounds) == 2


def test_text_clock_times_durations_and_many_levels_are_typed_in(console):
    page = console("typed")
    values = {"title": "big red van", "leaves": "6 pm", "wait": "1m", "shop": "<b>new"}
    for name, value in values.items():
        box(page, name).fill(value)
    expect(page.locator("#prediction")).to_have_text("215")  # 3 + 2 * 18 + 3 * 60 - 4
    expect(page.locator("datalist option")).to_have_count(2)
    for name in values:
        page.get_by_label("Vary").select_option(name)
        shown = {"title": "big van", "shop": "<b>new"}.get(name, f"{name}, ")
        expect(page.locator("#what-if .view")).to_contain_text(shown)
    box(page, "leaves").fill("25:00")
    expect(page.locator(".field .fault")).to_contain_text("is not a time of day")


def test_a_time_without_hours_is_asked_for_as_a_date(folder, server, console):
    bundles.publish(folder, "daily", Schema(features=(Time(name="day", parts=("weekday",)),)))
    eventually(lambda: server.get("/v1/models/daily").status == 200)
    page = console("daily", timezone_id="Pacific/Auckland")
    expect(page.locator("#feature-0")).to_have_attribute("type", "date")
    page.locator("#feature-0").fill("2026-03-04")
    expect(page.locator(".across")).to_have_text("day, from 2026-03-04")
    (sent,) = server.predict("daily", [["2026-03-04"]]).json()["predictions"]
    expect(page.locator("#prediction")).to_have_text(f"{sent:g}")
