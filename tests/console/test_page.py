"""Whole journeys in Chromium."""

import re
import shutil
import signal

import cv2
import msgspec
import numpy as np
import pytest
from helpers import film, picture, write_image
from playwright.sync_api import expect
from servers import Service, free_port, mjpeg_camera, wait_for
from servers.console import DESKTOP, PHONE, Console, browser, drag, look, press

from gearshift.export.samples import sample_photos

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])]
HOSTILE = "<img src=x onerror=alert(1)>"
TEACHING_MS = 180_000


def scene(left, seed=0):
    return np.hstack([picture(left, seed, (240, 160)), picture("green", 0, (240, 160))])


def test_from_an_empty_site_to_a_working_sensor(bundle, tmp_path, screen):
    site, view = tmp_path / "site", tmp_path / "view.jpg"
    shutil.copytree(bundle, site / "start.bundle")

    def regions():
        return msgspec.toml.decode((site / "site.toml").read_text())["cameras"]["door"].get("regions", {})

    with (
        mjpeg_camera(film(view, scene("red")), "s3cret") as camera,
        Console(site) as console,
        browser(console.url(), screen) as page,
    ):
        page.get_by_label("Token or password").fill("wrong")
        press(page, "Log in")
        expect(page.get_by_text("That is not the token")).to_be_visible()
        look(page, "login")
        page.get_by_label("Token or password").fill(console.token)
        press(page, "Log in")

        page.get_by_label("Name").fill("door")
        page.get_by_label("Address").fill(f"http://127.0.0.1:{free_port()}/")
        press(page, "Add camera")
        expect(page.get_by_text("refuse")).to_be_visible()
        look(page, "no-camera")
        page.get_by_label("Address").fill(camera.url)
        press(page, "Add camera")
        expect(page.locator(".view img")).to_be_visible()
        assert "s3cret" not in page.content()

        drag(page, (0.6, 0.2), (0.8, 0.6))
        wait_for(lambda: regions().get("region 1") == pytest.approx([0.6, 0.2, 0.2, 0.4], abs=0.01))
        drag(page, (0.7, 0.4), (0.2, 0.3))
        wait_for(lambda: regions()["region 1"] == pytest.approx([0.1, 0.1, 0.2, 0.4], abs=0.01))
        drag(page, (0.3, 0.5), (0.45, 0.9))
        wait_for(lambda: regions()["region 1"] == pytest.approx([0.1, 0.1, 0.35, 0.8], abs=0.01))
        page.get_by_label("Region's name").fill(HOSTILE)
        page.keyboard.press("Enter")
        wait_for(lambda: HOSTILE in regions())
        press(page, "Copy")
        wait_for(lambda: len(regions()) == 2)
        page.get_by_label("Its model").select_option(label="New model…")
        page.get_by_role("dialog").get_by_label("Name").fill("hedge")
        press(page, "Add")
        wait_for(lambda: "hedge" in str(regions()))
        look(page, "draw")
        press(page, "Delete")
        wait_for(lambda: list(console.labels("door")) == [HOSTILE])

        page.get_by_role("link", name="Next: label").click()
        expect(page.get_by_text("No pictures yet")).to_be_visible()
        look(page, "label-empty")
        tiles = page.locator(".grid .tile")
        for colour, label in (("red", "shut"), ("blue", HOSTILE)):
            for seed in range(3):
                film(view, scene(colour, seed))
                page.wait_for_timeout(700)
            press(page, "Get pictures from the camera")
            expect(tiles).to_have_count(3)
            press(page, "All")
            page.get_by_label("New class").fill(label)
            look(page, "label")
            press(page, "Label")
            expect(tiles).to_have_count(0)
        press(page, "Undo")
        expect(tiles).to_have_count(3)
        press(page, "All")
        page.get_by_label("New class").fill("opne")
        page.keyboard.press("Enter")
        press(page, re.compile("^opne 3"))
        press(page, "Rename or merge")
        page.get_by_role("dialog").get_by_label("Name").fill("open")
        press(page, "Rename")
        expect(page.get_by_role("button", name="open 3")).to_be_visible()

        page.get_by_role("link", name="Teach").first.click()
        press(page, "Teach")
        expect(page.get_by_role("progressbar")).to_be_visible()
        look(page, "teaching")
        expect(page.get_by_text("too few to tell").first).to_be_visible(timeout=TEACHING_MS)
        press(page, "Use this version")
        film(view, np.roll(cv2.imread(str(view)), 1, 0))  # or on a slow machine it would count as frozen
        page.get_by_role("link", name="Next: watch").click()
        expect(page.locator(".headline")).to_contain_text(f"{HOSTILE}open")
        expect(page.locator(".events .tag")).to_have_text(["open"])  # none from before it was taught

        film(view, scene("red", 1))
        expect(page.locator(".events .tile").first).to_contain_text("shut")
        expect(page.locator(".events .tag")).to_have_text(["shut", "open"])
        look(page, "watch")
        press(page, "This is wrong")
        expect(page.get_by_text("What is this?")).to_be_visible()
        look(page, "wrong")
        page.get_by_role("dialog").get_by_role("button", name="open").click()
        wait_for(lambda: len(list(site.glob("models/door/examples/open/*"))) == 4)

        page.get_by_role("link", name="Label").click()
        press(page, re.compile("^To label"))
        photos = [
            write_image(tmp_path / f"{c}{s}.png", picture(c, s))
            for c in ("red", "blue")
            for s in range(10, 24)
        ]
        page.locator("input[type=file]").set_input_files(photos)
        expect(tiles.locator(".tag")).to_have_count(28)
        look(page, "guesses")
        press(page, re.compile(r"Accept \d+ guess"))
        expect(page.get_by_role("button", name="Accept")).to_be_hidden()
        page.get_by_role("link", name="Teach").first.click()
        press(page, "Teach")
        expect(page.get_by_role("columnheader")).to_have_text(["Version 2", "Version 1"], timeout=TEACHING_MS)
        expect(page.get_by_text("Labelled open").first).to_be_visible()  # the red one that was called wrong
        look(page, "compared")
        press(page, "Use this version")
        wait_for(lambda: "2.bundle" in (site / "site.toml").read_text())
        press(page, "Version 1")
        press(page, "Use this version")
        wait_for(lambda: "1.bundle" in (site / "site.toml").read_text())
        assert not page.locator("img[src=x]").count()


def test_the_live_view_shows_many_regions_and_no_old_answers(bundle, tmp_path, screen):
    long, config = "the very long name of a camera " * 4 + HOSTILE, tmp_path / "site.toml"
    with (
        mjpeg_camera(film(tmp_path / "wide.jpg", scene("red"))) as wide,
        mjpeg_camera(film(tmp_path / "tall.jpg", picture("blue", size=(1600, 200)))) as tall,
    ):
        bays = "".join(f"regions.bay{n} = {[n % 7 / 7, n // 7 / 4, 0.13, 0.2]}\n" for n in range(28))
        first = f"fps = 5\n[cameras.'{long}']\nsource = '{tall.url}'\n"
        config.write_text(f"{first}[cameras.park]\nsource = '{wide.url}'\n{bays}")
        flags = "--config", config, "--http=0", "--gear=r16-fp32"
        with Service(bundle, *flags) as service, browser(service.url(), screen) as page:
            expect(page.locator(".headline .tag").first).to_be_in_viewport(ratio=1)
            expect(page.locator(".view").first).to_be_visible()
            assert page.locator(".view").first.bounding_box()["height"] < screen["viewport"]["height"]
            expect(page.locator(".camera h2").first).to_have_text(long)
            expect(page.locator(".region")).to_have_count(28)
            expect(page.locator(".region").last).to_have_text("bay27green")
            clipped = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).length"
            assert page.locator("h2, .region").evaluate_all(clipped) == 0
            assert not page.get_by_text("This is wrong").count()
            look(page, "live")
            page.locator(".region").last.scroll_into_view_if_needed()
            look(page, "live-regions")

            service.process.send_signal(signal.SIGSTOP)
            expect(page.get_by_text("is not answering")).to_be_visible()
            expect(page.locator(".status").first).to_be_hidden()
            expect(page.locator(".headline .tag").first).to_be_hidden()
            look(page, "lost")
            service.process.send_signal(signal.SIGCONT)
            config.write_text(first)
            service.process.send_signal(signal.SIGHUP)
            expect(page.locator(".camera")).to_have_count(1)
            expect(page.locator(".events")).not_to_contain_text("park")
            tall.kill()
            expect(page.locator(".camera .trouble")).to_contain_text("Offline")
            expect(page.locator(".headline")).to_be_hidden()
            look(page, "offline")


def test_a_lost_view_is_accepted_on_the_page(bundle, tmp_path, screen):
    yard = cv2.resize(sample_photos()[1], (400, 300))
    with (
        mjpeg_camera(view := film(tmp_path / "view.jpg", yard)) as camera,
        Service(bundle, camera.url, "--region=gate=0,0,100,100", "--fps=10", "--http=0") as service,
        browser(service.url(), screen) as page,
    ):
        wait_for(lambda: service.lines()[12:])
        film(view, np.roll(yard, 40, 1))
        expect(page.get_by_text("It looks moved").first).to_be_visible()
        look(page, "moved")
        press(page, "This view is right")
        expect(page.get_by_role("button", name="This view is right")).to_be_hidden()
        wait_for(lambda: service.get("health")[0] == 200)
