"""Label, Teach and Check, in Chromium."""

import re
import shutil

import cv2
import numpy as np
import pytest
from helpers import edit_manifest, film, picture, png, write_image
from playwright.sync_api import expect
from servers import mjpeg_camera, wait_for
from servers.console import DESKTOP, PHONE, Console, browser, look, press

from gearshift.calibration import evaluate

pytestmark = pytest.mark.slow
on_both = pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])


def upload(page, *files):
    given = [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files]
    page.locator("input[type=file]").set_input_files(given)


def sizes(console, model):
    groups = console.ask("api/examples", model=model)
    return {group["label"]: len(group["files"]) for group in groups if group["files"]}


def go(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def tab_to(page, name, keys="Enter"):
    """With the keyboard alone."""
    name_of = "each => each.ariaLabel ?? each.firstChild?.alt ?? (each.labels?.[0] ?? each).textContent"
    named = f"({name_of})(document.activeElement)"
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement != document.body") and re.search(name, page.evaluate(named)):
            return keys and page.keyboard.press(keys)
    raise AssertionError(f"the Tab key never reaches {name}")


@pytest.fixture
def site(bundle, tmp_path):
    shutil.copytree(bundle, tmp_path / "site/start.bundle")
    return tmp_path / "site"


@on_both
def test_a_model_from_photos_alone(site, screen):
    with Console(site) as console, browser(f"{console.url()}#token={console.token}", screen) as page:
        press(page, "Start from photos")
        page.get_by_role("dialog").get_by_label("Name").fill("paint")
        press(page, "Add")
        expect(page.get_by_text("No camera uses this model yet")).to_be_visible()
        look(page, "photos-empty")
        photos = [
            (f"{colour}{seed}.png", png(picture(colour, seed)))
            for seed in range(24)
            for colour in ("red", "blue")
        ]
        upload(page, ("notes.png", b"text"), *photos, ("cut.png", png(picture("red", 99))[:200]))
        expect(page.get_by_role("listitem")).to_contain_text(["notes.png", "cut.png"])
        tiles = page.locator(".grid .tile")
        expect(tiles).to_have_count(48)

        def are_red():
            files = tiles.evaluate_all("all => all.map(each => each.firstChild.alt)")
            return [
                cv2.imread(str(site / "models/paint/examples" / file))[..., 2].mean() > 100 for file in files
            ]

        press(page, "Sort by likeness")
        wait_for(lambda: np.diff(are_red()).sum() == 1)
        tiles.nth(are_red().index(True)).click()
        press(page, "Select alike")
        expect(page.get_by_text("24 selected")).to_be_visible()
        look(page, "alike")
        for name, left in (("warm", 24), ("cold", 0)):
            page.get_by_label("New class").fill(name)
            page.keyboard.press("Enter")
            expect(tiles).to_have_count(left)
            if left:
                press(page, "All")

        page.route("**/api/label", lambda route: route.fulfill(status=400, body="Not now."), times=1)
        press(page, "Undo")
        expect(page.get_by_text("Not now.")).to_be_visible()
        press(page, "Undo")
        expect(tiles).to_have_count(24)
        press(page, "All")
        page.get_by_label("New class").fill("cold")
        page.keyboard.press("Enter")
        expect(tiles).to_have_count(0)

        def keys():
            press(page, re.compile("^warm "))
            return page.locator(".classes button:has(kbd)").evaluate_all(
                "all => all.map(each => each.innerHTML)"
            )

        before = keys()
        press(page, re.compile("^cold "))
        upload(page, ("blue0.png", png(picture("blue", 0))))
        expect(page.get_by_role("listitem")).to_have_text('blue0.png is already in "cold".')
        upload(page, ("red3.png", png(picture("red", 3))), ("red3.png", png(picture("red", 3))))
        expect(page.get_by_role("dialog")).to_contain_text('red3.png is in "warm"')
        look(page, "twice")
        press(page, "Move")
        wait_for(lambda: sizes(console, "paint") == {"cold": 25, "warm": 23})
        expect(tiles).to_have_count(25)
        console.upload(png(picture("green", 0)), model="paint", name="a.png", label="acid")
        page.reload()
        expect(page.get_by_role("button", name="acid 1")).to_be_visible()
        assert keys()[:2] == before and "1</kbd>" in before[0] and "warm" in before[0]

        go(page, "Teach")
        press(page, "Teach")
        mistake = page.locator("section:has(h2:text('Mistakes')) .tile").first
        expect(mistake).to_contain_text("Labelled cold", timeout=180_000)
        for label, said in (("warm", "Now warm"), ("cold", "Labelled cold")):
            mistake.click()
            page.get_by_role("dialog").get_by_role("button", name=label).click()
            expect(mistake).to_contain_text(said)
        press(page, "Use this version")
        expect(page.get_by_role("link", name="Next: give it a camera")).to_be_visible()
        look(page, "no-camera-yet")


@on_both
def test_spot_checks_a_shadow_and_the_picture_that_was_on_the_screen(site, tmp_path, screen):
    view = film(tmp_path / "view.jpg", picture("red"))
    (site / "site.toml").write_text("fps = 10\nmoving = true\n")
    with mjpeg_camera(view) as camera, Console(site) as console:
        console.post("cameras/add", name="door", source=camera.url)
        console.post("models/add", name="idle")
        console.post("regions/put", camera="door", name="door", box=[0, 0, 1, 1])
        console.post("regions/put", camera="door", name="untaught", box=[0, 0, 1, 1], model="idle")
        for seed in range(4):
            console.upload(png(picture("red", seed)), model="door", name="a.png", label="shut")
            console.upload(png(picture("blue", seed)), model="door", name="a.png", label="open")
        console.teach("door")
        with browser(f"{console.url()}#token={console.token}", screen) as page:
            go(page, "Teach")
            (held := site / "models/door/versions/1.bundle").rename(aside := held.with_name("aside"))
            shutil.copytree(aside, held)
            for file in held.glob("head*.onnx"):
                file.write_bytes(bytes(file.stat().st_size))
            press(page, "Use this version")
            expect(page.get_by_role("button", name="Version 1 not running")).to_be_visible()
            look(page, "not-running")
            shutil.copytree(aside, held, dirs_exist_ok=True)
            expect(page.get_by_role("button", name="Version 1 in use")).to_be_visible(timeout=60_000)
            wait_for(lambda: console.labels("door")["door"] == "shut" and console.ask("recent")["events"])
            assert {each["region"] for each in console.ask("recent")["events"]} == {"door"}

            go(page, "Check")
            expect(page.get_by_role("button", name="Check 10 pictures")).to_be_visible()
            look(page, "check-waiting")
            press(page, "Check 10 pictures")
            expect(page.get_by_text("1 of 10")).to_be_visible()
            assert console.ask("api/guesses", model="door") == {}
            look(page, "check-round")
            for number, label in enumerate(["shut"] * 9 + ["Cannot tell"], 1):
                expect(page.get_by_text(f"{number} of 10")).to_be_visible()
                press(page, re.compile(label))
            expect(page.get_by_role("row").last).to_contain_text("100% (66 to 100)")
            files = next(
                each["files"] for each in console.ask("api/examples", model="door") if each["label"] == "shut"
            )
            console.post("label", model="door", labels=dict.fromkeys(files, "closed"))
            assert console.ask("api/check", model="door")["periods"][-1]["accuracy"] == 1

            for seed in range(4):
                console.upload(png(picture("green", seed)), model="door", name="a.png", label="ajar")
            console.teach("door")
            go(page, "Teach")
            press(page, "Try it in the shadow")
            expect(page.get_by_text("Version 2 runs in the shadow")).to_be_visible()

            def shadow():
                return console.ask("api/check", model="door")["shadow"]

            assert wait_for(lambda: shadow()["compared"] and shadow())["waiting"] == 0
            for seed in range(10, 16):
                film(view, picture("green", seed))
                wait_for(lambda seed=seed: shadow()["waiting"] > seed - 10)
            assert console.labels("door")["door"] != "ajar"
            press(page, "Label where they differ")
            for number in range(1, 7):
                expect(page.get_by_text(f"{number} of 6")).to_be_visible()
                press(page, re.compile("ajar"))
            expect(page.get_by_text("That may be luck so far")).to_be_visible()  # they came in one visit
            for hour, path in enumerate([*site.glob("models/door/examples/ajar/*_differs_*")]):
                path.rename(path.with_name(f"20250101T{hour:02}{path.name[11:]}"))
            expect(page.get_by_text("Version 2 is better, by more than luck")).to_be_visible()
            look(page, "shadow")
            press(page, "Use version 2")
            wait_for(lambda: console.labels("door")["door"] == "ajar" and shadow() is None)

            go(page, "Watch")
            expect(page.locator(".view img")).to_be_in_viewport()
            with page.expect_request("**/picture?camera*"):
                page.route("**/picture?camera*", lambda _: None)  # the next picture is slow to come
                page.wait_for_timeout(600)
            film(view, picture("blue", 1))
            wait_for(lambda: console.labels("door")["door"] == "open")
            with page.expect_response("**/api/wrong") as reply:
                press(page, "This is wrong")
            kept = cv2.imread(str(site / "models/door/examples" / reply.value.json()["file"]))
            assert kept.mean((0, 1)).argmax() == 1


def test_a_label_is_changed_back_on_the_same_picture_though_another_has_its_name(site):
    with Console(site) as console, browser(f"{console.url()}#token={console.token}", DESKTOP) as page:
        console.post("models/add", name="door")
        examples = site / "models/door/examples"
        for label, colour in (("open", "red"), ("shut", "blue")):
            for number in range(1, 9):
                write_image(examples / label / f"{number}.png", picture(colour, number))
            write_image(examples / label / "0.png", picture("blue", ord(label[0])))
        before = {path: path.read_bytes() for path in examples.glob("shut/*.png")}
        console.teach("door")
        go(page, "Teach")
        mistake = page.locator("section:has(h2:text('Mistakes')) .tile").first
        expect(mistake).to_contain_text("Labelled open")
        for label, said in (("shut", "Now shut"), ("open", "Labelled open")):
            mistake.click()
            page.get_by_role("dialog").get_by_role("button", name=label).click()
            expect(mistake).to_contain_text(said)
        assert {path: path.read_bytes() for path in examples.glob("shut/*.png")} == before


def test_every_page_works_with_the_keyboard_alone(site, tmp_path):
    view = film(tmp_path / "view.jpg", picture("red", size=(240, 320)))
    (site / "site.toml").write_text("fps = 10\nmoving = true\n")
    with mjpeg_camera(view) as camera, Console(site) as console, browser(console.url(), DESKTOP) as page:

        def type_in(name, text):
            expect(page.get_by_label(name, exact=True).last).to_be_enabled()
            tab_to(page, f"^{name}$", None)
            page.keyboard.type(text)

        def use(name, role="button"):
            expect(page.get_by_role(role, name=re.compile(name)).first).to_be_enabled()
            tab_to(page, name)

        expect(page.get_by_label("Token or password")).to_be_focused()
        page.keyboard.type(f"{console.token}\n")
        type_in("Name", "door")
        type_in("Address or device", f"{camera.url}\n")
        expect(page.locator(".view img")).to_be_visible()
        use("Add a region")
        page.keyboard.press("ArrowRight")
        tab_to(page, "Corner 3", "ArrowDown")
        box = [0.354, 0.35, 0.3, 0.304]
        wait_for(lambda: [each["box"] for each in console.ask("api/site")["cameras"][0]["regions"]] == [box])

        for colour in ("red", "blue"):
            for seed in range(3):
                console.upload(
                    png(picture(colour, seed)),
                    model="door",
                    name="a.png",
                    **({"label": "red"} if colour == "red" else {}),
                )
        use("Next: label", "link")
        expect(page.locator(".grid .tile")).to_have_count(3)
        tab_to(page, "_unlabelled", "Space")
        for key in ("ArrowRight", "Space", "ArrowRight", "Space"):
            page.keyboard.press(key)
        type_in("New class", "blue\n")
        use("Next: teach", "link")
        expect(page.get_by_role("button", name="Teach", exact=True)).to_be_enabled()
        tab_to(page, "^Teach$", None)
        while page.evaluate("document.activeElement.tagName") != "BUTTON":
            tab_to(page, "^Teach$", None)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Use this version")).to_be_visible(timeout=180_000)
        use("Use this version")
        use("Next: watch", "link")
        use("This is wrong")
        expect(page.get_by_role("dialog")).to_be_visible()
        page.keyboard.press("Enter")
        wait_for(lambda: sum(sizes(console, "door").values()) == 7 and None not in sizes(console, "door"))

        use("^Check$", "link")
        use("^Check \\d")
        expect(page.get_by_text("What is this? 1 of")).to_be_visible()
        page.keyboard.press("1")
        wait_for(lambda: console.ask("api/check", model="door")["periods"])
        use("^Alerts$", "link")
        use("Add a rule")
        page.keyboard.type("shut\n")
        wait_for(lambda: console.ask("api/rules")["rules"])
        wait_for(lambda: console.ask("history/cameras")["cameras"])
        use("^History$", "link")
        expect(page.get_by_label("Time", exact=True)).to_be_visible()
        tab_to(page, "^Time$", "End")
        expect(page.get_by_role("status")).to_contain_text(":")
        use("Log out")
        expect(page.get_by_label("Token or password")).to_be_focused()


def test_long_class_names_can_be_read_in_a_report_on_a_phone(own_bundle, photos, tmp_path):
    long = [f"{'the_very_long_name_of_a_class_' * 3}{at}" for at in range(3)]
    edit_manifest(
        own_bundle, lambda manifest: manifest.update(labels=long, class_ids=["green", "red", "blue"])
    )
    evaluate(own_bundle, photos, gear="r16-fp32", report=tmp_path / "report.html")
    with browser((tmp_path / "report.html").as_uri(), PHONE) as page:
        cells = page.locator("h2:text('Commonest confusions') + * td, .matrix td")
        assert cells.count() == 2 * 3 + 9
        for cell in cells.all():
            cell.evaluate("each => scrollTo(0, scrollY + each.getBoundingClientRect().top - 50)")
            expect(cell).to_be_in_viewport(ratio=0.99)
        look(page, "report")
