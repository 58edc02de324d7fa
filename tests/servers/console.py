"""`gearshift console` as a process, its API as calls, and its page in Chromium."""

import json
import os
import re
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from . import GEARSHIFT, Service, program, require, wait_for

OFFLINE_BROWSER = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 780}, "has_touch": True, "is_mobile": True}


class Refused(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status} {text}")


class Console(Service):
    def __init__(self, site, token=None, program=GEARSHIFT, port=0, **environment):
        super().__init__(site, "--http", port, program=program, command="console", jsonl=None, **environment)
        self.url()
        self.token = token or wait_for(lambda: re.search(r"Token: (\S+)", self.printed()))[1]

    def send(self, path, body=None, headers=None):
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(urllib.request.Request(self.url() + path, data, headers), timeout=120)
        except urllib.error.HTTPError as reply:
            raise Refused(reply.code, reply.read().decode()) from None

    def ask(self, path, **query):
        return json.load(self.send(f"{path}?{urllib.parse.urlencode(query)}"))

    def post(self, route, **body):
        return json.load(self.send(f"api/{route}", body))

    def upload(self, data, **query):
        return json.load(self.send(f"api/upload?{urllib.parse.urlencode(query)}", data))

    def latest(self):
        return self.ask("latest")

    def labels(self, camera):
        results = self.latest().get(camera, {"results": []})["results"]
        return {each.get("region"): each["label"] for each in results}

    def teach(self, model):
        self.post("teach", model=model)
        wait_for(lambda: not self.ask("api/site")["lesson"]["running"], 300)
        lesson = self.ask("api/site")["lesson"]
        assert not lesson["error"], lesson["error"]
        return self.ask("api/version", model=model, version=lesson["version"])


@contextmanager
def browser(url, screen):
    """A page, on which an error in a script or a breach of its content policy fails the test."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(
            executable_path=program("chromium"), args=OFFLINE_BROWSER, chromium_sandbox=os.geteuid() != 0
        )
        page, errors = chromium.new_context(**screen).new_page(), []
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
        page.goto(url)
        try:
            yield page
        except Exception:
            print(page.inner_text("body")[:3000], file=sys.stderr)  # which pytest shows
            raise
        finally:
            chromium.close()
            assert not errors, errors


def press(page, name):
    page.get_by_role("button", name=name, exact=isinstance(name, str)).first.click()


def look(page, name):
    """Nothing may be wider than the screen, or seriously wrong to axe-core.

    With GEARSHIFT_SCREENS set to a folder, the screen is saved there.
    """
    if folder := os.environ.get("GEARSHIFT_SCREENS"):
        page.wait_for_timeout(400)
        page.screenshot(path=f"{folder}/{page.viewport_size['width']}-{name}.png", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    if not page.evaluate("Boolean(window.axe)"):
        page.evaluate(Path(require(os.environ.get("GEARSHIFT_AXE"), "axe-core")).read_text())
    found = page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })")["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    assert not serious, [(each["id"], node["html"][:200]) for each in serious for node in each["nodes"][:2]]


def point(page, x, y):
    """A place on the picture under Draw, from fractions."""
    (view := page.locator(".editor .view")).scroll_into_view_if_needed()
    area = view.bounding_box()
    return {"x": area["x"] + x * area["width"], "y": area["y"] + y * area["height"]}


def drag(page, start, end, held_s=0.5):
    """Between two places on the picture: with a finger, first held still, if the screen takes one."""
    first, last = point(page, *start), point(page, *end)
    way = [{axis: first[axis] + part * (last[axis] - first[axis]) for axis in "xy"} for part in (0.5, 1)]
    if page.evaluate("navigator.maxTouchPoints"):
        screen = page.context.new_cdp_session(page)
        began = time.time() - held_s
        for kind, points in (("Start", [first]), *(("Move", [each]) for each in way), ("End", [])):
            moment = began + held_s * (kind != "Start")
            screen.send(
                "Input.dispatchTouchEvent",
                {"type": f"touch{kind}", "touchPoints": points, "timestamp": moment},
            )
    else:
        page.mouse.move(**first)
        page.mouse.down()
        page.mouse.move(**last, steps=3)
        page.mouse.up()


def tap(page, x, y):
    (page.touchscreen.tap if page.evaluate("navigator.maxTouchPoints") else page.mouse.click)(
        **point(page, x, y)
    )
