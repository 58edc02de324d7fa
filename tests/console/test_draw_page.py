"""Draw, in Chromium: it changes only what the user meant, and all of it can be taken back."""

import shutil
from contextlib import contextmanager

import msgspec
import pytest
from helpers import film, picture
from playwright.sync_api import expect
from servers import mjpeg_camera, wait_for
from servers.console import DESKTOP, PHONE, Console, browser, drag, look, press, tap

pytestmark = pytest.mark.slow
on_both = pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])


@pytest.fixture
def opened(bundle, tmp_path):
    """Call it with a screen. The site has one camera, "yard"."""
    shutil.copytree(bundle, (site := tmp_path / "site") / "start.bundle")

    @contextmanager
    def opened(screen):
        view = film(tmp_path / "view.jpg", picture("red", size=(240, 320)))
        with mjpeg_camera(view, "s3cret") as camera, Console(site) as console:
            console.post("cameras/add", name="yard", source=camera.url)
            console.camera = camera
            console.written = lambda: msgspec.toml.decode((site / "site.toml").read_text())
            console.regions = lambda name="yard": console.written()["cameras"][name].get("regions", {})
            with browser(f"{console.url()}#token={console.token}", screen) as page:
                expect(page.locator(".view img")).to_be_visible()
                yield console, page

    return opened


def near(*numbers):
    return pytest.approx(numbers, abs=0.012)


@on_both
def test_bays_side_by_side_delete_and_undo(opened, screen):
    with opened(screen) as (console, page):
        for bay in range(12):
            drag(page, (0.02 + 0.08 * bay - 0.004 * (bay > 0), 0.3), (0.1 + 0.08 * bay, 0.6))
        wait_for(lambda: len(console.regions()) == 12)
        drawn = console.regions()
        assert [*drawn.values()] == [near(0.02 + 0.08 * bay, 0.3, 0.08, 0.3) for bay in range(12)]

        tap(page, 0.06, 0.45)
        tap(page, 0.115, 0.31)  # in the second, under the first one's handle
        expect(page.locator(".box.chosen")).to_have_attribute("title", "region 2")
        press(page, "Delete")
        press(page, "region 5")
        page.get_by_label("Region's name").fill("fifth")
        press(page, "region 7")
        page.keyboard.press("Delete")
        wait_for(
            lambda: (
                console.regions().keys() == drawn.keys() - {"region 2", "region 5", "region 7"} | {"fifth"}
            )
        )
        drag(page, (0.06, 0.45), (0.06, 0.8))
        wait_for(lambda: console.regions()["region 1"][1] > 0.6)
        look(page, "bays")
        for _ in range(4):
            press(page, "Undo")
        wait_for(lambda: console.regions() == drawn)
        page.keyboard.press("Control+z")
        wait_for(lambda: len(console.regions()) == 11)


def test_a_finger_scrolls_past_the_picture(opened):
    with opened(PHONE | {"viewport": {"width": 390, "height": 560}}) as (console, page):
        drag(page, (0.1, 0.1), (0.5, 0.9))
        before = wait_for(console.regions)
        for start, end in (
            ((0.8, 0.9), (0.7, 0.1)),
            ((0.3, 0.7), (0.35, 0.1)),
        ):  # beside the region, and on it
            page.evaluate("scrollTo(0, 0)")
            drag(page, start, end, held_s=0.02)
            wait_for(lambda: page.evaluate("scrollY") > 0)
            page.wait_for_timeout(800)
        assert console.regions() == before
        expect(page.locator(".box")).to_have_count(1)


@on_both
def test_a_row_is_split_into_bays_that_shrink_with_distance(opened, screen):
    with opened(screen) as (console, page):
        drag(page, (0.1, 0.4), (0.9, 0.7))
        press(page, "Split into bays")
        page.get_by_label("How many bays").fill("10")
        drag(page, (0.9, 0.4), (0.9, 0.1))
        drag(page, (0.9, 0.7), (0.9, 0.25))
        look(page, "row")
        press(page, "Make 10 bays")
        wait_for(lambda: len(console.regions()) == 10)
        first, *_, last = console.regions().values()
        assert [first[0], first[1] + first[3], last[0] + last[2], last[1]] == near(0.1, 0.7, 0.9, 0.1)
        assert first[2] > 2 * last[2]
        press(page, "Undo")
        wait_for(lambda: [*console.regions().values()] == [near(0.1, 0.4, 0.8, 0.3)])


def test_a_changed_camera_keeps_its_regions_rules_and_history(opened, bundle, tmp_path):
    with opened(PHONE) as (console, page):
        file = tmp_path / "site/site.toml"
        file.write_text(file.read_text().replace('"start.bundle"', f'"{bundle}"'))
        console.post("regions/put", camera="yard", name="gate", box=[0, 0, 0.5, 0.5])
        console.post("rules/put", name="shut", rule={"camera": "yard", "label": "blue"})

        def events():
            return {each["id"]: each["camera"] for each in console.ask("history") if each["region"] == "gate"}

        wait_for(lambda: (tmp_path / "site/history.sqlite").exists() and console.labels("yard").get("gate"))
        page.wait_for_timeout(1500)
        first = next(iter(wait_for(events)))
        press(page, "Change camera")
        page.get_by_label("Or only a new password").fill("wrong")
        press(page, "Save camera")
        expect(page.get_by_role("alert").last).to_contain_text("password")
        look(page, "change-camera")

        console.camera.kill()
        console.camera._command[-1] = "n@w/one"
        console.camera.start()
        page.get_by_label("Or only a new password").fill("n@w/one")
        page.get_by_label("Name").fill("drive")
        press(page, "Save camera")
        wait_for(lambda: console.labels("drive") == {"gate": "red"})
        assert console.written()["rules"]["shut"]["camera"] == "drive"
        wait_for(lambda: {*events().values()} == {"drive"} and first in events())

        with mjpeg_camera(film(tmp_path / "other.jpg", picture("blue"))) as other:
            press(page, "Change camera")
            page.get_by_label("New address").fill(other.url)
            press(page, "Save camera")
            wait_for(lambda: console.labels("drive") == {"gate": "blue"})

            press(page, "Add a camera")
            page.get_by_label("Name").fill("yard")
            page.get_by_label("Address").fill(other.url)
            assert not page.locator("form").evaluate(
                "form => form.checkValidity()"
            )  # until a model is chosen
            page.get_by_label("Which model").select_option(label="A new model, for another question")
            look(page, "second-camera")
            press(page, "Add camera")
            wait_for(lambda: console.written()["cameras"].get("yard", {}).get("model") == "yard 2")
            assert not console.written()["cameras"]["drive"]["formerly"]


def test_the_printed_link_logs_in_again_after_a_login_has_gone(opened):
    with opened(DESKTOP) as (console, page):
        for leave in (page.context.clear_cookies, lambda: press(page, "Log out")):
            leave()
            expect(page.get_by_label("Token or password")).to_be_visible()
            page.goto(f"{console.url()}#token={console.token}")
            expect(page.get_by_label("Token or password")).to_have_count(0)
            expect(page.locator(".view img")).to_be_visible()
            assert console.token not in page.url


def test_no_other_tab_undoes_a_log_out(opened):
    with opened(DESKTOP) as (console, page):
        other = page.context.new_page()
        other.goto(f"{console.url()}#token={console.token}")
        expect(other.locator(".view img")).to_be_visible()
        press(page, "Log out")
        expect(other.get_by_label("Token or password")).to_be_visible()


def test_undo_forgets_a_camera_that_has_gone(opened):
    with opened(DESKTOP) as (console, page):
        drag(page, (0.2, 0.2), (0.6, 0.6))
        expect(page.get_by_role("button", name="Undo")).to_be_enabled()
        console.post("cameras/remove", name="yard")
        expect(page.get_by_role("heading", name="Add a camera")).to_be_visible()
        console.post("cameras/add", name="yard", source=console.camera.url)
        expect(page.get_by_role("button", name="Undo")).to_be_disabled()
