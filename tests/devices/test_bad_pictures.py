"""Cameras that fail: torn frames, silence, a wrong address, a misplaced region."""

import json
import signal
import socket
import subprocess
import sysconfig
import time
from contextlib import closing

import cv2
import numpy as np
import pytest
from helpers import film, picture, write_image, write_video
from servers import (
    Service,
    Subscriber,
    broker,
    free_port,
    mjpeg_camera,
    old_opencv_python,
    program,
    rtsp_camera,
    wait_for,
)

from gearshift.devices.sources import feed
from gearshift.runtime import Classifier


@pytest.fixture
def view(tmp_path):
    return film(tmp_path / "view.jpg", picture("red"))


def jpeg(colour):
    return cv2.imencode(".jpg", picture(colour, size=(240, 320)))[1].tobytes()


def show(view, data):
    (coming := view.with_name("coming")).write_bytes(data)
    coming.replace(view)


BLUE = jpeg("blue")
TORN = {
    "cut short": BLUE[: len(BLUE) * 2 // 3],
    "ended early": BLUE[: len(BLUE) * 2 // 3] + BLUE[-2:],
    "with a hole": BLUE[: len(BLUE) // 3] + BLUE[-len(BLUE) // 3 :],
}


def test_torn_frames_get_no_answer(bundle, view):
    show(view, jpeg("red"))
    with (
        mjpeg_camera(view) as camera,
        Service(bundle, camera.url, "--gear=r16-fp32", "--adapt=off") as service,
    ):
        wait_for(service.lines)
        for data in TORN.values():
            show(view, data)
            time.sleep(0.2)
        show(view, jpeg("green"))
        wait_for(lambda: service.lines()[-1]["label"] == "green")
        assert len({(line["label"], line["score"]) for line in service.lines()}) == 2


def test_a_camera_that_falls_silent_or_only_tears_goes_offline(bundle, view, monkeypatch, caplog):
    monkeypatch.setattr(feed, "SILENT_S", 0.6)
    other = film(view.with_name("other.jpg"), picture("blue"))
    with (
        mjpeg_camera(view) as tearing,
        mjpeg_camera(other) as freezing,
        mjpeg_camera(other) as well,
        closing(Classifier(bundle, gear="r16-fp32").stream(tearing.url, freezing.url, well.url)) as results,
    ):
        seen = set()
        wait_for(lambda: seen.add(next(results).source) or len(seen) == 3)
        show(view, TORN["cut short"])
        freezing.process.send_signal(signal.SIGSTOP)
        for camera, reason in ((tearing, "Its pictures arrive damaged"), (freezing, "It sends no pictures")):
            wait_for(
                lambda said=f"{camera.url} is offline. {reason}": next(results) and said in caplog.text, 4
            )
        freezing.kill()


@pytest.mark.slow
def test_the_reason_for_being_offline_is_in_latest_and_mqtt(bundle, view, tmp_path):
    small = film(tmp_path / "small.jpg", picture("blue", size=(30, 40)))
    with (
        mjpeg_camera(view, "secret") as locked,
        mjpeg_camera(small) as too_small,
        rtsp_camera("red") as rtsp,
        broker(tmp_path) as mosquitto,
        Subscriber(mosquitto.port) as heard,
    ):
        cameras = {
            "unplugged": (f"rtsp://127.0.0.1:{free_port()}/", "cannot be reached"),
            "wrong": (locked.url.replace("secret", "guess"), "Check the user, the password"),
            "anonymous": (locked.url.replace("admin:secret@", ""), "asks for a login"),
            "path": (rtsp.url + "ly", "no stream at this path"),
            "usb": ("/dev/video77", "no /dev/video77"),
            "small": (too_small.url, "reaches outside"),
        }
        text = "".join(f"[cameras.{name}]\nsource = '{source}'\n" for name, (source, _) in cameras.items())
        (config := tmp_path / "site.toml").write_text("regions.a = [0, 0, 80, 60]\n" + text)
        flags = "--gear=r16-fp32", "--http=0", f"--mqtt=127.0.0.1:{mosquitto.port}/t"
        with Service(bundle, "--config", config, *flags) as service:
            for name, (_, reason) in cameras.items():
                wait_for(lambda name=name, reason=reason: reason in "".join(heard.on(f"t/{name}/status")))
                assert (
                    reason in (latest := service.latest()[name])["reason"] and latest["status"] == "offline"
                )
                assert set(heard.on(f"t/{name}/availability")) == {"offline"}
            assert service.log().count("reaches outside") == 1

            too_small.kill()
            wait_for(lambda: service.log().count("small is offline") > 1)
            too_small.start()
            wait_for(lambda: service.log().count("reaches outside") == 2)
            assert "is online" not in service.log()  # not even until its first frame is cut

            too_small.kill()
            film(small, picture("blue"))
            too_small.start()
            wait_for(lambda: "online" in heard.on("t/small/availability"))
            wait_for(lambda: json.loads(heard.on("t/small/status")[-1])["reason"] is None)
            assert (service.latest()["small"]["status"], service.latest()["small"]["reason"]) == (
                "online",
                None,
            )


def test_videos_in_a_folder_are_named_as_skipped(cli, bundle, tmp_path):
    write_image(tmp_path / "in" / "a.png", picture("red"))
    write_video(tmp_path / "in" / "Clip.AVI", [picture("blue")] * 2)
    done = cli("run", bundle, tmp_path / "in")
    assert (done.code, len(done.out.splitlines())) == (0, 1) and "Skipped Clip.AVI" in done.err


FIRST_ANSWER = """
import site, sys, cv2
site.addsitedir(sys.argv[1])
from gearshift.runtime import Classifier

regions = {"top left": (0, 0, 0.5, 0.5), "bottom left": (0, 0.5, 0.5, 0.5)}
for sources in sys.argv[3:]:
    results = Classifier(sys.argv[2], gear="r16-fp32", regions=regions).stream(*sources.split())
    print(next(results).label, next(results).label, flush=True)
"""


def phone_video(folder):
    """Upright, it is red above blue. It is stored on its side, with a matrix that turns it clockwise."""
    stored = np.hstack([picture("red", size=(64, 48)), picture("blue", size=(64, 48))])
    path = folder / "phone.mp4"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, (96, 64))
    writer.write(stored)
    writer.release()
    data = bytearray(path.read_bytes())
    at = data.index(b"tkhd") + 44
    data[at : at + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    path.write_bytes(data)
    return path


def test_a_phones_video_is_upright(bundle, tmp_path):
    regions = {"top": (0, 0, 0.5, 0.5), "bottom": (0, 0.5, 0.5, 0.5)}
    results = Classifier(bundle, gear="r16-fp32", regions=regions).stream(phone_video(tmp_path))
    assert [result.label for result in results] == ["red", "blue"]


def test_the_oldest_opencv_turns_videos_alike_and_opens_cameras_beside_a_silent_one(bundle, view, tmp_path):
    with mjpeg_camera(view) as camera, socket.create_server(("127.0.0.1", 0)) as silent:
        cameras = f"http://127.0.0.1:{silent.getsockname()[1]}/ {camera.url}"
        arguments = sysconfig.get_path("purelib"), bundle, phone_video(tmp_path), cameras
        command = [program("timeout"), "9", old_opencv_python(), "-c", FIRST_ANSWER, *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            answers = [process.stdout.readline().strip() for _ in range(2)]
            process.terminate()
    assert answers == ["red blue", "red red"]
