"""GStreamer's RTSP server, for Debian's Python: rtsp.py PORT PATTERN PASSWORD WIDTH HEIGHT UDP_ONLY ENCODER.

PATTERN is one of videotestsrc's, or an H.264 video in an .mp4 file. ENCODER names one of ENCODERS.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

X264 = "x264enc tune=zerolatency speed-preset=ultrafast key-int-max=10"
ENCODERS = {
    "h264": f"{X264} ! rtph264pay",
    "gradual": f"{X264} intra-refresh=true ! rtph264pay",
    "untimed": "openh264enc gop-size=10 ! rtph264pay",
    "h265": "x265enc tune=zerolatency speed-preset=ultrafast key-int-max=10 ! rtph265pay",
}

port, pattern, password, width, height, udp_only, encoder = sys.argv[1:]
Gst.init(None)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
factory = GstRtspServer.RTSPMediaFactory()
video = (
    f'filesrc location="{pattern}" ! qtdemux ! rtph264pay'
    if pattern.endswith(".mp4")
    else f"videotestsrc is-live=true pattern={pattern} "
    f"! video/x-raw,format=I420,width={width},height={height},framerate=25/1 "
    f"! {ENCODERS[encoder]}"
)
factory.set_launch(f"( {video} name=pay0 pt=96 )")
if udp_only == "True":
    factory.set_protocols(GstRtsp.RTSPLowerTrans.UDP)
if password:
    token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
    token.set_string("media.factory.role", "admin")
    auth.add_basic(GstRtspServer.RTSPAuth.make_basic("admin", password), token)
    server.set_auth(auth)
    rights = "admin, media.factory.access=true, media.factory.construct=true"
    factory.add_role_from_structure(Gst.Structure.new_from_string(rights))
server.get_mount_points().add_factory("/live", factory)
server.attach(None)
GLib.MainLoop().run()
