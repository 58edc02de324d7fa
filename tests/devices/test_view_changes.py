"""A camera that is knocked, covered or out of focus says so; one under changing light does not."""

import json

import cv2
import numpy as np
import pytest
from helpers import COLOURS, film, picture, write_image
from servers import Service, Subscriber, broker, mjpeg_camera, wait_for

from gearshift.devices.vision import TamperDetector
from gearshift.export.samples import sample_photos
from gearshift.runtime import Classifier

SCENE = cv2.resize(sample_photos()[1], (400, 300))


def covered(scene):
    return cv2.rectangle(scene.copy(), (0, 0), (scene.shape[1] * 3 // 4, scene.shape[0]), (40, 45, 50), -1)


CHANGES = {
    "moved": lambda scene: np.roll(scene, scene.shape[1] // 20, 1),
    "covered": covered,
    "blurred": lambda scene: cv2.GaussianBlur(scene, (0, 0), scene.shape[1] / 80),
}


@pytest.fixture
def watch(bundle):
    """The `view_change` of each picture, given a second after the last, with some noise."""
    clock, draw = iter(range(10**6)), np.random.default_rng(0)

    def watch(pictures):
        noisy = ((each + draw.normal(0, 2, each.shape)).clip(0, 255).astype(np.uint8) for each in pictures)
        return [classifier.classify(each, camera="a", time=next(clock))[0].view_change for each in noisy]

    with Classifier(bundle, gear="r16-fp32") as classifier:
        watch.classifier = classifier
        yield watch


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_reported_by_its_third_frame_until_the_view_is_back(watch, change):
    assert watch([SCENE] * 12) == [None] * 12
    assert watch([CHANGES[change](SCENE)] * 20)[2:] == [change] * 18
    assert watch([SCENE] * 2) == [None] * 2


def test_dusk_shadows_a_passer_by_and_swaying_are_no_change(watch):
    shade = np.linspace(0.4, 1.2, SCENE.shape[1])[:, None]
    dusk = [SCENE * 0.9**step for step in range(14)]
    passing = [cv2.circle(SCENE.copy(), (x, 150), 50, (20, 20, 20), -1) for x in range(0, 400, 80)]
    swaying = [np.roll(SCENE, step, 1) for step in (3, -3, 2, 0)]
    assert not any(
        watch([*[SCENE] * 12, *dusk, *[SCENE * shade] * 4, *passing, *swaying, covered(SCENE), SCENE])
    )


def test_a_reset_accepts_the_new_view(watch):
    moved = CHANGES["moved"](SCENE)
    assert watch([SCENE] * 12 + [moved] * 3)[-1] == "moved"
    watch.classifier.reset("a")
    assert not any(watch([moved] * 15))


def test_unrelated_photos_have_no_view_to_lose(watch):
    assert not any(
        watch([picture("red", seed, (300, 400)) for seed in range(20)] + list(sample_photos()) * 4)
    )


def test_a_camera_without_regions_that_is_turned_has_moved(watch):
    turned = cv2.warpAffine(SCENE, cv2.getRotationMatrix2D((200, 150), 20, 1), (400, 300))
    assert watch([SCENE] * 12 + [turned] * 4)[-2:] == ["moved"] * 2


def test_without_regions_another_subject_is_no_change(watch):
    photos = [cv2.resize(photo, (400, 300)) for photo in sample_photos()]
    assert not any(watch([photo for photo in photos * 2 for _ in range(12)]))


@pytest.mark.parametrize("change", CHANGES)
def test_a_hand_that_comes_first_hides_no_change(watch, change):
    hand = cv2.resize(sample_photos()[2], (400, 300))
    assert watch([SCENE] * 10 + [hand] + [CHANGES[change](SCENE)] * 12)[-9:] == [change] * 9


@pytest.mark.parametrize("meanwhile", [[], [covered(SCENE)] * 4])
def test_a_camera_that_has_had_one_view_and_points_elsewhere_has_moved(watch, meanwhile):
    elsewhere = cv2.resize(sample_photos()[2], (400, 300))
    assert watch([SCENE] * 20 + meanwhile + [elsewhere] * 20)[-18:] == ["moved"] * 18


def test_a_part_on_a_tray_that_has_long_been_empty_is_no_change(watch):
    assert not any(watch([np.full_like(SCENE, 120)] * 20 + [SCENE] * 5))


def test_a_door_that_fills_most_of_the_picture_is_no_cover(bundle):
    shut = cv2.rectangle(SCENE.copy(), (40, 30), (360, 270), (190, 190, 190), -1)
    with Classifier(bundle, gear="r16-fp32", regions={"door": (40, 30, 321, 241)}) as classifier:
        frames = enumerate([SCENE] * 12 + [shut] * 4 + [covered(SCENE)] * 3)
        changes = [classifier.classify(frame, camera="a", time=at)[0].view_change for at, frame in frames]
    assert not any(changes[:16]) and changes[-1]


def test_no_event_comes_from_a_lost_view_unless_the_camera_is_meant_to_move(cli, bundle, tmp_path):
    def frame(colour):
        return cv2.rectangle(SCENE.copy(), (0, 0), (60, 60), COLOURS[colour], -1)

    frames = [frame("green")] * 12 + [
        cv2.rectangle(covered(SCENE), (0, 0), (60, 60), COLOURS["blue"], -1)
    ] * 4
    for at, each in enumerate([*frames, frame("red")]):
        write_image(tmp_path / f"in/{at:02}.png", each)
    command = "run", bundle, tmp_path / "in", "--region=lamp=0,0,60,60", "--events", "--jsonl=-"
    for flags, labels in (((), ["green", "red"]), (["--moving"], ["green", "blue", "red"])):
        events = [json.loads(line) for line in cli(*command, *flags).out.splitlines()]
        assert [(each["event"], each["label"]) for each in events] == [
            (kind, label) for label in labels for kind in ("start", "end")
        ]


@pytest.mark.slow
def test_a_lost_view_is_unavailable_through_a_restart_until_it_is_accepted(cli, bundle, tmp_path):
    view, moved = film(tmp_path / "view.jpg", SCENE), [np.roll(SCENE, 30 * step, 1) for step in range(4)]
    with mjpeg_camera(view) as camera, broker(tmp_path) as mosquitto, Subscriber(mosquitto.port) as heard:
        (config := tmp_path / "site.toml").write_text(f"http = 0\ncameras.gate.source = '{camera.url}'")
        flags = (
            "--config",
            config,
            "--gear=r16-fp32",
            f"--mqtt=127.0.0.1:{mosquitto.port}/t",
            "--region=a=0,0,99,99",
        )

        def becomes(availability):
            wait_for(lambda: heard.on("t/gate/availability")[-1:] == [availability])

        def answers_more(service):
            before = len(service.lines())
            wait_for(lambda: len(service.lines()) > before + 12)

        with Service(bundle, *flags) as service:
            answers_more(service)
            becomes("online")
            assert service.get("accept-view?camera=gate", b"")[0] == 409
            film(view, moved[1])
            becomes("offline")
            status = wait_for(
                lambda: (last := json.loads(heard.on("t/gate/status")[-1]))["view_change"] and last
            )
            assert status["view_change"] == "moved" and "It looks moved" in status["reason"]
            assert service.latest()["gate"].items() >= status.items() and service.get("health")[0] == 503
            assert service.stop() == 0
        heard.messages.clear()
        was = config.read_text()
        config.write_text(was.replace(".gate.", ".drive.") + "\ncameras.drive.formerly = ['gate']")
        with Service(bundle, *flags) as service:
            answers_more(service)
            assert service.latest()["drive"]["view_change"] == "moved"
        config.write_text(was + "\ncameras.gate.formerly = ['drive']")
        with Service(bundle, *flags) as service:
            answers_more(service)
            assert "online" not in heard.on("t/gate/availability") and not heard.on("t/gate/events")
            ways = (
                lambda: cli("accept-view", "gate"),
                lambda: service.get("accept-view?camera=gate", b""),
                lambda: heard.publish("t/gate/accept_view", "PRESS"),
            )
            for scene, accept in zip(moved[1:], ways, strict=True):
                film(view, scene)
                becomes("offline")
                accept()
                becomes("online")
                answers_more(service)
            assert "has lost its view" in cli("accept-view").err


def test_the_live_view_gives_the_part_of_a_whole_picture_that_the_model_sees(bundle, tmp_path):
    with mjpeg_camera(film(tmp_path / "view.jpg", picture("red", size=(90, 160)))) as camera:
        (config := tmp_path / "site.toml").write_text(
            f"http = 0\ncameras.whole.source = '{camera.url}'\n"
            f"cameras.drawn = {{ source = '{camera.url}', regions.all = [0, 0, 1, 1] }}"
        )
        with Service(bundle, "--config", config) as service:
            wait_for(lambda: all(each["results"] and each["size"] for each in service.latest().values()))
            latest = service.latest()
    assert latest["whole"]["seen"][""] == pytest.approx([0.254, 0.0625, 0.492, 0.875], abs=0.01)
    assert latest["drawn"]["seen"] == {}


def test_a_steady_view_is_not_saved_again_and_again():
    detector, revisions = TamperDetector(), []
    for second in range(60):
        detector.see(SCENE, second)
        revisions.append(detector.revision)
    assert 0 < revisions[30] == revisions[-1]
