"""Rules and their alerts, on recordings and live."""

import base64
import json
import random
import signal
from datetime import datetime

import numpy as np
import pytest
from helpers import archive, film, picture, write_video
from servers import Service, Subscriber, broker, mjpeg_camera, retained, wait_for
from servers.webhook import receiver

from gearshift.runtime import history
from gearshift.service.history.reader import open_history
from gearshift.service.rules.replay import would_fire
from gearshift.service.rules.rule import Choices, RuleSection, rules_of
from gearshift.service.rules.schedule import Schedule

FRIDAY = datetime(2024, 5, 3, 21, 30)
BAYS = "regions = { a = [0, 0, 80, 60], b = [80, 0, 80, 60], c = [160, 0, 80, 60] }\n"


@pytest.fixture
def alerts(bundle, tmp_path, cli):
    """Each as its rule, its region, and the minutes at which it starts and ends."""

    def tried(rules, scenes, *flags, bundle=bundle):
        photos = archive(tmp_path / f"photos{len([*tmp_path.iterdir()])}", FRIDAY, scenes)
        camera = f"[cameras.yard]\nsource = 'rtsp://me:${{UNSET}}@nowhere/'\n{BAYS * (len(scenes[0]) > 1)}"
        (config := tmp_path / "site.toml").write_text(
            f"bundle = '{bundle}'\ngear = 'r16-fp32'\n{camera}{rules}"
        )
        done = cli("run", "--config", config, photos, "--events", "--jsonl", "-", *flags)
        assert done.code == 0, done.err
        lines = [line for line in map(json.loads, done.out.splitlines()) if "rule" in line]
        ends = {line["id"]: line["time"] for line in lines if line["event"] == "end"}
        assert len(lines) == 2 * len(ends)
        return [
            (
                line["rule"],
                line.get("region"),
                *((each - FRIDAY.timestamp()) / 60 for each in (line["time"], ends[line["id"]])),
            )
            for line in lines
            if line["event"] == "start"
        ]

    return tried


def test_a_label_that_lasts_fires_once_and_a_gap_is_no_evidence(alerts):
    rule = "[rules.open]\ncamera = 'yard'\nlabel = 'Red'\nfor = '10 min'\n"
    assert alerts(rule, "rrgrrrrrg") == [("open", None, 25, 40)]
    assert alerts(rule, "grr......rrgggg") == []
    assert alerts(rule, "rrr......rrrgg") == [("open", None, 10, 60)]


def test_hours_and_days_are_local_and_a_night_belongs_to_its_evening(alerts, zone):
    zone("America/New_York")
    rules = "".join(
        f"[rules.{day}]\nlabel = 'red'\nfor = '10m'\nbetween = '22:00-00:30'\ndays = '{days}'\n"
        for day, days in (("fri", "mon-fri"), ("sat", "weekends"))
    )
    assert alerts(rules, "r" * 40) == [("fri", None, 40, 180)]
    assert alerts(rules, "r" * 12 + "." * 30 + "r") == [("fri", None, 40, 180)]


def test_a_label_that_only_lingers_raises_nothing_and_a_still_scene_holds_through_a_gap(alerts):
    rule = "[rules.open]\nlabel = 'red'\nfor = '10m'\n"
    assert alerts(rule, "grrgggg", "--ignore", "green") == []
    assert alerts(rule, "rrrr......rrrrrrrrrr", "--motion") == [("open", None, 10, 95)]


def test_a_camera_that_stays_away(alerts):
    rule = "[rules.away]\noffline = true\nfor = '30m'\n"
    assert alerts(rule, "rrr....rrr........rr") == [("away", None, 75, 90)]
    assert [each[3] for each in alerts(rule.replace("30m", "24.5m"), "rrr....rr")] == [35]


def test_an_unknown_region_is_no_evidence_either_way(alerts, guarded):
    rules = "[rules.open]\nregion = 'a'\nlabel = 'red'\n[rules.full]\nlabel = 'green'\nat_most = 0\n"
    found = alerts(rules, ["rgg", "?r?", "rrr", "?rr", "grr"], bundle=guarded)
    assert found == [("open", "a", 0, 20), ("full", None, 10, 20)]


def plain_alerts(name, region, holds, minutes):
    """From whether it holds in each photo; None where there is none."""
    since = started = last = None
    for at, now in ((5 * at, now) for at, now in enumerate(holds) if now is not None):
        since = None if not now else at if since is None or at - last > 15 else since
        last = at
        if started is None and now and at - since >= minutes:
            started = at
        elif started is not None and not now:
            yield name, region, started, at
            started = None
    if started is not None:
        yield name, region, started, last


def test_alerts_are_a_plain_references_and_the_history_replays_them(alerts, tmp_path):
    draw, scene, scenes = random.Random(0), "rgr", []
    while len(scenes) < 150:
        scene = "".join(draw.choice("rg") if draw.random() < 0.3 else bay for bay in scene)
        scenes += [scene, *"." * draw.choices([0, 1, 6], [20, 1, 1])[0]]
    rules = {"stay": {"lasts": "22m"}, "full": {"at_least": 2, "lasts": "12m"}, "quiet": {"at_most": 0}}
    text = "".join(
        f"[rules.{name}]\nlabel = 'red'\n"
        + "".join(f"{key.replace('lasts', 'for')} = {value!r}\n" for key, value in rule.items())
        for name, rule in rules.items()
    )
    found = alerts(text, scenes, "--moving", "--history", tmp_path / "h.db")

    def holds(condition):
        return [None if each == "." else condition(each) for each in scenes]

    wanted = [*plain_alerts("full", None, holds(lambda each: each.count("r") >= 2), 12)]
    wanted += plain_alerts("quiet", None, holds(lambda each: "r" not in each), 0)
    for at, bay in enumerate("abc"):
        wanted += plain_alerts("stay", bay, holds(lambda each, at=at: each[at] == "r"), 22)
    assert set(found) == set(wanted) and len(wanted) > 20
    assert len([each for each in history(tmp_path / "h.db") if each["rule"]]) == len(wanted)
    with open_history(tmp_path / "h.db") as opened:
        for name, section in rules.items():
            [rule] = rules_of(
                name, RuleSection(label="red", **section), {"yard": Choices(dict.fromkeys("abc", ("red",)))}
            )
            fired = sum(each[0] == name for each in wanted)
            # In the history, a photo stands until the next.
            assert fired <= would_fire(rule, opened, 0, 2e9) <= 1.6 * fired


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("label = 'pink'", "can have the label 'pink'. Choose from red, green, blue"),
        ("label = 'red'\nregion = 'd'", "has no region 'd'"),
        ("label = 'red'\ncamera = 'gate'", "no camera 'gate'"),
        ("label = 'red'\nfor = 10", "with its unit"),
        ("label = 'red'\nfro = '1m'", "Did you mean `for`"),
        ("label = 'red'\nbetween = '22:00'", "two different times"),
        ("label = 'red'\nbetween = '8-11pm'", "two different times"),
        ("label = 'red'\nbetween = '22:00-06:00'\nfor = '10h'", "could never hold"),
        ("label = 'red'\nregions = ['a']", "Did you mean `region`"),
        ("label = 'red'\ndays = 'mon-fry'", "`days` takes"),
        ("label = 'red'\nat_least = 4", "3 regions"),
        ("label = 'red'\nat_least = 2\nat_most = 1", "could never hold"),
        ("offline = true\nlabel = 'red'", "whole camera"),
        ("for = '1m'", "needs a `label`"),
    ],
)
def test_a_mistaken_rule_is_refused_by_name(bundle, tmp_path, cli, rule, message):
    archive(tmp_path / "a", FRIDAY, ["rrr"])
    (tmp_path / "site.toml").write_text(
        f"bundle = '{bundle}'\n[cameras.yard]\nsource = 'a'\n{BAYS}[rules.mine]\n{rule}"
    )
    done = cli("run", "--config", tmp_path / "site.toml")
    assert done.code == 1 and "mine" in done.err and message in done.err


def test_hours_and_days_as_people_type_them():
    for between, days in (
        ("22:00 \u2013 6:00", "Mon - Fri"),
        ("10pm to 6 AM", ["monday", "tue-thurs", "Fri"]),
        ("22.00-06.00", "weekdays"),
    ):
        assert Schedule.parse(between, days) == Schedule(1320, 360, frozenset(range(5)))
    assert Schedule.parse("0:00-24:00", "sat-mon") == Schedule(days=frozenset({5, 6, 0}))


def test_a_video_tries_a_rule_out_in_words(bundle, tmp_path, cli):
    video = write_video(tmp_path / "a.avi", [picture("red")] * 30 + [picture("blue")] * 10, fps=10)
    (tmp_path / "r.toml").write_text("[rules.open]\ncamera = 'drive'\nlabel = 'red'\nfor = '2s'")
    done = cli("run", bundle, video, "--config", tmp_path / "r.toml", "--start", "2024-05-01 08:00")
    assert "drive #25  2024-05-01 08:00:02 alert open started" in done.out and done.out.count("alert") == 2


def test_an_alert_reaches_every_sink_once_through_a_reload_a_kill_and_an_outage(bundle, tmp_path):
    view = film(tmp_path / "view.jpg", np.hstack([picture("red"), picture("blue"), picture("blue")]))
    with (
        mjpeg_camera(view) as camera,
        broker(tmp_path) as mosquitto,
        receiver() as (port, posted),
        Subscriber(mosquitto.port) as heard,
    ):
        (config := tmp_path / "site.toml").write_text(
            f"bundle = '{bundle}'\ngear = 'r16-fp32'\nevents = true\nhttp = 0\ndebounce = 0.1\n"
            "history = 'h.db'\n"
            f"snapshots = 'shots'\nwebhook = 'http://127.0.0.1:{port}/'\n"
            f"mqtt = 'mqtt://127.0.0.1:{mosquitto.port}/t'\n"
            f"[cameras.yard]\nsource = '{camera.url}'\n{BAYS}"
            "[rules.away]\noffline = true\nfor = '1h'\n[rules.open]\nlabel = 'red'\nfor = '0.3s'\n"
        )

        def told():
            return [(body["event"], body["rule"]) for _, _, body in posted if "rule" in body]

        def is_on(rule):
            return json.loads([*heard.on(f"t/yard/rules/{rule}/alert"), "{}"][-2:][0]).get("on")

        with Service("--config", config) as service:
            wait_for(lambda: told() and is_on("open") and [*tmp_path.glob("shots/_alerts/*.jpg")])
            [start] = [body for _, _, body in posted if "rule" in body]
            assert start["region"] == "a" and base64.b64decode(start["picture"])[:2] == b"\xff\xd8"
            latest = service.latest()["yard"]
            assert (
                latest["counts"] == {"red": 1, "green": 0, "blue": 2}
                and latest["alerts"][0]["id"] == start["id"]
            )
            metrics = service.get("metrics")[1].decode()
            assert 'label_count{camera="yard",label="blue"} 2' in metrics
            assert 'active_alerts{camera="yard",rule="open"} 1' in metrics
            assert any(
                '"name":"open"' in each
                for topic, each in retained(mosquitto.port).items()
                if "binary_sensor" in topic
            )
            config.write_text(config.read_text().replace("0.3s", "0.2s"))
            service.process.send_signal(signal.SIGHUP)
            wait_for(lambda: "Reloaded" in service.log() and history(tmp_path / "h.db", rule="open"))
        with Service("--config", config) as service:
            wait_for(lambda: len(history(tmp_path / "h.db", label="blue")) == 4)
            wait_for(lambda: history(tmp_path / "h.db", label="blue")[-1]["duration_s"] > 0.6)
            config.write_text(config.read_text().replace("1h", "0.5s"))
            service.process.send_signal(signal.SIGHUP)
            wait_for(lambda: "Reloaded" in service.log())
            camera.kill()
            wait_for(lambda: is_on("away"))
            assert is_on("open") and told()[0] == ("start", "open")
            film(view, np.hstack([picture("blue")] * 3))
            camera.start()
            wait_for(lambda: len(told()) == 4 and is_on("open") is False)
            assert service.stop() == 0
    assert told() == [("start", "open"), ("start", "away"), ("end", "away"), ("end", "open")]
    [kept] = history(tmp_path / "h.db", rule="open")
    assert (
        kept["id"] == start["id"] and kept["start"] == pytest.approx(start["time"], abs=0.003) and kept["end"]
    )


def test_a_reload_that_moves_a_region_keeps_an_alert_and_one_that_changes_its_label_ends_it(bundle, tmp_path):
    view = film(tmp_path / "view.jpg", np.hstack([picture("red"), picture("blue"), picture("blue")]))
    with mjpeg_camera(view) as camera:
        (config := tmp_path / "site.toml").write_text(
            f"bundle = '{bundle}'\nevents = true\ndebounce = 0.1\n"
            f"[cameras.yard]\nsource = '{camera.url}'\n{BAYS}"
            "[rules.none]\nlabel = \"red\"\nat_most = 0\n[rules.some]\nlabel = 'red'\nat_least = 1\n"
        )
        with Service("--config", config) as service:

            def told():
                return [
                    (each["event"], each["rule"], each["label"]) for each in service.lines() if "rule" in each
                ]

            def change(old, new):
                config.write_text(config.read_text().replace(old, new))
                service.process.send_signal(signal.SIGHUP)

            wait_for(told)
            change("[0, 0, 80, 60]", "[0, 0, 79, 60]")
            wait_for(lambda: [each["event"] for each in service.lines() if each.get("region") == "a"][2:])
            change("'red'", "'blue'")
            wait_for(lambda: told()[2:])
            assert service.stop() == 0
            assert told() == [("start", "some", "red"), ("end", "some", "red"), ("start", "some", "blue")]
