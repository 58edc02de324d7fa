"""Ordinary GStreamer elements under NVIDIA's names, in each Python that has this folder on its path.

SITE_PACKAGES holds gearshift. Each pipeline that is opened is printed as Argus prints, by C. With DECODER,
the decoder "refuses" the stream, or the pipeline "aborts" or "hangs" after a few frames.
"""

import ctypes
import os
import site
import time

import cv2
import gi

gi.require_version("Gst", "1.0")
from gi.repository import Gst  # noqa: E402

site.addsitedir(os.environ["SITE_PACKAGES"])
from gearshift.devices.sources import gstreamer, pipeline_process  # noqa: E402

FATE = os.environ.get("DECODER")
Gst.init(None)
for theirs, ours in {
    "nvv4l2decoder": "avdec_h265" if FATE == "refuses" else "avdec_h264",
    "nvvidconv": "videoconvertscale",
}.items():
    Gst.Element.register(None, theirs, 0, Gst.ElementFactory.make(ours).__gtype__)

SENSOR = "videotestsrc is-live=true pattern=blue ! video/x-raw,framerate=[1/1,21/1] ! identity"
REWRITTEN = {
    "nvarguscamerasrc sensor-id=1": SENSOR,
    "(memory:NVMM)": "",
}
real = cv2.VideoCapture


def rewritten(pipeline):
    for theirs, ours in REWRITTEN.items():
        pipeline = pipeline.replace(theirs, ours)
    return pipeline


class Capture:
    def __init__(self, pipeline, api):
        libc = ctypes.CDLL(None)
        libc.printf(b"GST_ARGUS: %s\n", pipeline.rpartition("@")[2].encode())
        libc.fflush(None)
        self._real, self._frames = real(rewritten(pipeline), api), 0
        self.retrieve, self.release = self._real.retrieve, self._real.release

    def grab(self):
        self._frames += 1
        if self._frames > 5 and FATE in ("aborts", "hangs"):
            os.abort() if FATE == "aborts" else time.sleep(600)
        return self._real.grab()


cv2.VideoCapture, why_unbuildable = Capture, gstreamer.why_unbuildable
for module in (gstreamer, pipeline_process):
    module.why_unbuildable = lambda pipeline: why_unbuildable(rewritten(pipeline))
