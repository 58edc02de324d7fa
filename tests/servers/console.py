"""`gearshift console` as a process, its API as calls, and its page in Chromium."""

import json
import os
import re
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager

from . import GEARSHIFT, Service, program, wait_for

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
        finally:
            chromium.close()
            assert not errors, errors


def look(page, name):
    """Nothing may be wider than the screen. With GEARSHIFT_SCREENS set to a folder, it is saved there."""
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    if folder := os.environ.get("GEARSHIFT_SCREENS"):
        page.wait_for_timeout(400)
        page.screenshot(path=f"{folder}/{page.viewport_size['width']}-{name}.png", full_page=True)


def drag(page, start, end, layer=".boxes"):
    """Between two places on the picture, in fractions: with a finger where the screen takes one."""
    (view := page.locator(f".editor {layer}:visible")).scroll_into_view_if_needed()
    area = view.bounding_box()
    first, last = (
        {"x": area["x"] + x * area["width"], "y": area["y"] + y * area["height"]} for x, y in (start, end)
    )
    middle = {axis: (first[axis] + last[axis]) / 2 for axis in "xy"}
    if page.evaluate("navigator.maxTouchPoints"):
        screen = page.context.new_cdp_session(page)
        for kind, points in (("Start", [first]), ("Move", [middle]), ("Move", [last]), ("End", [])):
            screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    else:
        page.mouse.move(**first)
        page.mouse.down()
        page.mouse.move(**last, steps=3)
        page.mouse.up()
