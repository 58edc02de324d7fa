"""The CPU time that a 1080p camera of 25 frames a second costs at low rates, against a loop over OpenCV.

The gear is small, so that decoding is most of the work.
"""

import subprocess
import sys
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from common import CHECKOUT, WORK, data, python, report, resnet18_bundle, sized

from gearshift.devices.sources.files import read_video

sys.path.append(str(CHECKOUT / "tests"))
from servers import debian_python, mjpeg_camera, rtsp_camera

SIZE, FPS, SECONDS, TURNS = sized((1920, 1080), (320, 240)), 25, sized(12, 1), sized(3, 1)
KEY_FRAME_S, KILOBITS = 2, 4000  # as cameras commonly are set
WATCH_SCRIPT = """
import sys, time
from gearshift.runtime import Classifier
bundle, url, fps, seconds = sys.argv[1:]
results = Classifier(bundle, fps=float(fps), gear="r96-fp32", backend="cpu").stream(url)
next(results), next(results)
answers, start, cpu = 0, time.monotonic(), time.process_time()
while time.monotonic() - start < float(seconds):
    answers += bool(next(results))
print(*(amount / (time.monotonic() - start) for amount in (time.process_time() - cpu, answers)), flush=True)
"""
LOOP_SCRIPT = """
import sys, time, cv2
from gearshift.runtime import Classifier
bundle, url, fps, seconds = sys.argv[1:]
classifier, camera = Classifier(bundle, gear="r96-fp32", backend="cpu"), cv2.VideoCapture(url)
classifier(camera.read()[1])
answers, start, cpu = 0, time.monotonic(), time.process_time()
while (elapsed := time.monotonic() - start) < float(seconds):
    camera.grab()
    if elapsed * float(fps) > answers:
        answers += bool(classifier(camera.retrieve()[1]))
print(*(amount / elapsed for amount in (time.process_time() - cpu, answers)))
"""
ENCODE_SCRIPT = """
import sys, gi
gi.require_version("Gst", "1.0")
from gi.repository import Gst
Gst.init(None)
pipeline = Gst.parse_launch(sys.argv[1])
pipeline.set_state(Gst.State.PLAYING)
ends = Gst.MessageType.EOS | Gst.MessageType.ERROR
ending = pipeline.get_bus().timed_pop_filtered(Gst.CLOCK_TIME_NONE, ends)
pipeline.set_state(Gst.State.NULL)
sys.exit(ending.type != Gst.MessageType.EOS)
"""


def footage() -> tuple[Path, Path]:
    """The cockatoo: one JPEG, and a video."""
    folder, frames = WORK / "1080p", FPS * (SECONDS + 12)
    if not (video := folder / "camera.mp4").exists():
        folder.mkdir(exist_ok=True)
        for frame in islice(read_video(data("videos/cockatoo.mp4"), "video"), sized(None, 5)):
            cv2.imwrite(
                str(folder / f"{frame.number}.jpg"),
                cv2.resize(frame.picture, SIZE),
                [cv2.IMWRITE_JPEG_QUALITY, 85],
            )
        pipeline = (
            f'multifilesrc location="{folder}/%d.jpg" loop=true num-buffers={frames} '
            f'caps="image/jpeg,framerate={FPS}/1" ! jpegdec ! videoconvert ! x264enc tune=zerolatency '
            f"speed-preset=veryfast bitrate={KILOBITS} key-int-max={KEY_FRAME_S * FPS} "
            f'option-string=scenecut=0 ! mp4mux ! filesink location="{folder}/partial"'
        )
        subprocess.run([debian_python("import gi", "GStreamer"), "-c", ENCODE_SCRIPT, pipeline], check=True)
        (folder / "partial").rename(video)
    return folder / "0.jpg", video


def main() -> None:
    jpeg, video = footage()
    bundle = resnet18_bundle()
    with mjpeg_camera(jpeg) as mjpeg, rtsp_camera(str(video)) as rtsp:
        for name, camera, fps, target in (
            ("MJPEG", mjpeg, 2, "0.25x"),
            ("H.264", rtsp, 2, "0.6x"),
            ("H.264", rtsp, 0.4, ""),
        )[: sized(None, 2)]:
            runs = [
                [python(script, bundle, camera.url, fps, SECONDS) for script in (LOOP_SCRIPT, WATCH_SCRIPT)]
                for _ in range(TURNS)
            ]
            (then, _), (now, rate) = np.median(np.array(runs, float), 0)
            report(
                f"{name} at --fps {fps} ({rate:.2f} answered): {then:.1%} of a core to {now:.1%}",
                f"{now / then:.2f}x",
                target,
            )


if __name__ == "__main__":
    main()
