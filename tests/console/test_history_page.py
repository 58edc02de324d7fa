"""The History and Alerts pages, in Chromium."""

import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest
from helpers import archive, film, picture
from playwright.sync_api import expect
from servers import mjpeg_camera, wait_for
from servers.console import DESKTOP, PHONE, Console, Refused, browser, look

from gearshift.runtime import run

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_look_back_and_make_a_rule(bundle, tmp_path, screen):
    site = tmp_path / "site"
    shutil.copytree(bundle, site / "start.bundle")
    day = (datetime.now() - timedelta(2)).replace(hour=6, minute=0, second=0)
    photos = archive(
        tmp_path / "photos", day, (["rg"] * 6 + ["gg"] * 3 + ["bb"] * 3) * 3 + ["."] * 9 + ["gb"] * 9, 15
    )
    with mjpeg_camera(film(tmp_path / "view.jpg", np.hstack([picture("red"), picture("green")]))) as camera:
        (config := site / "site.toml").write_text(
            f"models.bays.bundle = '{bundle}'\n[cameras.yard]\nsource = '{camera.url}'\n"
            f"regions = {{ '{HOSTILE}' = [0, 0, 80, 60], right = [80, 0, 80, 60] }}\n"
        )
        run(
            None,
            photos,
            config=config,
            camera="yard",
            history=str(site / "history.sqlite"),
            jsonl="/dev/null",
        )
        with Console(site) as console, browser(f"{console.url()}#token={console.token}", screen) as page:
            wait_for(lambda: len(console.ask("history", **{"from": "today"})) == 2)
            page.get_by_role("link", name="History").click()
            expect(page.locator(".past .tile")).to_have_count(2)
            page.get_by_label("Day").first.fill(f"{day:%Y-%m-%d}")
            expect(page.locator(".past .tile")).to_have_count(17)
            expect(page.locator(".lanes canvas")).to_have_count(3)
            lane = page.get_by_role("img", name=f"{HOSTILE} over time")
            lane.click(position={"x": lane.bounding_box()["width"] * 6.5 / 24, "y": 5})
            expect(page.get_by_role("status")).to_contain_text(f"{HOSTILE} red")
            look(page, "history")
            page.get_by_role("combobox", name="Label").select_option("red")
            expect(page.locator(".past .tile")).to_have_count(3)
            with page.expect_download() as download:
                page.get_by_role("link", name="Download events").click()
            assert download.value.path().read_text().count(",red,") == 3
            page.get_by_role("button", name="This is wrong").first.click()
            page.get_by_placeholder("Another class").fill("pink")
            page.keyboard.press("Enter")
            [example] = wait_for(lambda: [*site.glob("models/bays/examples/pink/*.jpg")])
            assert "_wrong_" in example.name

            page.get_by_role("link", name="Alerts").click()
            page.get_by_role("button", name="Add a rule").click()
            page.get_by_label("Name").fill("Left red")
            page.get_by_role("combobox", name="Region").select_option(HOSTILE)
            page.get_by_role("combobox", name="Label").select_option("red")
            page.get_by_label("For", exact=True).fill("an age")
            expect(page.get_by_role("status")).to_contain_text("with its unit")
            page.get_by_label("For", exact=True).fill("1h")
            expect(page.get_by_role("status")).to_contain_text("would have fired 3 times")
            look(page, "rule")
            page.get_by_role("button", name="Save rule").click()
            expect(page.get_by_text("Quiet")).to_be_visible()
            page.get_by_role("button", name="Change").click()
            page.get_by_label("For", exact=True).fill("")
            page.get_by_role("button", name="Save rule").click()
            expect(page.get_by_text("Alert now")).to_be_visible()
            page.get_by_role("link", name="Watch").click()
            expect(page.get_by_text(f"Alert: Left red, {HOSTILE}, since")).to_be_visible()
            expect(page.locator(".camera .tally")).to_contain_text("red 1")
            look(page, "alert")

            with pytest.raises(Refused, match=r"First change or remove a rule.*'Left red'"):
                console.post("regions/remove", camera="yard", name=HOSTILE)
            console.post("regions/put", camera="yard", name="left", was=HOSTILE)
            assert console.ask("api/rules")["rules"][0]["rule"]["region"] == "left"
            console.post("rules/remove", name="Left red")
            wait_for(
                lambda: not console.latest()["yard"]["alerts"] and not console.ask("api/site")["problem"]
            )
