"""A frame that is damaged, or built on one that was, gets no answer. Every other frame does."""

import io
import threading
import time
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice, product

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from gearshift.export.samples import sample_photos
from gearshift.runtime import Classifier, GearshiftError

SCENE = cv2.resize(sample_photos()[1], (400, 300))
FRAMES, KEY_EVERY, HURT = 60, 10, 23
FILM = [SCENE[at : at + 192, 2 * at : 2 * at + 256] for at in range(FRAMES)]
X264 = f"keyint={KEY_EVERY}:scenecut=0:threads=1"
ENCODINGS = {
    "camera": ("libx264", "ts", {"tune": "zerolatency", "profile": "baseline", "x264-params": X264}),
    "gradual": ("libx264", "mkv", {"tune": "zerolatency", "x264-params": f"{X264}:intra-refresh=1"}),
    "b frames": ("libx264", "mp4", {"x264-params": f"{X264}:b-adapt=0:cqm=jvt"}),
    "h265": ("libx265", "mp4", {"tune": "zerolatency", "x265-params": f"keyint={KEY_EVERY}:log-level=none"}),
    "mjpeg": ("mjpeg", "avi", {"qmax": "3"}),
}
HARMS = {
    "cut short": lambda data: data[: len(data) // 2],
    "with a hole": lambda data: data[: len(data) // 3] + data[-len(data) // 3 :],
    "lost": lambda data: b"",
}


def write(folder, encoding, harm=None):
    codec, suffix, options = ENCODINGS[encoding]
    path = folder / f"{harm}.{suffix}"
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, 25, options, width=256, height=192)
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        frames = [av.VideoFrame.from_ndarray(np.ascontiguousarray(each), "bgr24") for each in FILM]
        packets = [packet for frame in (*frames, None) for packet in stream.encode(frame)]
        hurt = HURT - 2 * (encoding == "b frames")  # the frame that the next ones are built on
        for at, packet in enumerate(packets):
            if harm and at == hurt:
                whole, packet = packet, av.Packet(HARMS[harm](bytes(packet)))
                packet.stream, packet.time_base = stream, Fraction(1, 25)
                packet.pts, packet.dts = whole.pts, whole.dts
            if packet.size:
                file.mux(packet)
    return path


@pytest.fixture(scope="module")
def classifier(bundle):
    with Classifier(bundle, gear="r64-fp32", adapt="off") as classifier:
        yield classifier


def scores(results):
    return {round(25 * each.time): each.score for each in results}


# FFmpeg's H.265 decoder does not notice all damage within a frame.
@pytest.mark.parametrize(
    ("encoding", "harm"),
    [pair for pair in product(ENCODINGS, HARMS) if pair[0] != "h265" or pair[1] == "lost"],
)
def test_every_answer_for_a_damaged_video_is_that_of_the_whole_one(classifier, tmp_path, encoding, harm):
    whole = scores(classifier.stream(write(tmp_path, encoding)))
    damaged = scores(classifier.stream(write(tmp_path, encoding, harm)))
    assert list(whole) == list(range(FRAMES))
    assert damaged.items() < whole.items()
    healed = 4 * KEY_EVERY if encoding == "gradual" else 3 * KEY_EVERY
    assert damaged.keys() >= {*range(HURT - 6), *range(healed + 1, FRAMES)}


def test_a_live_camera_gives_no_answer_for_them_either(classifier, tmp_path):
    whole = {each.score for each in classifier.stream(write(tmp_path, "camera"))}
    data = write(tmp_path, "camera", "lost").read_bytes()

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            for piece in np.array_split(np.frombuffer(data, np.uint8), FRAMES):
                self.wfile.write(piece.tobytes())
                time.sleep(0.02)

    with HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        results = classifier.stream(f"http://127.0.0.1:{server.server_port}/")
        seen = set()
        for result in islice(results, FRAMES):
            seen.add(result.score)
            if result.frame > 4 * KEY_EVERY:
                break
        results.close()
    assert len(seen) > 3 and seen <= whole


def test_a_progressive_photo_that_has_lost_a_whole_scan_is_refused(classifier, tmp_path):
    Image.fromarray(SCENE).save(file := io.BytesIO(), "JPEG", progressive=True)
    scans = file.getvalue().split(b"\xff\xc4")  # each has its own table
    for lost in range(3, len(scans) - 1):
        (path := tmp_path / "photo.jpg").write_bytes(b"\xff\xc4".join(scans[:lost] + scans[lost + 1 :]))
        with pytest.raises(GearshiftError, match="Cannot read"):
            classifier(path)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_a_photo_that_has_lost_its_middle_is_refused(classifier, tmp_path, options):
    Image.fromarray(SCENE).save(file := io.BytesIO(), "JPEG", quality=90, **options)
    data, path = file.getvalue(), tmp_path / "photo.jpg"
    trailer = b"a phone's short video \xff\xd9"
    path.write_bytes(data + trailer)
    assert classifier(path).score == pytest.approx(classifier(Image.open(file)).score)
    path.write_bytes(data[: len(data) // 2] + data[len(data) * 11 // 20 :] + trailer)
    with pytest.raises(GearshiftError, match="Cannot read"):
        classifier(path)
