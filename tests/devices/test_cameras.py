"""Live sources, from real servers and real GStreamer pipelines."""

import json
import signal
import socket
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from itertools import islice

import cv2
import numpy as np
import pytest
from helpers import film, picture
from servers import Server, Service, free_port, mjpeg_camera, rtsp_camera, wait_for

from gearshift.devices.sources import capture
from gearshift.runtime import Classifier, GearshiftError

PASSWORD = "s3c#r@t?w0rd"


@pytest.fixture
def classifier(bundle):
    with Classifier(bundle, gear="r16-fp32", adapt="off") as classifier:
        yield classifier


@pytest.fixture
def view(tmp_path):
    return film(tmp_path / "view.jpg", picture("red"))


def first(results, label):
    return next(result for result in islice(results, 1000) if result.label == label)


@pytest.mark.parametrize("kind", ["mjpeg", "rtsp"])
def test_a_password_as_people_type_it_connects_and_is_never_shown(bundle, view, kind):
    camera = mjpeg_camera(view, PASSWORD) if kind == "mjpeg" else rtsp_camera("red", PASSWORD)
    wrong = camera.url.replace("w0rd", "w0rm") + "?pwd=s3c"
    with camera, Service(bundle, camera.url, wrong, "--http", 0) as service:
        [result, *_] = wait_for(service.lines)
        wait_for(lambda: "is offline" in service.log())
        shown = b"".join(service.get(path)[1] for path in ("latest", "health", "metrics")).decode()
        assert service.stop() == 0
        shown += service.log() + json.dumps(service.lines())
    assert result["label"] == "red" and result["age_ms"] >= result["latency_ms"] and result["late"] is False
    assert f"127.0.0.1:{camera.port}" in result["source"]
    assert not any(part in shown for part in ("s3c", "w0r", "admin"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("{bundle} rtsp://admin:123/s3c@127.0.0.1/live", "%2F"),
        ("{bundle} rtsp://admin:s3c@127.0.0.1:99999/live", "no valid host and port"),
        ("{bundle} rtps://admin:s3c@127.0.0.1/live", "Cannot open that rtps://"),
        ("{bundle} rtsp:/admin:s3c@127.0.0.1/live", "does not exist"),
        ("rtsp://admin:s3c@127.0.0.1/live {bundle}", "is not a bundle"),
        ("{bundle} admin:s3c@127.0.0.1/live", "does not exist"),
        ("{bundle} rtsp//admin:s3c@127.0.0.1/live", "does not exist"),
        ("{bundle} http://127.0.0.1:81?pwd=a@s3c:99999", "%40"),
        ("http://127.0.0.1/live?user=admin&pwd=s3c {bundle}", "is not a bundle"),
        ("{bundle} rtsp:/127.0.0.1/admin/s3c/live", "does not exist"),
        ("{bundle} 127.0.0.1:554/user=admin_password=s3c.sdp", "does not exist"),
        ("{bundle} rstp:/[::1]:554/admin/s3c", "does not exist"),
        ("{bundle} csi://0", "built without it"),
    ],
)
def test_a_mistyped_address_is_explained_without_its_password(cli, bundle, command, message):
    done = cli("run", *command.format(bundle=bundle).split())
    assert done.code == 1 and message in done.err and "s3c" not in done.err


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/admin/hunter2/live", ""),
        ("/user_admin_password_123456", ""),
        ("/h264Preview_01_main", None),
        ("/front_door", None),
    ],
)
def test_a_path_is_shown_only_if_it_cannot_hold_a_password(classifier, view, path, shown):
    with mjpeg_camera(view) as camera:
        origin = camera.url.removesuffix("/video")
        with closing(classifier.stream(origin + path)) as results:
            assert next(results).source == origin + (path if shown is None else shown)


def test_a_camera_that_comes_back_at_another_size_keeps_its_regions(bundle, view, caplog):
    def halves(right, size):
        return np.hstack([picture("red", size=size), picture(right, size=size)])

    film(view, halves("green", (60, 80)))
    threads, classifier = set(threading.enumerate()), Classifier(bundle, regions={"right": (80, 0, 80, 60)})
    with mjpeg_camera(view) as camera, closing(classifier.stream(camera.url)) as results:
        before = first(results, "green")
        camera.kill()
        film(view, halves("blue", (120, 160)))
        time.sleep(0.7)  # past the first retry
        camera.start()
        after = first(results, "blue")
    assert after.frame > before.frame and after.region == "right" and "is offline" in caplog.text
    wait_for(lambda: set(threading.enumerate()) <= threads, 10)


def test_retries_back_off_until_a_good_frame(classifier, monkeypatch):
    frames, waits, wait = iter([0] * 7 + [1, 0, 0]), [], threading.Event.wait

    class Capture:
        def __init__(self, *_):
            self.left = next(frames, None)

        def get(self, _):
            return 0

        def grab(self):
            if self.left is None:
                return True
            self.left -= 1
            return self.left >= 0

        def retrieve(self):
            return True, picture("green" if self.left is None else "red")

        def release(self):
            pass

    def skip(event, seconds=None):
        is_camera = threading.current_thread().name == "gearshift camera"
        return waits.append(seconds) if seconds and is_camera else wait(event, seconds)

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(threading.Event, "wait", skip)
    with closing(classifier.stream("/dev/video7")) as results:
        first(results, "green")
    assert waits == [0.5, 1, 2, 4, 8, 10, 10, 0.5, 1, 2]
    assert (waits[0], max(waits)) == (capture.FIRST_WAIT_S, capture.LONGEST_WAIT_S)


def test_a_url_of_one_picture_is_polled_without_going_offline(classifier, view, caplog):
    port = free_port()
    with (
        Server(port, sys.executable, "-m", "http.server", port, "-b", "127.0.0.1", "-d", view.parent),
        closing(classifier.stream(f"http://127.0.0.1:{port}/view.jpg")) as results,
    ):
        assert [result.label for result in islice(results, 3)] == ["red"] * 3
    assert "offline" not in caplog.text


def test_a_live_batch_does_not_wait_to_fill(bundle, view):
    classifier = Classifier(bundle, gear="r16-fp32", adapt="lame", batch=256, motion=True)
    with mjpeg_camera(view) as camera, closing(classifier.stream(camera.url)) as results:
        assert next(results).age_ms < 20_000  # filling it would take minutes


def test_cameras_share_evenly_beside_a_dead_and_a_silent_one(classifier, view):
    with mjpeg_camera(view) as camera, socket.create_server(("127.0.0.1", 0)) as silent:
        broken = [f"http://127.0.0.1:{port}/" for port in (silent.getsockname()[1], free_port())]
        with closing(classifier.stream(*broken, *(f"{camera.url}{n}" for n in range(3)))) as results:
            seen = set()
            while len(seen) < 3:
                seen.add(next(results).source)
            shares = Counter(time.sleep(0.05) or result.source for result in islice(results, 18))
            silent.close()
    assert len(shares) == 3 and max(shares.values()) - min(shares.values()) <= 2


def test_a_slow_reader_gets_the_newest_frame(classifier, view):
    with mjpeg_camera(view) as camera, closing(classifier.stream(camera.url)) as results:
        before = first(results, "red")
        time.sleep(0.3)
        film(view, picture("green"))
        time.sleep(1)
        after = next(results)
    assert after.label == "green" and after.frame > before.frame + 10


@pytest.mark.slow
def test_the_backlog_of_a_frozen_process_is_skipped(bundle, view):
    with mjpeg_camera(view) as camera, Service(bundle, camera.url, "--adapt", "off") as service:
        wait_for(lambda: len(service.lines()) > 20)
        service.process.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        film(view, picture("green"))
        time.sleep(0.5)
        before = len(service.lines())
        service.process.send_signal(signal.SIGCONT)
        wait_for(lambda: service.lines()[-1]["label"] == "green")
        stale = [line for line in service.lines()[before:] if line["label"] == "red"]
    assert len(stale) <= 5  # of the 37 that were waiting; a few may have been under way


def test_a_usb_camera_is_asked_for_its_size_and_released(bundle, monkeypatch):
    calls = {}

    class Capture:
        def __init__(self, *arguments):
            calls["opened"] = arguments

        set = staticmethod(calls.__setitem__)

        def get(self, _):
            return 0

        def grab(self):
            return time.sleep(0.01) or True

        def retrieve(self):
            return True, picture("blue")

        def release(self):
            calls["released"] = True

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    with closing(Classifier(bundle, capture_size="640x480").stream(0)) as results:
        assert next(results).label == "blue"
    assert calls["opened"] == (0, cv2.CAP_V4L2) and calls["released"]
    assert (calls[cv2.CAP_PROP_FRAME_WIDTH], calls[cv2.CAP_PROP_FRAME_HEIGHT]) == (640, 480)
    with pytest.raises(GearshiftError, match="WIDTHxHEIGHT"):
        Classifier(bundle, capture_size="720p")


@pytest.mark.slow
def test_frames_that_a_frame_rate_passes_over_are_not_called_dropped(bundle, view, caplog):
    caplog.set_level("INFO", "gearshift")
    classifier = Classifier(bundle, gear="r16-fp32", fps=4)
    with mjpeg_camera(view) as camera:
        with closing(classifier.stream(camera.url)) as results:
            assert list(islice(results, 4))[-1].frame > 10
        assert "Dropped" not in caplog.text
        with closing(classifier.stream(camera.url)) as results:
            for _ in islice(results, 2):
                time.sleep(0.9)
        assert "Dropped" in caplog.text
