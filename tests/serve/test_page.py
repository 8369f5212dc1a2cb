"""The page in headless Chromium. EDGERUN_TEST_SCREENSHOTS names a folder for pictures of it."""

import os
import re
import sys
from pathlib import Path

import pytest

from edgerun import Model
from tests.serve.rigs import (
    HEIGHT,
    PASSWORD,
    RADIUS,
    TOKEN,
    WIDTH,
    ball,
    encoded,
    free_port,
    program,
    served,
    until,
)

if sys.version_info < (3, 11):
    pytest.skip("the test extra has Playwright from Python 3.11 on", allow_module_level=True)

from playwright import sync_api as playwright

expect = playwright.expect
expect.set_options(timeout=30_000)

SCRIPT = "<script>document.title='run'</script>"
PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True, "is_mobile": True}
DROP = """bytes => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "<i>mine</i>.png"));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
IS_RED_AT = """(image, [x, y]) => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(image, -x, -y);
    const [red, green] = canvas.getImageData(0, 0, 1, 1).data;
    return red > green + 100;
}"""
SET_HIDDEN = """value => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
PLACES = """selector => [...document.querySelectorAll(selector)]
    .filter((one) => one.checkVisibility())
    .map((one) => one.getBoundingClientRect())
    .map(({ x, y, width, height }) => [x, y + scrollY, width, height])"""


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a page, which may neither throw nor ask any other server for anything."""
    contexts, faults = [], []

    def visit(server, **device):
        contexts.append(browser.new_context(**device))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        own = server.url, f"blob:{server.url}", "data:"
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(server.url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults


def screenshot(page, name):
    if folder := os.environ.get("EDGERUN_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def on_screen(page, x, y):
    """Where a pixel of the source is shown."""
    page.locator(".view").scroll_into_view_if_needed()
    box = page.locator(".view").bounding_box()
    scale = min(box["width"] / WIDTH, box["height"] / HEIGHT)
    left, top = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    return left + (x - WIDTH / 2) * scale, top + (y - HEIGHT / 2) * scale


def drag(page, start, end):
    page.mouse.move(*on_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end), steps=3)
    page.mouse.up()


def swipe(page, start, end):
    """With a finger, which Playwright's own calls can only tap with."""
    device = page.context.new_cdp_session(page)
    for kind, points in ("touchStart", [start]), ("touchMove", [end]), ("touchEnd", []):
        touches = [dict(zip("xy", on_screen(page, *point), strict=True)) for point in points]
        device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def near(*points):
    return [pytest.approx(point, abs=2) for point in points]


def anchor_marks(page):
    read = "dots => dots.map((dot) => [dot.cx.baseVal.value, dot.cy.baseVal.value])"
    return page.locator(".anchors circle").evaluate_all(read)


def test_a_line_on_the_floor_is_drawn_counted_charted_and_changed(shapes, camera, visit, tmp_path):
    with served(shapes, {"door": camera.address}, state=tmp_path) as server:
        page = visit(server)
        image = page.locator(".view img")
        expect(image).to_be_visible()
        until(lambda: image.evaluate(IS_RED_AT, [100, 135]))  # blank while the next one loads
        expect(page.locator(".in-view")).to_have_text("1 red circle")
        expect(page.locator(".pace")).to_have_text(re.compile(r"[1-9][\d.]* fps · \d+ dropped"))
        expect(page.locator("#stages")).to_contain_text("postprocess")
        expect(page.locator("#facts")).to_contain_text("detect")

        button(page, "Draw a line").click()
        until(lambda: anchor_marks(page) == [pytest.approx([100, 135 + RADIUS], abs=4)])
        page.get_by_label("Goes by").select_option("The centre")
        until(lambda: anchor_marks(page) == [pytest.approx([100, 135], abs=4)])
        drag(page, (20, 241), (460, 241))  # 11% above the bottom
        expect(page.locator(".hint")).to_contain_text("Too near the edge")
        page.get_by_label("Goes by").select_option("bottom")
        expect(page.locator(".hint")).not_to_contain_text("Too near the edge")
        button(page, "Cancel").click()
        button(page, "Draw a line").click()
        drag(page, (474, 20), (476, 250))
        expect(page.locator(".hint")).to_contain_text("Too near the edge")
        (left, _, width, _), *_ = page.evaluate(PLACES, ".sketch text")  # the word "in"
        assert on_screen(page, 400, 0)[0] < left < left + width < on_screen(page, WIDTH, 0)[0]
        button(page, "Cancel").click()

        button(page, "Draw a line").click()
        drag(page, (240, 155), (240, 250))  # which the ball's centre passes above
        button(page, "Save").click()
        expect(page.locator(".rule")).to_have_text("Counts every class by the feet")
        assert server.source()["boundaries"][0]["points"] == near([240, 155], [240, 250])
        camera.roll(server.service, 320)
        expect(page.locator(".tally")).to_have_text("1 in · 0 out")
        expect(page.locator("#events")).to_contain_text("crossed line (in)")
        until(lambda: image.evaluate(IS_RED_AT, [320, 135]))

        until(lambda: server.get("/totals").json["rows"])
        for period, count in ("day", 30), ("hour", 24):
            page.get_by_label("Period").select_option(period)
            expect(page.locator("#totals-note")).to_have_text(
                f"Last {count} {period}s: 1 in, 0 out"
            )
            heights = [height for *_, height in page.evaluate(PLACES, "#bars .in") if height]
            assert heights == [pytest.approx(page.evaluate(PLACES, "#bars")[0][3] / 2, abs=1)]
        with page.expect_download() as download:
            button(page, "CSV").click()
        assert "door,line,line,red circle,1,0" in download.value.path().read_text()
        screenshot(page, "line")

        button(page, "Edit").click()
        drag(page, (240, 250), (260, 240))
        button(page, "Reverse").click()
        page.get_by_label("Name").fill("a@b")
        button(page, "Save").click()
        expect(page.locator(".hint")).to_contain_text("Not saved. A name cannot hold @")
        page.get_by_label("Name").fill("gate")
        page.route("**/boundaries*", lambda route: route.abort(), times=1)
        button(page, "Save").click()
        expect(page.locator(".hint")).to_have_text("Not saved. The server does not answer.")
        button(page, "Save").click()
        expect(page.locator(".boundary .name, .tally")).to_have_text(["gate", "1 in · 0 out"])
        assert server.source()["boundaries"][0]["points"] == near([260, 240], [240, 155])

        page.on("dialog", lambda dialog: dialog.accept())
        button(page, "Remove").click()
        expect(page.locator(".boundary")).to_have_count(0)


def test_a_phone_with_a_token_a_zone_a_photo_and_names_that_are_markup(camera, visit):
    with (
        Model("shapes", labels=[SCRIPT, *"bcde"], device_options={"threads": 1}) as model,
        served(model, {"<i>door</i>": camera.address}, token=TOKEN) as server,
    ):
        page = visit(server, **PHONE, color_scheme="dark")
        for token, shown in ("wrong é", "not the token"), (TOKEN, "<i>door</i>"):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_text(shown)).to_be_visible()
        expect(page.locator(".in-view")).to_have_text(f"1 {SCRIPT}")

        button(page, "Draw a zone").tap()
        buttons = page.evaluate(PLACES, ".editor button")
        for corner in (160, 155), (330, 155), (330, 240), (60, 60):
            page.touchscreen.tap(*on_screen(page, *corner))
        button(page, "Undo").tap()
        page.touchscreen.tap(*on_screen(page, 60, 240))
        swipe(page, (60, 240), (160, 240))
        page.get_by_label("Name").fill("<i>it's</i> $HOME")
        page.locator(".editor summary").tap()
        page.get_by_label(SCRIPT).tap()
        assert page.evaluate(PLACES, ".editor button") == buttons
        screenshot(page, "phone-drawing")
        button(page, "Save").tap()
        expect(page.locator(".boundary .name")).to_have_text("<i>it's</i> $HOME")
        expect(page.locator(".tally")).to_have_text("0 inside · 0 entered")
        (zone,) = server.get("/status", Authorization=f"Bearer {TOKEN}").json["sources"][0][
            "boundaries"
        ]
        assert zone["points"] == near([160, 155], [330, 155], [330, 240], [160, 240])
        assert (zone["anchor"], zone["classes"]) == ("bottom", [SCRIPT])

        controls = page.evaluate(PLACES, "button, select")
        camera.roll(server.service, 240)
        expect(page.locator(".occupants")).to_have_text(re.compile(rf"^{SCRIPT} #\d+ \d+ s$"))
        expect(page.locator("#events")).to_contain_text(SCRIPT)
        assert page.evaluate(PLACES, "button, select") == controls
        assert min(side for place in buttons + controls for side in place[2:]) >= 44

        for content, cause in (b"", "This file is empty"), (b"no picture", "Cannot decode"):
            page.evaluate(DROP, list(content))
            expect(page.locator("#photo-note")).to_contain_text(f"<i>mine</i>.png: {cause}")
        page.evaluate(DROP, list(encoded(ball(300))))
        expect(page.locator("#photo-picture")).to_be_visible()
        expect(page.locator("#photo-rows")).to_contain_text(SCRIPT)
        assert page.locator("#photo-picture").evaluate(IS_RED_AT, [300, 135])

        assert (page.locator("body script, i").count(), page.title()) == (0, "shapes · edgerun")
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        screenshot(page, "phone")


def test_it_outlasts_a_camera_and_the_server_also_while_hidden(shapes, camera, visit, request):
    port = free_port()
    with served(shapes, {"door": camera.address, "yard": camera.address}, port=port) as server:
        page = visit(server)
        image, names = page.locator(".view img").first, page.locator(".camera h2")
        expect(image).to_be_visible()
        request.getfixturevalue("impatient")
        camera.is_dead = True
        expect(page.locator(".notice").first).to_contain_text("No frames")
        expect(page.locator("#problem")).to_contain_text("No camera")
        assert PASSWORD not in page.content()
        camera.x, camera.is_dead = 400, False
        expect(page.locator("#health")).to_have_text("healthy")
        until(lambda: image.evaluate(IS_RED_AT, [400, 135]))
    expect(page.locator("#problem")).to_contain_text("The server does not answer.")
    expect(names).to_have_text(["door", "yard"])
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    screenshot(page, "away")

    with served(shapes, {"door": camera.address, "hall": camera.address}, port=port):
        expect(names).to_have_text(["door", "hall"])
        expect(page.locator("main")).to_have_css("filter", "none")
        page.evaluate(SET_HIDDEN, True)
    camera.x = 200
    with (
        Model("shapes", labels=[*"vwxyz"], device_options={"threads": 1}) as model,
        served(model, {"door": camera.address}, port=port),
    ):
        page.evaluate(SET_HIDDEN, False)
        expect(page.locator("#facts")).to_contain_text("v, w, x, y, z")
        expect(names).to_have_text(["door"])
        until(lambda: image.evaluate(IS_RED_AT, [200, 135]))


def test_another_site_in_the_same_browser_can_neither_watch_nor_post(shapes, camera, browser):
    attempts = """async url => {
        const body = JSON.stringify({ kind: "line", points: [[5, 5], [99, 99]] });
        await fetch(`${url}boundaries`, { method: "POST", mode: "no-cors", body }).catch(() => 0);
        const image = Object.assign(new Image(), { src: `${url}picture` });
        const tries = [image.decode(), fetch(`${url}status`), fetch(`${url}stream`)];
        return (await Promise.allSettled(tries)).map((outcome) => outcome.status);
    }"""
    with served(shapes, {"door": camera.address}) as server, browser.new_page() as page:
        until(lambda: server.source()["state"] == "live")
        page.goto(camera.page)
        assert page.evaluate(attempts, server.url) == ["rejected"] * 3
        assert server.source()["boundaries"] == []
        assert server.metrics()["edgerun_http_responses_total", "/boundaries", "403"] == 1
        assert server.get("/status").json["pictures_drawn"] == 0
