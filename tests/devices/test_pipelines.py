"""A Jetson's pipelines, run by real GStreamer with ordinary elements in place of NVIDIA's."""

import re
import signal
import sysconfig
from contextlib import closing

import pytest
from servers import HERE, Service, old_opencv_python, rtsp_camera, wait_for

from gearshift.core.box import Box
from gearshift.devices.camera_config import CameraConfig, Demand, Region
from gearshift.devices.sources.cameras import UsbCamera
from gearshift.runtime import Classifier


@pytest.fixture
def jetson(bundle, tmp_path):
    paths = f"PYTHONPATH={HERE / 'jetson'} SITE_PACKAGES={sysconfig.get_path('purelib')}"
    command = f"{paths} exec {old_opencv_python()} -c 'from gearshift.cli import main; main()'"
    (program := tmp_path / "gearshift").write_text(f'#!/bin/sh\n{command} "$@"')
    program.chmod(0o755)

    def run(*arguments, **environment):
        return Service(bundle, "--gear=r16-fp32", "--adapt=off", *arguments, program=program, **environment)

    return run


def pipelines(service):
    return re.findall(r"GST_ARGUS: (.*)", service.log())


def test_csi_asks_for_a_rate_that_the_sensor_has_and_keeps_stdout_clean(jetson):
    with jetson("csi://1", "--capture-size", "160x120") as service:
        wait_for(service.lines)
        assert service.stop() == 0
        assert {(line["source"], line["label"]) for line in service.lines()} == {("csi://1", "blue")}
        assert "framerate=20/1" in pipelines(service)[-1] and "videoconvert" not in service.log()
        assert "not film 30 frames a second at this size, so it films 20" in service.log()


@pytest.mark.slow
def test_frames_are_shrunk_in_the_pipeline_as_a_reload_asks(jetson, tmp_path):
    def configure(fps, region):
        config.write_text(f"fps = {fps}\n[cameras.a]\nsource = '{camera.url}'\nregions.right = {region}")

    config = tmp_path / "site.toml"
    with rtsp_camera("red", 'a" ! b', size=(1280, 720)) as camera:
        configure(5, [640, 0, 640, 720])
        with jetson("--config", config) as service:
            lines = wait_for(lambda: service.lines()[:8] if service.lines()[7:] else None)
            assert pipelines(service)[-1].endswith(
                "nvv4l2decoder ! nvvidconv ! "
                "video/x-raw,format=BGRx,width=640,height=360 ! appsink drop=true max-buffers=1 sync=false"
            )
            assert {line["label"] for line in lines} == {"red"}

            configure(20, [1200, 700, 80, 20])
            service.process.send_signal(signal.SIGHUP)
            wait_for(lambda: re.search("width=1280,height=720", pipelines(service)[-1]))
            before = len(service.lines())
            wait_for(lambda: service.lines()[before + 3 :])
            assert "warning" not in service.log()


@pytest.mark.slow
def test_a_stream_that_carries_no_timing(jetson):
    with rtsp_camera("red", encoder="untimed") as camera, jetson(camera.url, "--fps=5") as service:
        assert wait_for(lambda: service.lines()[5:])[0]["label"] == "red"
        assert "warning" not in service.log()


@pytest.mark.parametrize("fate", ["aborts", "hangs"])
@pytest.mark.slow
def test_a_pipeline_that_aborts_or_hangs_is_started_again(jetson, fate):
    with jetson("csi://1", "--capture-size", "160x120", DECODER=fate) as service:
        wait_for(lambda: service.lines() and service.lines()[-1]["frame"] > 6)
        assert service.stop() == 0


@pytest.mark.slow
@pytest.mark.parametrize(("decoder", "udp"), [("refuses", False), ("works", True)])
def test_ffmpeg_reads_what_the_hardware_cannot_and_what_may_lose_parts_of_frames(jetson, decoder, udp):
    with rtsp_camera("red", udp_only=udp) as camera, jetson(camera.url, DECODER=decoder) as service:
        assert wait_for(service.lines)[0]["label"] == "red"
        assert service.log().count("so FFmpeg does, on the CPU") == 1


def test_ffmpeg_reads_a_camera_that_speaks_only_udp(bundle):
    classifier = Classifier(bundle, gear="r16-fp32")
    with rtsp_camera("red", udp_only=True) as camera, closing(classifier.stream(camera.url)) as results:
        assert next(results).label == "red"


@pytest.mark.slow
def test_a_pipeline_that_fails_says_why_without_its_secrets(jetson):
    reasons = {
        "videotestsrc ! nosuchthing": 'cannot be built: no element "nosuchthing"',
        "videotestsrc pattern=s3cret ! queue": 'cannot be built: could not set property "pattern"',
        "filesrc location=/no/s3cret ! decodebin": "gives no pictures: Resource not found",
        "csi://0": "come with the package nvidia-l4t-gstreamer",
    }
    with jetson(*reasons, "videotestsrc is-live=true pattern=green ! video/x-raw,width=64") as service:
        wait_for(lambda: service.log().count("is offline") == len(reasons) and service.lines())
        ours = "\n".join(line for line in service.log().splitlines() if not line.startswith("GST_ARGUS"))
        assert service.lines()[0]["label"] == "green"
    assert [reason for reason in reasons.values() if reason not in ours] == [] and "s3cret" not in ours


def test_a_usb_cameras_jpegs_go_to_the_decoder_first(monkeypatch, tmp_path):
    monkeypatch.setattr("gearshift.devices.sources.cameras.has_element", lambda name: True)
    (device := tmp_path / 'a" ! b').touch()
    hardware, plain = UsbCamera("usb", (1920, 1080), str(device)).routes(Demand(side=256), None)
    assert (
        'a\\" ! b" io-mode=2 ! image/jpeg,width=1920,height=1080 ! nvv4l2decoder mjpeg=1' in hardware.target
    )
    assert "BGRx,width=640,height=360" in hardware.target and plain.target == str(device) and plain.warning


@pytest.mark.parametrize(
    ("boxes", "rotate", "size"),
    [
        ([], 0, (640, 360)),
        ([(0, 0, 1000, 448), (0, 0, 0.5, 0.5)], 0, (960, 540)),
        ([(0, 0, 250, 250)], 0, (1920, 1080)),
        ([(0, 1472, 1080, 448)], 90, (960, 540)),
    ],
)
def test_every_region_keeps_the_pixels_that_the_largest_gear_reads(boxes, rotate, size):
    view = CameraConfig({str(box): Region(Box(*box)) for box in boxes}, rotate)
    assert Demand(view, 224).least_size((1920, 1080)) == size
