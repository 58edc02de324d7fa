"""One verdict for each part: on a belt, at a station, and on a trigger; and where verdicts go."""

import json
import shutil
import time

import cv2
import numpy as np
import pytest
from helpers import film, png, write_image, write_video
from keys import FPS, belt_of, key, table, write_keys
from playwright.sync_api import expect
from servers import HomeAssistant, Service, Subscriber, broker, free_port, mjpeg_camera, wait_for
from servers.console import PHONE, Console, browser, look
from servers.plc import Plc

from gearshift.devices.sources.files import read_video
from gearshift.runtime import GearshiftError, history, run
from gearshift.runtime.inference.inspector_chain import InspectorChain

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("inspector")]

FAULTS = [False, True, False, False, True, True, True, False]
LABELS = ["anomaly" if is_faulty else "good" for is_faulty in FAULTS]
REJECT, HEARTBEAT, PASS = range(3)
GOOD, FAULTY = key(200)[0], key(201, is_faulty=True)[0]


@pytest.fixture
def events(inspector, tmp_path):
    def of(source, **options):
        run(inspector, source, events=True, jsonl=str(tmp_path / "events.jsonl"), **options)
        return [*map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines())]

    return of


def labels(events):
    assert {each["event"] for each in events} == {"verdict"}
    return [each["label"] for each in events]


def test_a_belt_gives_verdicts_a_yield_an_alert_heat_maps_and_pulses(events, tmp_path):
    video = belt_of(tmp_path / "belt.avi", FAULTS)
    (config := tmp_path / "site.toml").write_text(
        '[rules.streak]\nlabel = "anomaly"\nat_least = 3\nwithin = "2s"'
    )
    outputs = {"history": str(tmp_path / "h.db"), "snapshots": str(tmp_path / "seen")}
    with Plc() as plc:
        found = events(
            video, detect="motion", config=config, modbus=f"{plc.url}/1?coil=8", realtime=True, **outputs
        )
    verdicts = [each for each in found if "rule" not in each]
    assert labels(verdicts) == LABELS and len({each["track"] for each in verdicts}) == 8
    assert [each["count"] for each in found if "rule" in each and each["event"] == "start"] == [3]
    assert plc.pulses(8 + REJECT, 8 + PASS) == [8 + (REJECT if each else PASS) for each in FAULTS]
    assert len(plc.pulses(8 + HEARTBEAT)) > 3 and not any(plc.coils.values())

    totals = {
        each["label"]: (each["count"], each.get("share")) for each in history(tmp_path / "h.db", by="day")
    }
    assert totals["good"] == totals["anomaly"] == (4, 0.5)
    assert all(each["spot"] for each in history(tmp_path / "h.db") if not each["rule"])
    plain, heated = (sorted((tmp_path / "seen" / name).iterdir()) for name in ("anomaly", "_heat_maps"))
    assert len(plain) == len(heated) == 4
    assert cv2.absdiff(cv2.imread(str(plain[0])), cv2.imread(str(heated[0]))).max() > 60


def test_a_yield_is_rounded_only_where_it_is_shown(events, tmp_path):
    events(belt_of(tmp_path / "belt.avi", FAULTS[:3]), detect="motion", history=str(tmp_path / "h.db"))
    shares = {each["label"]: each.get("share") for each in history(tmp_path / "h.db", by="day")}
    assert (shares["good"], shares["anomaly"]) == (2 / 3, 1 / 3)


@pytest.mark.parametrize("someone_walks_by", [False, True])
def test_a_belt_that_stops_for_a_while_still_gives_each_part_one_verdict(events, tmp_path, someone_walks_by):
    frames = [each.picture for each in read_video(belt_of(tmp_path / "a.avi", FAULTS[:5]), "")]
    pause = [frames[25].copy() for _ in range(25 * FPS)]
    for at, frame in enumerate(pause if someone_walks_by else ()):
        frame[:8, 440 + at % 2 * 16 :][:, :16] = 0
    video = write_video(tmp_path / "b.avi", frames[:25] + pause + frames[25:], FPS)
    assert labels(events(video, detect="motion")) == LABELS[:5]


def test_frames_that_come_during_a_slow_verdict_hide_no_part(events, tmp_path, monkeypatch):
    judge = InspectorChain.judge
    monkeypatch.setattr(InspectorChain, "judge", lambda *given: time.sleep(0.5) or judge(*given))
    assert labels(events(belt_of(tmp_path / "a.avi", FAULTS), detect="motion", realtime=True)) == LABELS


def test_a_part_that_is_late_or_never_whole_does_not_pass(events, tmp_path):
    video = belt_of(tmp_path / "belt.avi", [False, True])
    assert labels(events(video, detect="motion", deadline_ms=0.001)) == ["unjudged", "anomaly"]
    strip = np.hstack([table(480), key(1, angle=0)[0], table(560)])[80:]
    cut_off = write_video(tmp_path / "edge.avi", [strip[:, at : at + 480] for at in range(720, 0, -16)], FPS)
    assert labels(events(cut_off, detect="motion")) == ["unjudged"]


def test_a_region_that_fills_and_empties_gets_a_verdict_for_each_part(cli, inspector, events, tmp_path):
    parts = [key(200 + at, is_faulty)[0] for at, is_faulty in enumerate(FAULTS[:3])]
    views = [view for part in parts for view in [table()] * 10 + [part] * 30]
    video = write_video(tmp_path / "a.avi", [np.hstack([table(), view]) for view in views], FPS)
    found = events(video, regions={"left": (0, 0, 160, 160), "right": (160, 0, 160, 160)})
    assert labels(found) == LABELS[:3] and {each["region"] for each in found} == {"right"}
    assert found[1]["spot"][0] > 160
    assert len(events(video, regions={"right": (160, 0, 160, 160)}, judge="frames")) == len(views)
    assert "2 good, 1 anomaly" in cli("run", inspector, video, "--region=a=160,0,160,160").out


def test_each_photo_is_a_part_with_a_pulse_of_its_own(events, tmp_path):
    write_keys(tmp_path / "photos", range(2), is_faulty=True)
    with Plc() as plc:
        assert (
            labels(events(tmp_path / "photos", regions={"a": (0, 0, 1, 1)}, modbus=plc.url))
            == ["anomaly"] * 2
        )
    first, second = (moment for coil, moment in plc.rises if coil == REJECT)
    assert second - first >= 0.1  # neither pulse is cut short


def test_a_trigger_gets_its_verdict_back_and_a_lost_camera_stops_the_heartbeat(inspector, tmp_path):
    view = film(tmp_path / "view.jpg", GOOD)
    with broker(tmp_path) as mosquitto, mjpeg_camera(view) as camera, Plc() as plc:
        outputs = "--mqtt", f"mqtt://127.0.0.1:{mosquitto.port}/t", "--modbus", plc.url, "--http", 0
        with (
            Subscriber(mosquitto.port) as heard,
            HomeAssistant(tmp_path, mosquitto.port) as home,
            Service(
                inspector, camera.url, "--camera=line", "--judge=triggers", "--events", *outputs
            ) as service,
        ):

            def trigger(query):
                status, body = service.get(f"trigger?{query}", b"")
                return json.loads(body)["label"] if status == 200 else status

            wait_for(lambda: service.latest().get("line", {}).get("status") == "online" and heard.messages)
            assert trigger("id=A1") == "good" and trigger("camera=other") == 400
            film(view, FAULTY)
            time.sleep(0.5)
            heard.publish("t/line/trigger", "B2")
            verdicts = wait_for(lambda: [json.loads(e) for e in heard.on("t/line/verdict") if "B2" in e])
            assert [(each["trigger"], each["label"]) for each in verdicts] == [("B2", "anomaly")]
            wait_for(
                lambda: {"1"} == {home.states().get(f"line {label} today") for label in ("good", "anomaly")}
            )
            assert not home.ask()["complaints"] and plc.pulses(HEARTBEAT)
            assert b'verdicts_total{camera="line",label="good"} 1' in service.get("metrics")[1]

            camera.kill()
            time.sleep(0.3)
            assert trigger("id=C3") == "unjudged"
            wait_for(lambda: service.latest()["line"]["status"] == "offline")
            time.sleep(0.6)
            beats = plc.pulses(HEARTBEAT)
            time.sleep(1.5)
            assert plc.pulses(HEARTBEAT) == beats and plc.pulses(REJECT, PASS) == [PASS, REJECT, REJECT]
            assert [each["trigger"] for each in service.lines()] == ["A1", "B2", "C3"]


def test_mistakes_are_named(bundle, events, tmp_path):
    photo = write_image(tmp_path / "a.png", GOOD)
    for options, words in (
        ({"modbus": f"127.0.0.1:{free_port()}"}, "did not reach modbus: it does not answer"),
        ({"modbus": "http://127.0.0.1"}, "--modbus is HOST"),
        ({"judge": "all"}, "--judge takes"),
        ({"ignore": ["anomaly"]}, "every part gets its verdict"),
        ({"detect": "motion", "lines": {"a": (0, 0, 1, 1)}}, "Drop --line"),
    ):
        with pytest.raises(GearshiftError, match=words):
            events(photo, **options)
    with pytest.raises(GearshiftError, match="no camera has one"):
        run(bundle, photo, modbus="127.0.0.1")


def test_the_console_teaches_an_inspector_and_takes_a_false_alarm_in_one_tap(patch_starter, tmp_path):
    site, view = tmp_path / "site", film(tmp_path / "view.jpg", table())
    shutil.copytree(patch_starter, site / "start.bundle")
    with mjpeg_camera(view) as camera, Console(site) as console:
        console.post("cameras/add", name="line", source=camera.url)
        for seed in range(23):
            data = png(key(seed, seed >= 20)[0])
            console.upload(data, model="line", label="good" if seed < 20 else "anomaly")
        with browser(f"{console.url()}#token={console.token}", PHONE) as page:
            page.get_by_role("link", name="Teach").click()
            page.get_by_role("button", name="Teach", exact=True).click()
            expect(page.locator(".dot.sound")).to_have_count(20, timeout=120_000)
            line = page.locator(".threshold").bounding_box()["x"]
            assert [dot.bounding_box()["x"] > line for dot in page.locator(".dot.faulty").all()] == [True] * 3
            look(page, "inspector")
            page.get_by_role("button", name="Use this version").click()
            wait_for(lambda: console.latest()["line"]["verdicts"])

            page.get_by_role("link", name="Watch", exact=False).first.click()
            film(view, FAULTY)
            expect(page.get_by_text("Parts today: 0% passed")).to_be_visible()
            [event] = (each for each in console.ask("recent")["events"] if each["spot"])
            clean, heated = (
                console.send(f"picture?event={event['id']}{more}").read() for more in ("", "&heat=1")
            )
            assert clean != heated
            look(page, "verdicts")
            page.get_by_role("button", name="It is good").click()
            expect(page.get_by_text("Added.")).to_be_visible()
        assert console.teach("line")["report"]["examples"] == {"good": 21, "anomaly": 3}
