"""Beside a stand-in for Frigate, on a real broker."""

import json
import signal
import time
from contextlib import ExitStack, contextmanager

import cv2
import numpy as np
import pytest
from helpers import COLOURS, edit_manifest, picture, strange
from servers import Service, Subscriber, broker, retained, self_signed, wait_for
from servers.frigate import HEIGHT, WIDTH, Frigate

from gearshift.runtime import history
from gearshift.service.history.reader import open_history

GREEN = COLOURS["green"]


@contextmanager
def beside_frigate(bundle, folder, *flags, **settings):
    with ExitStack() as stack:
        mosquitto = stack.enter_context(broker(folder))
        frigate = stack.enter_context(Frigate(mosquitto.port, **settings))
        places = "--mqtt", f"127.0.0.1:{mosquitto.port}/t", "--frigate", frigate.url, "--http", 0
        service = stack.enter_context(Service(*filter(None, [bundle]), *places, *flags))
        frigate.broker = mosquitto
        yield frigate, service
        assert not frigate.complaints and "Traceback" not in service.log()


def wait_until_heard(frigate, service):
    name = f"first-{time.time()}"
    frigate.see(name, picture("red"))
    wait_for(
        lambda: frigate.tell(name) or time.sleep(0.05) or any(each == name for each, _ in frigate.fetches)
    )


@pytest.fixture(scope="module")
def running(guarded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frigate")
    flags = "--gear=r64-fp32", "--ignore=green", "--snapshots", folder / "kept", "--cache", folder / "cache"
    with beside_frigate(guarded, folder, *flags, prefix="nvr/house") as (frigate, service):
        wait_until_heard(frigate, service)
        frigate.kept = folder / "kept"
        yield frigate, service


def answers(service, name):
    return [line for line in service.lines() if line["track"] == name]


def show(frigate, service, name, *pictures, **place):
    for each in pictures:
        before = len(answers(service, name))
        frigate.see(name, each, **place)
        wait_for(lambda before=before: len(answers(service, name)) > before)


def drain(frigate):
    """What was to be posted by now has been."""
    frigate.see(name := f"last-{time.time()}", picture("red"))
    wait_for(lambda: frigate.labels(name))


def test_a_bird_gets_one_sub_label_and_reaches_every_output(running):
    frigate, service = running
    with Subscriber(frigate.broker.port) as heard:
        show(frigate, service, "1.5-a", *(picture("blue", seed) for seed in range(3)))
        frigate.tell("1.5-a")  # with no better picture
        frigate.end("1.5-a")
        wait_for(lambda: len([each for each in heard.on("t/feeder/events") if "1.5-a" in each]) == 2)
        events = [
            event for event in map(json.loads, heard.on("t/feeder/events")) if event["track"] == "1.5-a"
        ]
    [(label, score, _)] = frigate.posts["1.5-a"]
    assert label == "blue" and score == pytest.approx(answers(service, "1.5-a")[0]["score"], abs=1e-3)
    assert [(each["event"], each["label"]) for each in events] == [("start", "blue"), ("end", "blue")]
    assert events[0]["id"] == events[1]["id"] and events[0]["box"][2:] == [80, 60]
    assert frigate.fetches.count(("1.5-a", "snapshot.jpg")) == 3
    assert wait_for(lambda: list(frigate.kept.glob("blue/*feeder*.jpg")))
    assert service.latest().keys() == {"feeder"} and service.get("health")[0] == 200
    devices = {
        json.loads(v)["device"]["name"] for k, v in retained(frigate.broker.port).items() if "config" in k
    }
    assert devices == {"feeder"}


@pytest.mark.parametrize(
    ("at", "size"),
    [
        ((600, 300), (60, 80)),
        ((0, 0), (40, 50)),
        ((WIDTH - 50, HEIGHT - 40), (40, 50)),
        ((100, 10), (200, 600)),
        ((500, 10), (700, 90)),
    ],
)
def test_the_objects_own_box_is_cut_out(running, at, size):
    frigate, service = running
    bird, name = picture("red", 3, size), f"box-{at[0]}"
    frigate.see(name, bird, at, around=GREEN)
    wait_for(lambda: frigate.labels(name) == ["red"] and service.latest()["feeder"]["size"] == [*size[::-1]])
    newest = json.loads(service.get("recent")[1])["events"][0]["id"]
    crop = cv2.imdecode(np.frombuffer(service.get(f"picture?event={newest}")[1], np.uint8), cv2.IMREAD_COLOR)
    bird = cv2.resize(bird, crop.shape[1::-1])  # a large one is shown smaller
    assert np.abs(crop.astype(int) - bird).mean() < 8


def test_a_change_is_posted_once_and_a_stray_picture_never(running):
    frigate, service = running
    show(frigate, service, "stray", picture("red"), picture("blue"), picture("red", 1))
    show(frigate, service, "change", *(picture(colour, 2) for colour in ["red"] * 4 + ["blue"] * 2))
    show(frigate, service, "pair", *(picture(colour, 2) for colour in ["red", "red", "blue", "blue"] * 3))
    drain(frigate)
    assert (frigate.labels("stray"), frigate.labels("change")) == (["red"], ["red", "blue"])
    assert frigate.labels("pair") == ["red", "blue"]


def test_nothing_is_posted_for_what_is_unknown_ignored_a_person_or_a_replay(running):
    frigate, service = running
    show(frigate, service, "odd", strange(), strange(1))
    show(frigate, service, "ignored", *(picture("green", seed) for seed in range(1, 4)))
    frigate.see("someone", picture("red"), label="person")
    frigate.cameras["_replay_feeder"] = ["bird"]
    frigate.see("replayed", picture("red"), camera="_replay_feeder")
    for name in ("odd", "ignored", "someone", "replayed"):
        frigate.end(name)
    drain(frigate)
    assert not (frigate.posts["odd"] or frigate.posts["ignored"] or frigate.posts["someone"])
    assert answers(service, "odd")[0]["ood"] and not answers(service, "ignored")[-1]["ood"]
    assert not answers(service, "someone") + answers(service, "replayed")
    assert wait_for(lambda: list(frigate.kept.glob("unknown/*.jpg")))


@pytest.mark.parametrize("saved", [("clean", "snapshot"), ("snapshot",), ("thumbnail",), ()], ids=str)
@pytest.mark.parametrize("told", ["new", "end"])
def test_an_event_that_ends_before_it_is_fetched(running, saved, told):
    frigate, service = running
    frigate.see(
        name := "-".join([told, *saved]), picture("blue", 2, (150, 200)), (1000, 50), GREEN, tell=False
    )
    frigate.end(name, saved, tell=False)
    frigate.tell(name, told)
    if saved:
        [answer] = wait_for(lambda: answers(service, name))
        assert answer["label"] == "blue"
        assert [file for each, file in frigate.fetches if each == name][-1].startswith(
            "snapshot-clean" if "clean" in saved else saved[0]
        )
        assert not answer["ood"] and wait_for(lambda: frigate.labels(name)) == ["blue"]
    else:
        wait_for(lambda: (name, "thumbnail.jpg") in frigate.fetches)
        drain(frigate)
        assert not answers(service, name)


def test_a_square_frame_is_not_taken_for_a_crop(running, monkeypatch):
    frigate, service = running
    monkeypatch.setattr("servers.frigate.WIDTH", HEIGHT)
    monkeypatch.setattr(frigate, "cameras", {"square": ["bird"]})
    frigate.see("square", picture("red", 2), (20, 600), GREEN, "square", tell=False)
    frigate.end("square", ["snapshot"])
    assert wait_for(lambda: answers(service, "square"))[0]["label"] == "red"
    monkeypatch.undo()
    frigate.see("back", picture("red", 2), camera="new")  # which has the settings read again
    wait_for(lambda: frigate.labels("back"))


def test_a_reload_posts_nothing_again_and_a_stop_or_a_lost_frigate_shows(bundle, tmp_path):
    (config := tmp_path / "site.toml").write_text("frigate_labels = 'bird'")
    with beside_frigate(bundle, tmp_path, "--config", config, "--gear=r16-fp32") as (frigate, service):

        def reload(labels):
            before = service.log().count("Reloaded")
            config.write_text(f"frigate_labels = '{labels}'")
            service.process.send_signal(signal.SIGHUP)
            wait_for(lambda: service.log().count("Reloaded") > before)

        wait_until_heard(frigate, service)
        frigate.see("stays", picture("blue"))
        wait_for(lambda: frigate.labels("stays"))
        reload("bird, dog")
        wait_until_heard(frigate, service)
        drain(frigate)
        assert frigate.labels("stays") == ["blue"]
        frigate.stop()
        reload("bird")
        wait_for(lambda: service.latest()["feeder"]["status"] == "offline")
        frigate.start()
        wait_for(lambda: retained(frigate.broker.port)["t/feeder/availability"] == "online")
        assert service.stop() == 0
        assert retained(frigate.broker.port)["t/feeder/availability"] == "offline"


def test_strange_messages_are_skipped(running):
    frigate, service = running
    climbing = {
        "id": "../config",
        "camera": "feeder",
        "label": "bird",
        "snapshot": {"frame_time": 1, "box": [0, 0, 9, 9]},
    }
    with Subscriber(frigate.broker.port) as other:
        for payload in (b"\xff", "[]", "[" * 9999, json.dumps({"type": "new", "after": climbing})):
            other.publish("nvr/house/events", payload)
        wait_for(lambda: len(other.on("nvr/house/events")) == 4)
    drain(frigate)
    assert service.log().count("not as Frigate's") == 1


@pytest.mark.slow
def test_login_a_certificate_and_restarts(bundle, tmp_path):
    tls = self_signed(tmp_path, "/O=FRIGATE DEFAULT CERT/CN=*")
    flags = "--frigate-ca", tls[0], "--gear=r16-fp32"
    with beside_frigate(bundle, tmp_path, *flags, login=("admin", "s3cret#"), tls=tls) as (frigate, service):
        wait_until_heard(frigate, service)
        frigate.stop()
        wanted = {f"t{n}": [*COLOURS][n % 3] for n in range(20)}
        for name, colour in wanted.items():
            frigate.see(name, picture(colour))
        wait_for(lambda: service.latest()["feeder"]["status"] == "offline")
        assert "frigate" in json.loads(service.get("health")[1])["failing_outputs"]
        frigate.broker.kill()
        frigate.broker.start()
        frigate.start()
        wait_for(lambda: all(frigate.labels(name) == [colour] for name, colour in wanted.items()))
        wait_until_heard(frigate, service)
        assert len(frigate.tokens) == 1 and service.stop() == 0 and "s3cret" not in service.log()


@pytest.mark.parametrize("fault", ["certificate", "password", "role"])
def test_what_frigate_refuses_is_named(bundle, tmp_path, fault):
    tls = self_signed(tmp_path, "/CN=*") if fault == "certificate" else None
    settings = {"login": ("admin", "s3cret"), "tls": tls, "is_admin": fault != "role"}
    with beside_frigate(bundle, tmp_path, "--gear=r16-fp32", **settings) as (frigate, service):
        if fault == "password":
            frigate.login = "admin", "another"
        elif fault == "role":
            wait_until_heard(frigate, service)
        wait_for(lambda: fault in service.log())
        assert fault in json.loads(service.get("health")[1])["failing_outputs"]["frigate"]
        assert "s3cret" not in service.log()


@pytest.mark.slow
def test_each_kind_of_object_has_its_model_and_a_doubtful_label_waits(bundle, own_bundle, tmp_path):
    edit_manifest(own_bundle, lambda manifest: manifest.update(labels=["x" * 120, "background", "spaniel"]))
    models = f"[models.birds]\nbundle = '{bundle}'\n[models.dogs]\nbundle = '{own_bundle}'"
    (config := tmp_path / "site.toml").write_text(f"frigate_labels = ['bird=birds', 'dog=dogs']\n{models}")
    with beside_frigate(None, tmp_path, "--config", config, "--gear=r16-fp32", "--min-score=0.3") as (
        frigate,
        service,
    ):
        wait_until_heard(frigate, service)
        frigate.see("car", picture("red"), label="car")
        for name, colour in {"long": "red", "nothing": "green", "dog": "blue"}.items():
            show(frigate, service, name, picture(colour), label="dog")
        mixes = (np.hstack([picture("red")[:, :n], picture("blue")[:, n:]]) for n in range(36, 60, 2))
        for at, mix in enumerate(mixes):
            show(frigate, service, doubtful := f"mix-{at}", mix)
            if answers(service, doubtful)[0]["score"] < 0.7:
                break
        drain(frigate)
        time.sleep(4)  # Frigate may still have a better picture
        assert not frigate.posts[doubtful]
        assert [frigate.labels(name) for name in ("long", "nothing", "dog", "car")] == [
            ["x" * 100],
            [],
            ["spaniel"],
            [],
        ]
        assert (
            wait_for(lambda: frigate.labels(doubtful)) == [answers(service, doubtful)[0]["label"]] == ["red"]
        )

        show(frigate, service, "outvoted", picture("blue"), picture("blue", 1), mix, mix)
        show(frigate, service, "arrives", picture("green"), picture("blue"), label="dog")
        drain(frigate)
        assert (frigate.labels("outvoted"), frigate.labels("arrives")) == (["blue"], ["spaniel"])


def test_mistaken_flags_are_refused(cli, bundle, tmp_path):
    for flags, message in {
        "--frigate http://127.0.0.1:1": "--mqtt",
        "--mqtt 127.0.0.1:1 --frigate rtsp://127.0.0.1:1": "--frigate is http://HOST:5000 or",
        f"--mqtt 127.0.0.1:1 --frigate https://127.0.0.1:1 --frigate-ca {tmp_path}/none": "no readable",
        "--mqtt 127.0.0.1:1 --frigate 127.0.0.1:1 --frigate-labels ,": "such as bird,dog",
        "--mqtt 127.0.0.1:1 --frigate 127.0.0.1:1 --frigate-labels dog=dogs": "the model 'dogs'",
    }.items():
        done = cli("run", bundle, *flags.split())
        assert done.code == 1 and message in done.err


def test_a_track_that_stays_raises_one_alert_with_its_own_picture_and_keeps_its_time(bundle, tmp_path):
    (config := tmp_path / "site.toml").write_text(
        "events = true\nhistory = 'h.db'\n[rules.stays]\ncamera = 'feeder'\nlabel = 'red'\nfor = '1s'\n"
        "[rules.typo]\ncamera = 'feedr'\noffline = true\nfor = '0.1s'\n"
    )
    with beside_frigate(bundle, tmp_path, "--config", config) as (frigate, service):

        def told(rule):
            return [
                (each["event"], each.get("track")) for each in service.lines() if each.get("rule") == rule
            ]

        for name, colour in (("a", "red"), ("b", "blue")):
            frigate.see(name, picture(colour))
            wait_for(
                lambda name=name: (
                    frigate.tell(name) or name in {each.get("track") for each in service.lines()}
                )
            )
        wait_for(lambda: told("stays") and told("typo") and "nor Frigate has such a camera" in service.log())
        frigate.end("a")
        wait_for(lambda: told("stays") == [("start", "a"), ("end", "a")])
        assert service.stop() == 0
    event, alert = history(tmp_path / "h.db", label="red")
    assert event["track"] == "a" and event["duration_s"] >= 0.9 and alert["rule"] == "stays"
    with open_history(tmp_path / "h.db") as opened:
        kept = cv2.imdecode(np.frombuffer(opened.picture(alert["id"]), np.uint8), cv2.IMREAD_COLOR)
    assert kept.mean((0, 1)).argmax() == 2
