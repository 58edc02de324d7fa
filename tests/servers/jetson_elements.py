"""The command under Debian's OpenCV, with ordinary GStreamer elements under NVIDIA's names.

jetson_elements.py SITE_PACKAGES ARGUMENT... Each pipeline that is opened is printed as Argus prints, by C.
"""

import ctypes
import os
import site
import sys

import cv2
import gi

gi.require_version("Gst", "1.0")
from gi.repository import Gst  # noqa: E402

site.addsitedir(sys.argv.pop(1))
from gearshift.cli import main  # noqa: E402
from gearshift.devices.sources import gstreamer, routes  # noqa: E402

Gst.init(None)
for theirs, ours in {"nvv4l2decoder": "avdec_h264", "nvvidconv": "videoconvertscale"}.items():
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


def capture(target="", api=cv2.CAP_ANY, *options):
    if api == cv2.CAP_GSTREAMER:
        libc = ctypes.CDLL(None)
        libc.printf(b"GST_ARGUS: %s\n", target.rpartition("@")[2].encode())
        libc.fflush(None)
        if os.environ.get("DECODER") == "refuses":  # with a real mismatch, OpenCV 4.6 now and then deadlocks
            return real()
    return real(rewritten(target), api, *options) if target else real()


cv2.VideoCapture = capture
routes.why_unbuildable = lambda pipeline: gstreamer.why_unbuildable(rewritten(pipeline))
main()
