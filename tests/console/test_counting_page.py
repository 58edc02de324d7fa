"""Lines, zones and tracks in the console, in Chromium."""

import shutil

import msgspec
import pytest
from helpers import film
from playwright.sync_api import expect
from servers import mjpeg_camera, wait_for
from servers.console import DESKTOP, PHONE, Console, Refused, browser, drag, look
from squares import scene

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_draw_a_line_and_a_zone_and_watch_them_count(bundle, detector, tmp_path, screen):
    site, view = tmp_path / "site", tmp_path / "view.jpg"
    shutil.copytree(bundle, site / "start.bundle")
    shutil.copytree(detector, site / "squares.bundle")

    def written(key):
        return msgspec.toml.decode((site / "site.toml").read_text())["cameras"]["shop"].get(key, {})

    def pass_by(colour, places):
        for x in places:
            film(view, scene((colour, x, 120)))
            wait_for(
                lambda x=x: any(
                    abs(each["box"][0] + 24 - x) < 3 for each in console.latest()["shop"]["results"]
                )
            )

    with mjpeg_camera(film(view, scene())) as camera, Console(site) as console:
        console.post("cameras/add", name="shop", source=camera.url)
        with browser(f"{console.url()}#token={console.token}", screen) as page:
            page.get_by_role("link", name="Draw").click()
            page.get_by_role("combobox", name="Watch").select_option("Objects, by squares.bundle")
            expect(page.get_by_role("button", name="Draw a line")).to_be_visible()
            drag(page, (0.4, 0.1), (0.4, 0.9))
            wait_for(lambda: written("lines").get("line 1") == pytest.approx([0.4, 0.1, 0.4, 0.9], abs=0.01))
            page.get_by_role("button", name="Turn the arrow").click()
            wait_for(lambda: written("lines")["line 1"][1] > 0.8)
            page.get_by_label("Name of the line").fill(HOSTILE)
            page.keyboard.press("Enter")
            wait_for(lambda: HOSTILE in written("lines"))

            page.get_by_role("button", name="Draw a zone").click()
            drag(page, (0.6, 0.2), (0.95, 0.8))
            wait_for(lambda: len(written("zones").get("zone 1", ())) == 8)
            drag(page, (0.775, 0.8), (0.775, 0.95))
            wait_for(lambda: written("zones")["zone 1"][6:8] == pytest.approx([0.775, 0.95], abs=0.01))
            look(page, "shapes")

            page.get_by_role("link", name="Alerts").click()
            page.get_by_role("button", name="Add a rule").click()
            page.get_by_label("Name").fill("lingers")
            page.get_by_role("combobox", name="Where").select_option("In zone 1")
            page.get_by_label("For", exact=True).fill("1s")
            look(page, "zone-rule")
            page.get_by_role("button", name="Save rule").click()
            expect(
                page.get_by_text("shop: red in zone 1, for 1s").or_(
                    page.get_by_text("shop: blue in zone 1, for 1s")
                )
            ).to_be_visible()
            with pytest.raises(Refused, match="First change or remove a rule"):
                console.post("shapes/remove", camera="shop", kind="zone", name="zone 1")

            page.get_by_role("link", name="Watch", exact=False).first.click()
            expect(page.locator(".total")).to_have_count(2)
            pass_by("blue", range(60, 261, 20))
            expect(page.locator(".total").first).to_have_text(f"{HOSTILE}1 in0 outtoday")
            expect(page.locator(".total").last).to_have_text("zone 11 now1 today")
            expect(page.get_by_role("alert").first).to_contain_text("lingers, zone 1")
            look(page, "tracks")
            page.locator(".tracks .box").click()
            page.get_by_placeholder("Another class").fill("guest")
            page.keyboard.press("Enter")
            wait_for(lambda: [*site.glob("models/shop/examples/guest/*.jpg")])

            page.get_by_role("link", name="History").click()
            expect(page.locator(".total")).to_have_text([f"{HOSTILE} in1", f"{HOSTILE} out0", "zone 11"])
            look(page, "counts")


@pytest.mark.slow
def test_teach_a_model_on_tracks(bundle, detector, tmp_path):
    site, view = tmp_path / "site", tmp_path / "view.jpg"
    shutil.copytree(bundle, site / "start.bundle")
    shutil.copytree(detector, site / "squares.bundle")

    def show(colour, x):
        film(view, scene((colour, x, 120)))
        return wait_for(
            lambda: [
                each
                for each in console.latest().get("shop", {}).get("results", ())
                if "box" in each and abs(each["box"][0] + 24 - x) < 3
            ]
        )[0]

    with mjpeg_camera(film(view, scene())) as camera, Console(site) as console:
        console.post("cameras/add", name="shop", source=camera.url)
        console.post("cameras/detect", name="shop", detect="squares.bundle")
        for colour, label, places in (("red", "staff", (50, 60, 70)), ("blue", "guest", (250, 260, 270))):
            for x in places:
                file = console.post("wrong", camera="shop", track=show(colour, x)["track"])["file"]
                console.post("label", model="shop", labels={file: label})
        console.teach("shop")
        console.post("use", model="shop", version=1)
        wait_for(lambda: show("blue", 250).get("object"))
        assert (show("blue", 260)["label"], show("red", 60)["label"]) == ("guest", "staff")
