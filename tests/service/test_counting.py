"""Lines and zones: their events, and all that follows from them."""

import json
import signal
import time
from collections import Counter

import av
import cv2
import msgspec
import numpy as np
import pytest
import tomlkit
from helpers import film, write_image
from servers import HomeAssistant, Service, broker, mjpeg_camera, retained, wait_for
from squares import FPS, film_of, scene, walk

from gearshift.calibration import evaluate
from gearshift.devices.shapes import Shapes
from gearshift.runtime import GearshiftError, history, run
from gearshift.service.history.reader import open_history
from gearshift.service.rules.replay import would_fire
from gearshift.service.rules.rule import Choices, RuleSection, rules_of
from gearshift.teaching import collect

DOOR = {"door": (0, 0.55, 0.5, 0.55)}  # at y = 132, across the left half
RIGHT = {"right": (160, 0, 320, 0, 320, 240, 160, 240)}
DOWN = walk("red", (80, 60), (80, 220), seconds=2)


@pytest.fixture
def events(detector, tmp_path):
    def of(*walks, model=detector, rules="", **options):
        (config := tmp_path / "site.toml").write_text(rules)
        (file := tmp_path / "events.jsonl").unlink(missing_ok=True)
        video = film_of(tmp_path / "2025-03-12_08-30-00.avi", *walks)
        run(model, video, config=config, events=True, jsonl=str(file), **options)
        return [json.loads(line) for line in file.read_text().splitlines()]

    return of


def crossings(events):
    return [(each["line"], each["direction"], each["label"]) for each in events if each["event"] == "cross"]


def starts(events, key):
    return [
        each
        for each in events
        if each["event"] == "start" and key in each and (key == "rule" or "rule" not in each)
    ]


@pytest.mark.parametrize(
    ("points", "directions"),
    [
        ([(80, 60), (80, 220)], ["in"]),
        ([(80, 220), (80, 60)], ["out"]),
        ([(80, 60), (80, 220), (80, 60)], ["in", "out"]),
        ([(240, 60), (240, 220)], []),
        ([(80, 70), (240, 70), (240, 200), (80, 200)], []),
        ([(80, 60), *[(80, 129), (82, 135)] * 3, (80, 220)], ["in"]),
        ([(80, 60), *[(80, 129), (82, 135)] * 3, (80, 60)], []),
    ],
    ids=["down", "up", "and back", "beside it", "around it", "stands on it", "stands on it and goes back"],
)
def test_crossings(events, points, directions):
    found = events(walk("red", *points, seconds=1.5), lines=DOOR)
    assert crossings(found) == [("door", each, "red") for each in directions]
    assert {each["track"] for each in found} == {1}


def test_a_crossing_before_its_track_is_confirmed_counts(events):
    assert crossings(events([None, *walk("red", (80, 122), (80, 222))], lines=DOOR)) == [
        ("door", "in", "red")
    ]


def test_a_line_at_the_frames_edge_is_crossed(events):
    assert len(crossings(events(walk("red", (80, 140), (80, 241)), lines={"edge": (0, 237, 320, 237)}))) == 1


def test_labels_follow_the_classifier_and_what_is_ignored_is_not_counted(events, bundle, detector):
    walks = DOWN, walk("blue", (140, 220), (140, 60), seconds=2)
    found = events(*walks, model=bundle, detect=str(detector), gear="r16-fp32", lines=DOOR, ignore=["blue"])
    [crossing] = (each for each in found if each["event"] == "cross")
    assert (crossing["label"], crossing["object"], crossing["model"]) == ("red", "red", "colours")


def test_a_stay_starts_and_ends_once_and_a_rule_times_it(events):
    lingers = walk(
        "red", (60, 80), (240, 80), (240, 80), (158, 80), (163, 80), (157, 80), (60, 80), seconds=1.5
    )
    passes = walk("blue", (60, 200), (240, 200), (60, 200), seconds=1.5)
    found = events(lingers, passes, zones=RIGHT, rules="[rules.lingers]\nzone = 'right'\nfor = '3s'")
    stays = {
        each["label"]: each
        for each in found
        if each["event"] == "end" and "zone" in each and "rule" not in each
    }
    assert sorted(each["id"] for each in starts(found, "zone")) == sorted(
        each["id"] for each in stays.values()
    )
    assert stays["blue"]["duration_s"] == pytest.approx(1.4, abs=0.2)
    assert stays["red"]["duration_s"] == pytest.approx(6.7, abs=0.3)
    [alert] = starts(found, "rule")
    assert (alert["zone"], alert["label"], alert["track"]) == ("right", "red", stays["red"]["track"])


def test_rules_count_who_is_inside_and_who_has_crossed_and_the_history_agrees(events, tmp_path):
    rules = {
        "two": RuleSection(zone="right", at_least=2),
        "three": RuleSection(zone="right", at_least=3),
        "leaves": RuleSection(line="gate", direction="in"),
        "rush": RuleSection(line="gate", at_least=2, within="3s"),
        "jam": RuleSection(line="gate", at_least=2, within="0.5s"),
        "blue": RuleSection(line="gate", label="blue", direction="out"),
    }
    gate = {"gate": (120, 0, 120, 240)}  # `in` is to the left
    walks = (
        walk("red", (40, 80), (240, 80), (240, 80), (240, 80), seconds=2),
        [None] * 10 + walk("blue", (40, 200), (240, 200), (240, 200), seconds=2),
    )
    file = tmp_path / "h.sqlite"
    for _ in range(2):
        found = events(
            *walks,
            zones=RIGHT,
            lines=gate,
            rules=tomlkit.dumps({"rules": msgspec.to_builtins(rules)}),
            history=str(file),
            camera="shop",
        )
    fired = Counter(each["rule"] for each in starts(found, "rule"))
    assert fired == {"two": 1, "rush": 1, "blue": 1}

    totals = [row for row in history(file, by="day") if row["label"]]
    assert {
        (row.get("line") or row.get("zone"), row.get("direction"), row["label"], row["count"])
        for row in totals
    } == {
        (part, direction, label, 1)
        for part, direction in ((None, None), ("gate", "out"), ("right", None))
        for label in ("red", "blue")
    }
    [crossing] = (each for each in history(file, region="gate", label="red") if not each["rule"])
    assert (crossing["line"], crossing["direction"], crossing["track"], crossing["duration_s"]) == (
        "gate",
        "out",
        1,
        0,
    )
    choices = {"shop": Choices({None: ["red", "blue"]}, Shapes.of(gate, RIGHT))}
    with open_history(file) as opened:
        assert opened.picture(crossing["id"])
        replayed = {
            name: would_fire(*rules_of(name, rule, choices), opened, 0, time.time())
            for name, rule in rules.items()
        }
    assert +Counter(replayed) == fired


@pytest.mark.parametrize("budget", ["--fps=50", "--deadline-ms=0.001"])
def test_live_motion_needs_no_model_under_a_budget(cli, tmp_path, budget):
    video = film_of(tmp_path / "a.avi", [None, *DOWN[:8]])
    assert cli("run", video, "--detect=motion", "--realtime", budget).code == 0


def test_a_run_ends_with_its_totals_and_a_video_for_browsers(cli, tmp_path):
    video = film_of(tmp_path / "a.avi", [None, *DOWN])
    flags = "--detect", "motion", "--line", "my door=0,132,160,132", "--zone", "low=0,.7,1,.7,1,1,0,1"
    done = cli("run", video, *flags, "--annotate", out := tmp_path / "seen.mp4")
    assert done.out.splitlines()[-2] == "  my door: 1 in, 0 out" and "low: 1 stay, of 0." in done.out
    with av.open(str(out)) as written:
        codec = written.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        frames = [
            (frame.time, frame.to_ndarray(format="bgr24").astype(int)) for frame in written.decode(video=0)
        ]
    np.testing.assert_allclose([at for at, _ in frames], np.arange(len(DOWN) + 1) / FPS, atol=1e-3)
    assert out.read_bytes().index(b"moov") < out.read_bytes().index(b"mdat")
    drawn = np.abs(frames[-1][1] - scene(DOWN[-1])).max(2) > 40
    assert drawn[132, 5:60].all() and drawn[180:215, 54:58].any(1).all() and not drawn[60:120, 200:].any()

    as_json = cli("run", video, *flags, "--jsonl", "-", "--annotate", out)
    assert "my door: 1 in" in as_json.err and all(map(json.loads, as_json.out.splitlines()))
    theirs = video.rename(tmp_path / "theirs.mp4")
    before = theirs.read_bytes()
    assert "left alone" in cli("run", out, *flags, "--annotate", theirs).err and theirs.read_bytes() == before
    assert "is a source" in cli("run", out, *flags, "--annotate", out).err


def test_each_photos_objects_are_counted_in_zones(cli, detector, tmp_path):
    for name in "ab":
        write_image(
            tmp_path / f"photos/{name}.png", scene(("red", 240, 80), ("blue", 240, 200), ("red", 60, 80))
        )
    assert (
        "right: 4 stays" in cli("run", detector, tmp_path / "photos", "--zone", "right=.5,0,1,0,1,1,.5,1").out
    )
    assert "need a video" in cli("run", detector, tmp_path / "photos", "--line", "a=0,.5,1,.5").err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lines": {"a": (0, 0, 1)}}, "X1,Y1,X2,Y2"),
        ({"lines": {"a": (9, 9, 9, 9)}}, "no length"),
        ({"lines": {"a": (0.5, 0, 0.5, 240)}}, "mixes pixels and fractions"),
        ({"lines": {"a": (0, 500, 320, 500)}}, "reaches outside .* 320x240"),
        ({"lines": {"a": (0, float("nan"), 1, 1)}}, "X1,Y1,X2,Y2"),
        ({"zones": {"a": (0, 0, 50, 50)}}, "3 to 64 corners"),
        ({"zones": {"a": (0, 0, 5, 5, 9, 9)}}, "no area"),
        ({"zones": RIGHT, "lines": {"right": (0, 0, 1, 1)}}, "both called"),
        ({"rules": "[rules.a]\nzone = 'left'", "zones": RIGHT}, "no zone 'left'. Choose from right"),
        ({"rules": "[rules.a]\nline = 'door'\nfor = '5s'", "lines": DOOR}, "Crossings take no time"),
        ({"rules": "[rules.a]\nlabel = 'red'\ndirection = 'in'"}, "goes with a `line`"),
        ({"rules": "[rules.a]\nlabel = 'blue'", "detect_labels": "red"}, "label 'blue'"),
    ],
)
def test_a_mistake_is_named(events, options, words):
    with pytest.raises(GearshiftError, match=words):
        events(DOWN[:2], **options)


def test_lines_need_something_to_count(events, bundle):
    with pytest.raises(GearshiftError, match="Add --detect"):
        events(DOWN[:2], model=bundle, lines=DOOR)


def test_eval_scores_tracks_and_counts(cli, detector, tmp_path):
    video = film_of(tmp_path / "a.avi", DOWN)
    (truth := tmp_path / "truth.csv").write_text(
        "frame,track,x,y,w,h\n"
        + "".join(f"{at},{1 + (at > 13)},{x - 24},{y - 48},48,48\n" for at, (_, x, y) in enumerate(DOWN))
    )
    [gear] = evaluate(detector, video, truth=truth, lines=DOOR)["gears"]
    assert (gear["idf1"], gear["crossings"], gear["crossing_error"]) == (
        pytest.approx(14 / 21, abs=1e-4),
        1,
        0,
    )
    truth.write_text("Line;In;Out\r\ndoor;3;1\r\n")
    done = cli(
        "eval", detector, video, "--truth", truth, "--line", "door=0,132,160,132", "--min-accuracy", 0.5
    )
    assert done.code and "scores 25.0%" in done.err and "count error" in done.out
    assert "must be named by a --line" in cli("eval", detector, video, "--truth", truth).err


def test_collect_picks_the_crops_of_tracks(bundle, detector, tmp_path):
    video = film_of(tmp_path / "a.avi", DOWN, walk("blue", (240, 220), (240, 60), seconds=2))
    picked = collect(bundle, video, out=tmp_path / "examples", count=2, detect=detector)
    crops = [cv2.imread(str(tmp_path / "examples" / each["file"])) for each in picked]
    assert (
        sorted(crop.mean((0, 1)).argmax() for crop in crops) == [0, 2]
        and max(len(crop) for crop in crops) < 52
    )


def pass_by(view, service, y=120):
    for x in range(60, 261, 20):
        film(view, scene(("red", x, y)))
        wait_for(
            lambda x=x: any(abs(each["box"][0] + 24 - x) < 3 for each in service.latest()["shop"]["results"])
        )


SHOP = """
bundle = '{detector}'
history = 'history.sqlite'
mqtt = 'mqtt://127.0.0.1:{port}/site'
http = 0
[cameras.shop]
source = '{url}'
lines = {{ door = [0.4, 1, 0.4, 0] }}
zones.till = [0.6, 0, 1, 0, 1, 1, 0.6, 1]
[rules.lingers]
zone = 'till'
"""


@pytest.mark.slow
def test_todays_totals_reach_home_assistant_and_outlast_reloads_and_restarts(detector, tmp_path):
    def metrics():
        return service.get("metrics")[1].decode()

    with broker(tmp_path) as mosquitto, mjpeg_camera(film(view := tmp_path / "view.jpg", scene())) as camera:
        (config := tmp_path / "site.toml").write_text(
            SHOP.format(detector=detector, port=mosquitto.port, url=camera.url)
        )
        with (
            HomeAssistant(tmp_path, mosquitto.port) as home,
            Service("--config", config, "--events") as service,
        ):
            wait_for(lambda: "shop" in service.latest())
            pass_by(view, service)
            wanted = {
                "shop door in today": "1",
                "shop door out today": "0",
                "shop till count": "1",
                "shop till occupied": "on",
                "shop lingers": "on",
            }
            wait_for(lambda: wanted.items() <= home.states().items())
            assert 'crossings_total{camera="shop",direction="in",label="red",line="door"} 1.0' in metrics()
            assert 'zone_count{camera="shop",zone="till"} 1.0' in metrics()

            config.write_text(config.read_text().replace("lines = {", "lines = { other = [0, 0, 0.1, 0.1],"))
            service.process.send_signal(signal.SIGHUP)
            wait_for(lambda: "other" in service.latest()["shop"]["lines"])
            assert "end" not in [line["event"] for line in service.lines()], service.printed() + service.log()
            service.stop()
        film(view, scene())
        with Service("--config", config) as service:
            wait_for(lambda: "shop" in service.latest())
            pass_by(view, service)
            wait_for(lambda: json.loads(retained(mosquitto.port)["site/shop/lines/door/today"])["in"] == 2)
