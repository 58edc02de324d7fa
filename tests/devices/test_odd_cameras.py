"""Cameras that are slow, freeze, have more than 8 bits, or have pixels that are not square."""

import json
import threading
import time
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from helpers import film, picture
from servers import Service, mjpeg_camera, wait_for

from gearshift.calibration.dataset import Dataset
from gearshift.devices.sources.files import read_video
from gearshift.devices.vision import FreezeDetector, read_image
from gearshift.runtime import Classifier

SCENE = picture("red")


@pytest.mark.parametrize("bits", [12, 14, 16])
@pytest.mark.parametrize(
    ("suffix", "channels"), [(".png", 3), (".tif", 3), (".png", 1), (".pgm", 1), (".ppm", 3)]
)
def test_one_scale_serves_a_whole_source(bundle, tmp_path, bits, suffix, channels):
    originals = {"bright": picture("blue")[..., :channels], "dark": picture("blue")[..., :channels] // 20}
    for name, each in originals.items():
        (tmp_path / "deep" / name).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / f"deep/{name}/a{suffix}"), np.uint16(each * ((2**bits - 1) / 255)))
        cv2.imwrite(str(tmp_path / f"{name}.png"), each)
    for read, original in zip(Dataset.scan(tmp_path / "deep").pictures(), originals.values(), strict=True):
        assert abs(read - original.astype(int)).max() <= 1
    with Classifier(bundle, gear="r16-fp32", adapt="off") as classifier:
        wanted = [classifier(tmp_path / f"{name}.png").score for name in originals]
        assert [each.score for each in classifier.stream(tmp_path / "deep")] == pytest.approx(
            wanted, abs=0.02
        )


def test_a_dark_picture_that_is_spread_over_16_bits_stays_dark(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.uint16(SCENE // 20) * 257)
    assert (read_image(tmp_path / "a.png") == SCENE // 20).all()


def test_a_video_has_the_shape_that_it_is_shown_in(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as file:
        stream = file.add_stream("libx264", 10, width=64, height=64)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        file.mux(stream.encode(av.VideoFrame.from_ndarray(picture("red", size=(64, 64)), "bgr24")))
        file.mux(stream.encode())
    assert [frame.picture.shape for frame in read_video(tmp_path / "a.mp4", "")] == [(64, 128, 3)]


def frozen_at(*spells):
    """The seconds at which it is frozen, where each new picture lasts that long, at 5 frames a second."""
    detector = FreezeDetector()
    pictures = [each for at, s in enumerate(spells) for each in [picture("red", at)] * round(5 * s)]
    return [at / 5 for at, each in enumerate(pictures) if detector.is_frozen(each, at / 5)]


def test_a_picture_is_frozen_only_beside_its_cameras_own_habits():
    noise = [0.2] * 10
    assert frozen_at(*noise, 13, *noise) == pytest.approx([12.2 + at / 5 for at in range(14)], abs=0.21)
    assert not frozen_at(100)  # a test card
    assert not frozen_at(*noise, 8, 20, *noise, 20)  # an encoder that repeats a still scene
    assert not frozen_at(*[70] * 6) and frozen_at(*[70] * 4, 220)  # an address that renews its picture seldom


@pytest.mark.slow
def test_quiet_real_cameras_are_not_frozen(data):
    for video in ("bottle-detection.mp4", "cockatoo.mp4"):
        detector = FreezeDetector()
        frames = read_video(Path(data, "videos", video), "")
        assert not any(detector.is_frozen(frame.picture, frame.clock) for frame in frames)


@pytest.mark.slow
def test_a_frozen_camera_is_offline_and_ends_its_events_until_it_moves(bundle, tmp_path):
    def state():
        return next(iter(json.loads(service.get("latest")[1]).values()))

    with (
        mjpeg_camera(view := film(tmp_path / "view.jpg", SCENE)) as camera,
        Service(bundle, camera.url, "--http=0", "--fps=5", "--events", "--moving") as service,
    ):
        wait_for(service.lines)
        for seed in range(40):
            film(view, picture("red", seed))
            time.sleep(0.05)
        wait_for(lambda: state()["view_change"] == "frozen")
        assert service.get("health")[0] == 503 and wait_for(lambda: service.lines()[-1]["event"] == "end")
        film(view, SCENE)
        wait_for(lambda: service.get("health")[0] == 200)


@pytest.mark.slow
def test_a_snapshot_address_that_takes_six_seconds_stays_online(bundle):
    jpeg = cv2.imencode(".jpg", SCENE)[1].tobytes()

    delays = cycle([6.2, 0.1])

    class Slow(BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(next(delays))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg)

    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with Service(bundle, f"http://127.0.0.1:{server.server_port}/capture") as service:
            wait_for(lambda: service.lines()[2:])
            assert "offline" not in service.log()
        server.shutdown()
