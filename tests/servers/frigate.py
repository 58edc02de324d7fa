"""A strict stand-in for Frigate 0.17, written from its documentation and source. No real Frigate runs.

Whatever a careful client would not send is noted in `complaints`.
"""

import json
import secrets
import ssl
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import cv2
import numpy as np

from servers import Subscriber, free_port

WIDTH, HEIGHT = 1280, 720


@dataclass
class Tracked:
    camera: str
    label: str
    frame: np.ndarray | None = None
    box: tuple = ()
    frame_time: float = 0
    has_ended: bool = False
    saved: tuple = ()  # which of "clean", "snapshot" and "thumbnail"
    sub_label: list | None = None


class Frigate:
    def __init__(self, broker_port, login=None, tls=None, prefix="frigate", is_admin=True):
        self.port, self.login, self.is_admin = free_port(), login, is_admin
        self._tls, self._prefix, self._mqtt = tls, prefix, Subscriber(broker_port, topic=prefix)
        self.objects, self.tokens, self.complaints, self.fetches = {}, set(), [], []
        self.posts = defaultdict(list)  # by object: the label, the score and the time
        self.cameras = {"feeder": ["person", "bird", "dog"], "door": ["person"]}  # with what each tracks
        secret = f"{login[0]}:{login[1]}@" if login else ""
        self.url = f"http{'s' * bool(tls)}://{secret}127.0.0.1:{self.port}"

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler, bind_and_activate=False)
        self._server.frigate, self._server.request_queue_size = self, 64
        self._server.server_bind()
        self._server.server_activate()
        if self._tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self._tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def stop(self):
        self.tokens.clear()
        self._server.shutdown()
        self._server.server_close()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
        self._mqtt.__exit__()

    def see(
        self, name, picture, at=(600, 300), around=(128, 128, 128), camera="feeder", label="bird", tell=True
    ):
        """A better picture of an object, at a place in a frame of another colour."""
        is_new = name not in self.objects
        tracked = self.objects.setdefault(name, Tracked(camera, label))
        (x, y), (height, width) = at, picture.shape[:2]
        frame = np.empty((HEIGHT, WIDTH, 3), np.uint8)
        frame[:] = np.tile(np.uint8(around), (WIDTH, 1))
        frame[y : y + height, x : x + width] = picture
        tracked.frame, tracked.box, tracked.frame_time = frame, (x, y, x + width, y + height), time.time()
        if tell:
            self.tell(name, "new" if is_new else "update")

    def end(self, name, saved=("thumbnail",), tell=True):
        self.objects[name].has_ended, self.objects[name].saved = True, saved
        if tell:
            self.tell(name, "end")

    def tell(self, name, kind="update"):
        tracked = self.objects[name]
        after = {
            "id": name,
            "camera": tracked.camera,
            "label": tracked.label,
            "sub_label": tracked.sub_label,
            "frame_time": time.time(),
            "box": [0, 0, 50, 50],  # it has moved on since its best frame
            "false_positive": False,
            "has_snapshot": "snapshot" in tracked.saved,
            "snapshot": {"frame_time": tracked.frame_time, "box": tracked.box, "score": 0.8},
        }
        self._mqtt.publish(
            f"{self._prefix}/events", json.dumps({"type": kind, "before": after, "after": after})
        )

    def labels(self, name):
        return [label for label, _, _ in self.posts[name]]

    def config(self):
        detect = {"width": WIDTH, "height": HEIGHT}
        cameras = {
            name: {"detect": detect, "objects": {"track": each}} for name, each in self.cameras.items()
        }
        return {"mqtt": {"topic_prefix": self._prefix}, "cameras": cameras}

    def picture(self, tracked, file, query):
        if file == "snapshot.jpg" and not tracked.has_ended:
            if (query.get("bbox"), query.get("timestamp")) != ("0", "0"):
                self.complaints.append(f"a picture with overlays: {query}")
            return _padded(tracked) if query.get("crop") == "1" else tracked.frame
        if file == "snapshot.jpg" and "snapshot" in tracked.saved:  # the query no longer counts
            return cv2.rectangle(tracked.frame.copy(), tracked.box[:2], tracked.box[2:], (255, 255, 255), 2)
        if file == "snapshot-clean.webp" and "clean" in tracked.saved:
            return tracked.frame
        if file == "thumbnail.jpg" and "thumbnail" in tracked.saved:
            rows, columns, _ = (padded := _padded(tracked)).shape
            return cv2.resize(padded, (175 * columns // rows, 175), interpolation=cv2.INTER_AREA)
        return None


def _padded(tracked):
    left, top, right, bottom = tracked.box
    side = max(300, 4 * int(1.1 * max(right - left, bottom - top) / 4))
    x = np.clip(int((left + right - side) / 2), 0, max(WIDTH - side, 0))
    y = np.clip(int((top + bottom - side) / 2), 0, max(HEIGHT - side, 0))
    return tracked.frame[y : y + side, x : x + side]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        frigate, url = self.server.frigate, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if not self._is_allowed():
            return self._reply(401)
        match url.path.split("/")[1:]:
            case ["api", "config"]:
                return self._reply(200, json.dumps(frigate.config()).encode())
            case ["api", "events", name, file] if query.keys() <= {
                "crop",
                "bbox",
                "timestamp",
                "quality",
                "height",
            }:
                frigate.fetches.append((name, file))
                picture = (
                    frigate.picture(frigate.objects[name], file, query) if name in frigate.objects else None
                )
                if picture is None:
                    return self._reply(404)
                quality = [cv2.IMWRITE_JPEG_QUALITY, int(query.get("quality", 70))] * file.endswith("jpg")
                return self._reply(200, cv2.imencode(file, picture, quality)[1].tobytes())
        frigate.complaints.append(f"GET {self.path}")
        return self._reply(404)

    def do_POST(self):
        frigate, body = self.server.frigate, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/api/login":
            if (body["user"], body["password"]) != frigate.login:
                return self._reply(401)
            frigate.tokens.add(token := secrets.token_hex())
            return self._reply(200, cookie=f"frigate_token={token}; HttpOnly; Path=/")
        if not (self._is_allowed() and frigate.is_admin):
            return self._reply(403 if self._is_allowed() else 401)
        match self.path.split("/")[1:], body, self.headers["Content-Type"]:
            case ["api", "events", name, "sub_label"], {
                "subLabel": str(label),
                "subLabelScore": score,
                **rest,
            }, "application/json" if 0 < len(label) <= 100 and 0 < score <= 1 and not rest:
                if not (tracked := frigate.objects.get(name)) or (tracked.has_ended and not tracked.saved):
                    return self._reply(404)
                tracked.sub_label = [label, score]
                frigate.posts[name].append((label, score, time.monotonic()))
                return self._reply(200, b'{"success": true}')
        frigate.complaints.append(f"POST {self.path} {body}")
        return self._reply(422)

    def _is_allowed(self):
        frigate = self.server.frigate
        return (
            not frigate.login
            or self.headers.get("Authorization", "").removeprefix("Bearer ") in frigate.tokens
        )

    def _reply(self, status, body=b"", cookie=None):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        if cookie:
            self.send_header("Set-Cookie", cookie)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
