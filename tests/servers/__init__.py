"""Real cameras, a real broker and the real command, each a process on loopback."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

HERE = Path(__file__).parent
DEBIAN_PYTHON = "/usr/bin/python3"
GEARSHIFT = Path(sys.executable).with_name("gearshift")


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("GEARSHIFT_CI") else pytest.skip)(
            f"{what} is not installed; .ci/run lists it"
        )
    return present


def program(name):
    return require(shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin"), name)


def debian_python(code, what):
    require(
        Path(DEBIAN_PYTHON).exists()
        and not subprocess.run([DEBIAN_PYTHON, "-c", code], capture_output=True).returncode,
        what,
    )
    return DEBIAN_PYTHON


def home_assistant_python():
    return require(os.environ.get("GEARSHIFT_HOME_ASSISTANT_PYTHON"), "Home Assistant")


def old_opencv_python():
    """Debian's, with its OpenCV and GStreamer. It must be able to import this environment's packages."""
    same_python = f"import cv2, sys; assert sys.version_info[:2] == {sys.version_info[:2]}"
    return debian_python(same_python, "python3-opencv for this version of Python")


def wait_for(condition, seconds=40):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, port, *command):
        self.port, self._command = port, list(map(str, command))

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(self._listening)
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill

    def _listening(self):
        assert self.process.poll() is None, self._command
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def mjpeg_camera(file, password=""):
    """Films whichever JPEG is at `file`."""
    camera = Server(port := free_port(), sys.executable, "-S", HERE / "mjpeg.py", port, file, password)
    camera.url = f"http://{f'admin:{password}@' * bool(password)}127.0.0.1:{port}/video"
    return camera


def rtsp_camera(pattern, password="", size=(320, 240), udp_only=False, encoder="h264"):
    """Films one of videotestsrc's patterns, with a key frame every 0.4 s."""
    python = debian_python("import gi; gi.require_version('GstRtspServer', '1.0')", "GStreamer's RTSP server")
    camera = Server(
        port := free_port(), python, HERE / "rtsp.py", port, pattern, password, *size, udp_only, encoder
    )
    camera.url = f"rtsp://{f'admin:{password}@' * bool(password)}127.0.0.1:{port}/live"
    return camera


def broker(folder, *settings):
    port = free_port()
    lines = [f"listener {port} 127.0.0.1", "user root", *(settings or ["allow_anonymous true"])]
    (config := folder / f"mosquitto-{port}.conf").write_text("\n".join(lines) + "\n")
    return Server(port, program("mosquitto"), "-c", config)


def _text(sent):
    return sent.payload if sent.topic.endswith("/picture") else sent.payload.decode(errors="replace")


def retained(port):
    """All that a broker keeps."""
    with Subscriber(port) as heard:
        heard.publish("end", b"")
        wait_for(lambda: heard.on("end"))
    return {topic: payload for topic, payload in heard.messages if payload}


def self_signed(folder, subject, *options):
    """The certificate and its key."""
    files = folder / "certificate.pem", folder / "key.pem"
    make = [
        program("openssl"),
        *["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"],
    ]
    out = "-out", files[0], "-keyout", files[1]
    subprocess.run([*make, "-subj", subject, *options, *out], check=True, capture_output=True)
    return files


class Subscriber:
    """Hears every topic, unless one is named."""

    def __init__(self, port, login=None, authority=None, topic="#"):
        self.messages, subscribed = [], []
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        if login:
            client.username_pw_set(*login)
        if authority:
            client.tls_set(str(authority))
        client.reconnect_delay_set(0.1, 0.1)
        client.on_connect = lambda *_: client.subscribe(topic)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.on_message = lambda _, __, sent: self.messages.append((sent.topic, _text(sent)))
        client.connect("127.0.0.1", port)
        client.loop_start()
        wait_for(lambda: subscribed)

    def publish(self, topic, payload, **options):
        self._client.publish(topic, payload, **options)

    def on(self, topic):
        return [payload for heard, payload in self.messages if heard == topic]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()


class HomeAssistant:
    """The real one, which keeps its entities in `folder` from one start to the next."""

    def __init__(self, folder, broker_port):
        self._command = [home_assistant_python(), "-I", HERE / "home_assistant.py", folder, str(broker_port)]

    def __enter__(self):
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        return self

    def ask(self):
        """`states` by each entity's full name, their `history`, and what MQTT's `complaints` were."""
        print(file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def states(self):
        return {name: each["state"] for name, each in self.ask()["states"].items()}

    def __exit__(self, *_):
        try:
            self._process.communicate(timeout=60)
        finally:
            self._process.kill()


class Service:
    """`gearshift run`, with JSON lines on stdout."""

    def __init__(self, *arguments, program=GEARSHIFT, command="run", jsonl="-", **environment):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        command = [program, command, *map(str, arguments), *["--jsonl", jsonl] * bool(jsonl)]
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(command, stdout=out, stderr=err, env=os.environ | environment)

    def lines(self):
        return [json.loads(line) for line in self.printed().split("\n")[:-1]]

    def printed(self):
        return self._out.read_text()

    def log(self):
        return self._err.read_text()

    def url(self):
        def announced():
            assert self.process.poll() is None, self.log()
            return re.search(r"(?:Preview|Console): (\S+)", self.log())

        return wait_for(announced)[1]

    def get(self, path, body=None, **headers):
        """The status and the body. With a `body` it is a POST."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(urllib.request.Request(self.url() + path, body, headers), timeout=40) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as reply:
            return reply.code, reply.read()

    def latest(self):
        return json.loads(self.get("latest")[1])

    def megabytes(self):
        """Those that are resident."""
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGESIZE") / 1e6

    def threads_and_handles(self):
        return tuple(len(os.listdir(f"/proc/{self.process.pid}/{name}")) for name in ("task", "fd"))  # noqa: PTH208

    def connections_to(self, url):
        """The local addresses of its open connections to a server."""
        proc, port = Path(f"/proc/{self.process.pid}"), f":{urllib.parse.urlsplit(url).port:04X}"
        own = {os.path.realpath(handle).rpartition(":")[2] for handle in (proc / "fd").iterdir()}
        rows = map(str.split, (proc / "net/tcp").read_text().splitlines())
        return {row[1] for row in rows if row[2].endswith(port) and f"[{row[9]}]" in own}

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(20)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()
