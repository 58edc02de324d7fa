"""What a broker is told for Home Assistant, and what the real one makes of it."""

import json
import signal
from collections import Counter
from itertools import groupby

import cv2
import numpy as np
import pytest
from helpers import LABELS, edit_manifest, film, picture, strange
from servers import HomeAssistant, Service, Subscriber, broker, mjpeg_camera, retained, wait_for

from gearshift.teaching import teach

HOSTILE = "{{ 7*7 }} \"'\\ }} 🐦"


def car_park(colours):
    """Eight bays in a row."""
    bays = [strange() if each is None else picture(each, 2) for each in colours]
    return np.vstack([np.hstack(bays[at : at + 8]) for at in range(0, len(bays), 8)])


def bays(count):
    return {f"bay{n}": [80 * (n % 8), 60 * (n // 8), 80, 60] for n in range(count)}


def flags(regions):
    return [f"--region={name}={','.join(map(str, box))}" for name, box in regions.items()]


def entities(port):
    """By name."""
    kept = retained(port)
    configs = [json.loads(payload) for topic, payload in kept.items() if topic.endswith("/config")]
    return {
        each["name"]: each
        | {"is_available": all(kept.get(a["topic"]) == "online" for a in each["availability"])}
        for each in configs
    }


def test_labels_counts_and_pictures_follow_the_events(bundle, tmp_path):
    view = film(tmp_path / "view.jpg", car_park(["red"] * 8))
    with (
        mjpeg_camera(view) as camera,
        broker(tmp_path) as mosquitto,
        Subscriber(mosquitto.port) as heard,
        Service(
            bundle, camera.url, "--gear=r16-fp32", f"--mqtt=127.0.0.1:{mosquitto.port}/t", *flags(bays(8))
        ),
    ):
        needed = {
            "Event",
            "Gear",
            "Last event",
            "Rate",
            "Status",
            "bay0",
            "red count",
        }  # announced one by one
        found = wait_for(lambda: needed <= (found := entities(mosquitto.port)).keys() and found)

        def said(name):
            return [json.loads(each) for each in heard.on(found[name]["state_topic"])]

        wait_for(lambda: said("red count")[-1].get("red") == 8)
        film(view, car_park(["blue"] * 3 + ["red"] * 5))
        wait_for(lambda: said("red count")[-1] == {"red": 5, "green": 0, "blue": 3} and said("Rate"))
        assert all(sum(counts.values()) == 8 for counts in said("red count") if counts)
        assert [label for label, _ in groupby(each["label"] for each in said("bay0"))] == [
            "none",
            "red",
            "blue",
        ]
        assert Counter(each["event_type"] for each in said("Event")) == {"red": 8, "blue": 3}
        assert said("Gear")[0]["gear"] == "r16-fp32" and said("Rate")[0]["fps"] > 0
        jpeg = np.frombuffer(retained(mosquitto.port)[found["Last event"]["image_topic"]], np.uint8)
        assert np.abs(cv2.imdecode(jpeg, cv2.IMREAD_COLOR).astype(int) - picture("blue", 2)).mean() < 8
        camera.kill()
        wait_for(lambda: said("red count")[-1] == {})


@pytest.mark.slow
def test_a_service_tidies_up_after_itself_and_leaves_another_alone(bundle, tmp_path):
    with mjpeg_camera(film(tmp_path / "view.jpg", picture("red"))) as camera, broker(tmp_path) as mosquitto:

        def service(region):
            place = f"--mqtt=127.0.0.1:{mosquitto.port}"
            return Service(
                bundle, camera.url, "--gear=r16-fp32", "--fps=5", place, f"--region={region}=0,0,1,1"
            )

        def available():
            found = entities(mosquitto.port)
            return {name: found[name]["is_available"] for name in ("old", "other", "new") if name in found}

        def all_online():
            return all(
                v == "online"
                for k, v in retained(mosquitto.port).items()
                if "/services/" not in k and k.endswith("/availability")
            )

        with service("old") as first:
            wait_for(lambda: available() == {"old": True})
            with service("other"):
                wait_for(lambda: available() == {"old": True, "other": True})
                assert first.stop() == 0
                wait_for(lambda: available() == {"old": False, "other": True} and all_online())
                with service("new"):
                    wait_for(lambda: available() == {"other": True, "new": True})
                    wait_for(lambda: not any("/old/" in topic for topic in retained(mosquitto.port)))
                wait_for(
                    lambda: available() == {"other": True, "new": False} and all_online()
                )  # it was killed


@pytest.mark.slow
def test_forty_bays_in_the_real_home_assistant(guarded, own_bundle, known_photos, tmp_path):
    for label, colour in {"free": "green", "occupied": "red"}.items():
        (tmp_path / "examples").mkdir(exist_ok=True)
        (tmp_path / "examples" / label).symlink_to(known_photos / colour)
    teach(guarded, tmp_path / "examples", tmp_path / "bays.bundle")
    edit_manifest(
        own_bundle, lambda manifest: manifest.update(labels=[HOSTILE, *LABELS[1:]], multi_label=True)
    )
    colours = ["red"] * 28 + ["green"] * 12
    view, config = film(tmp_path / "view.jpg", car_park(colours)), tmp_path / "site.toml"

    def configure(regions):
        config.write_text(
            f"fps = 5\nevents = true\nmqtt = '127.0.0.1:{mosquitto.port}'\n"
            "gear = 'r64-fp32'\nbundle = 'bays.bundle'\n"
            f"[models.many]\nbundle = '{own_bundle}'\n"
            f"[cameras.gate]\nsource = '{camera.url}'\nmodel = 'many'\n"
            "regions = {a = [0, 0, 80, 60], b = [560, 240, 80, 60]}\n"
            f"[cameras.yard]\nsource = '{camera.url}'\n"
            + "".join(f"regions.{name} = {box}\n" for name, box in regions.items())
        )

    def agrees(home, service, count):
        last = {each["region"]: each for each in service.lines() if each["source"] == "yard"}
        wanted, states = {}, home.states()
        for name, event in last.items():
            is_known = event["label"] != "unknown"
            wanted[f"yard {name}"] = event["label"] if is_known else "unrecognised"
            wanted[f"yard {name} score"] = str(event["score"]) if is_known else "unknown"
            wanted[f"yard {name} occupied"] = {"occupied": "on", "free": "off"}.get(event["label"], "unknown")
        tally = Counter(wanted[f"yard {name}"] for name in last)
        wanted |= {f"yard {label} count": str(tally[label]) for label in ("free", "occupied", "unrecognised")}
        return len(last) == count and wanted.items() <= states.items() and states

    with mjpeg_camera(view) as camera, broker(tmp_path) as mosquitto:
        configure(bays(40))
        with Service("--config", config) as service:
            with HomeAssistant(tmp_path / "home", mosquitto.port) as home:
                states = wait_for(lambda: agrees(home, service, 40), 90)
                assert (states["yard free count"], states["yard occupied count"]) == ("12", "28")
                film(view, car_park(["red", None, "green", *colours[3:]]))
                wait_for(lambda: (states := agrees(home, service, 40)) and states["yard free count"] == "13")
                wait_for(lambda: home.states()["yard Rate"] != "unknown")
                known = home.ask()
            states = {name: each["state"] for name, each in known["states"].items()}
            assert known["history"]["yard bay2"][-2:] == ["occupied", "free"] and not known["complaints"]
            assert (states["yard bay1"], states["yard Status"], states["yard Gear"]) == (
                "unrecognised",
                "online",
                "r64-fp32",
            )
            assert [states[f"gate {name}"] for name in (f"a {HOSTILE}", "a green", f"{HOSTILE} count")] == [
                "on",
                "off",
                "1",
            ]
            assert known["states"]["yard Event"]["attributes"]["event_type"] in ("free", "unknown")
            assert known["states"]["yard Last event"]["image"].startswith("ffd8")
            assert known["states"]["yard Rate"]["category"] == "diagnostic"
            assert {each["device"] for each in known["states"].values()} == {"gate", "yard"}

            with HomeAssistant(tmp_path / "home", mosquitto.port) as home:
                assert wait_for(lambda: agrees(home, service, 40), 90).keys() == states.keys()
                service.process.send_signal(signal.SIGKILL)
                wait_for(lambda: set(home.states().values()) == {"unavailable"})
                configure(bays(38) | {"last": bays(40)["bay39"]})
                with Service("--config", config) as again:
                    wait_for(lambda: agrees(home, again, 39))
                    wait_for(lambda: not any("bay38" in name or "bay39" in name for name in home.states()))
                    assert not home.ask()["complaints"]
