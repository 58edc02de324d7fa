"""A camera that is knocked, covered or out of focus says so; one under changing light does not."""

import json

import cv2
import numpy as np
import pytest
from helpers import film, picture
from servers import Service, Subscriber, broker, mjpeg_camera, wait_for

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


def test_the_service_reports_it_and_stays_online(bundle, tmp_path):
    view = film(tmp_path / "view.jpg", SCENE)
    with mjpeg_camera(view) as camera, broker(tmp_path) as mosquitto, Subscriber(mosquitto.port) as heard:
        (config := tmp_path / "site.toml").write_text(f"http = 0\ncameras.gate.source = '{camera.url}'")
        flags = "--gear=r16-fp32", f"--mqtt=127.0.0.1:{mosquitto.port}/t"
        with Service(bundle, "--config", config, *flags) as service:
            wait_for(lambda: len(service.lines()) > 45)
            film(view, covered(SCENE))
            wait_for(lambda: "covered" in heard.on("t/gate/status")[-1])
            expected = {"status": "online", "reason": None, "view_change": "covered"}
            assert json.loads(heard.on("t/gate/status")[-1]) == expected
            wait_for(lambda: service.latest()["gate"].items() >= expected.items())
            assert service.get("health")[0] == 200 and "gate looks covered" in service.log()
