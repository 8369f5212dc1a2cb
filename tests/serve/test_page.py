"""The page in headless Chromium. EDGERUN_TEST_SCREENSHOTS names a folder for pictures of it."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from edgerun import Model
from edgerun.tracking.placement import Placement
from tests.serve.rigs import (
    HEIGHT,
    PASSWORD,
    TOKEN,
    WIDTH,
    ball,
    encoded,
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
    box = page.locator(".view img").bounding_box()
    scale = min(box["width"] / WIDTH, box["height"] / HEIGHT)
    left, top = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    return left + (x - WIDTH / 2) * scale, top + (y - HEIGHT / 2) * scale


def placed(page):
    flag, value = shlex.split(page.locator(".flag").inner_text())
    return Placement.parse(flag[2:], value)


def test_a_live_picture_a_drawn_line_and_a_camera_that_returns(shapes, camera, visit, request):
    with served(shapes, {"door": camera.address}) as server:
        page = visit(server)
        image = page.locator(".view img")
        expect(image).to_be_visible()
        until(lambda: image.evaluate(IS_RED_AT, [100, 135]))  # blank while the next one loads
        expect(page.locator(".in-view")).to_have_text("1 red circle")
        expect(page.locator(".pace")).to_have_text(re.compile(r"[1-9][\d.]* fps · \d+ dropped"))
        expect(page.locator("#stages")).to_contain_text("postprocess")
        expect(page.locator("#facts")).to_contain_text("detect")

        page.get_by_text("Draw a line").click()
        page.mouse.move(*on_screen(page, 240, 20))
        page.mouse.down()
        page.mouse.move(*on_screen(page, 240, 250), steps=3)
        page.mouse.up()
        assert sum(placed(page).points, ()) == pytest.approx((240, 20, 240, 250), abs=1)
        camera.roll(server.service, 320)
        expect(page.locator(".tally")).to_have_text("1 in · 0 out")
        expect(page.locator("#events")).to_contain_text("crossed line (in)")
        until(lambda: image.evaluate(IS_RED_AT, [320, 135]))
        screenshot(page, "line")

        request.getfixturevalue("impatient")
        camera.is_dead = True
        expect(page.locator(".notice")).to_contain_text("No frames")
        expect(page.locator("#problem")).to_contain_text("No camera")
        screenshot(page, "dead")
        camera.x, camera.is_dead = 400, False
        expect(page.locator("#health")).to_have_text("healthy")
        until(lambda: image.evaluate(IS_RED_AT, [400, 135]))
        assert PASSWORD not in page.content()

        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_text("Remove").click()
        expect(page.locator(".boundary")).to_have_count(0)
    expect(page.locator("#health")).to_have_text("offline")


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
        expect(page.locator(".view img")).to_be_visible()

        page.get_by_text("Draw a zone").tap()
        page.get_by_label("Name").fill("<i>it's</i> $HOME")
        corners = [(30, 60), (200, 40), (200, 240), (30, 220)]
        for corner in [*corners, corners[0]]:
            page.touchscreen.tap(*on_screen(page, *corner))
        zone = placed(page)
        assert (zone.kind, zone.name) == ("zone", "<i>it's</i> $HOME")
        assert sum(zone.points, ()) == pytest.approx(sum(corners, ()), abs=2)
        expect(page.locator(".tally")).to_contain_text("1 inside")
        expect(page.locator("#events")).to_contain_text(SCRIPT)

        page.evaluate(DROP, list(b"no picture"))
        expect(page.locator("#photo-note")).to_contain_text("<i>mine</i>.png: Cannot decode")
        page.evaluate(DROP, list(encoded(ball(300))))
        expect(page.locator("#photo-picture")).to_be_visible()
        expect(page.locator("#photo-rows")).to_contain_text(SCRIPT)
        assert page.locator("#photo-picture").evaluate(IS_RED_AT, [300, 135])

        assert (page.locator("body script, i").count(), page.title()) == (0, "shapes · edgerun")
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        screenshot(page, "phone")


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
