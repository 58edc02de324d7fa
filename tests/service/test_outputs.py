"""MQTT and HTTP, with Mosquitto and Chromium."""

import itertools
import json
import re
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from helpers import edit_manifest, film, picture
from prometheus_client.parser import text_string_to_metric_families
from servers import (
    GEARSHIFT,
    Service,
    Subscriber,
    broker,
    free_port,
    mjpeg_camera,
    program,
    retained,
    self_signed,
    wait_for,
)

from gearshift.bundle.reader import Bundle
from gearshift.devices.camera_config import CameraConfig
from gearshift.devices.sources import Stream
from gearshift.runtime.events.event import Event, EventSettings
from gearshift.runtime.types import CameraStatus
from gearshift.service.mqtt.broker import Broker
from gearshift.service.sinks import mqtt
from gearshift.service.sinks.contract import QueuedGuard, Sink
from gearshift.service.state import SiteState

HOSTILE = '../a/#+"<script>alert(1)</script>'


@pytest.fixture
def view(tmp_path):
    return film(tmp_path / "view.jpg", picture("red"))


@pytest.fixture
def camera(view):
    with mjpeg_camera(view) as camera:
        yield camera


def site(folder, **sources):
    text = "".join(f"[cameras.{json.dumps(name)}]\nsource = '{url}'\n" for name, url in sources.items())
    (folder / "site.toml").write_text(f"gear = 'r16-fp32'\ndebounce = 0.1\n{text}")
    return "--config", folder / "site.toml"


def labels(payloads):
    return [json.loads(payload)["label"] for payload in payloads]


@pytest.mark.slow
def test_mqtt_through_a_restart_of_the_broker(bundle, camera, view, tmp_path):
    config = site(tmp_path, **{HOSTILE: camera.url})
    with (
        broker(tmp_path) as mosquitto,
        Subscriber(mosquitto.port) as heard,
        Service(bundle, *config, "--mqtt", f"mqtt://127.0.0.1:{mosquitto.port}/home/yard") as service,
    ):

        def label_sensors():
            configs = [json.loads(text) for to, text in heard.messages if to.endswith("/config")]
            return [each for each in configs if each["name"] == "Label"]

        sensor = wait_for(label_sensors)[0]
        state = sensor["state_topic"]
        assert sensor["device"]["name"] == HOSTILE and re.fullmatch(r"home/yard/[^/#+]+/label", state)
        wait_for(lambda: "red" in labels(heard.on(state)))
        assert [heard.on(each["topic"])[-1] for each in sensor["availability"]] == ["online", "online"]

        mosquitto.kill()
        wait_for(lambda: "is not connected" in service.log())
        film(view, picture("blue"))
        wait_for(lambda: service.lines()[-1]["label"] == "blue")
        mosquitto.start()
        wait_for(lambda: "blue" in labels(heard.on(state)))

        assert service.stop() == 0
        wait_for(lambda: heard.on("home/yard/availability")[-1] == "offline")
        last = json.loads(heard.on(state.replace("/label", "/events"))[-1])
        assert (last["event"], last["label"], last["source"]) == ("end", "blue", HOSTILE)
        assert labels(heard.on(state))[-1] == "none"


def test_mqtt_with_tls_a_password_and_a_last_will(bundle, camera, tmp_path):
    users, password = tmp_path / "users", "p@ss/w#rd"
    certificate, key = self_signed(tmp_path, "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", users, "cam", password], check=True)
    settings = f"certfile {certificate}", f"keyfile {key}", f"password_file {users}"
    with (
        broker(tmp_path, *settings) as mosquitto,
        Subscriber(mosquitto.port, ("cam", password), certificate) as heard,
    ):
        config = tmp_path / "site.toml"
        config.write_text(f"mqtt = 'mqtts://cam:${{SECRET}}@127.0.0.1:{mosquitto.port}/t'")
        arguments = bundle, camera.url, "--config", config
        with (
            Service(*arguments, SECRET=password) as untrusting,
            Service(*arguments, "--mqtt-ca", certificate, SECRET="p@ss") as refused,
        ):
            wait_for(lambda: "certificate verify failed" in untrusting.log() and untrusting.lines())
            wait_for(lambda: "Not authorized" in refused.log() and refused.lines())
            assert not heard.messages and "p@ss" not in untrusting.log() + refused.log()
        with Service(*arguments, "--mqtt-ca", certificate, SECRET=password):
            wait_for(lambda: heard.on("t/availability") == ["online"])
        wait_for(lambda: heard.on("t/availability") == ["online", "offline"])  # it was killed


@pytest.mark.slow
def test_a_blocked_broker_holds_up_neither_answers_nor_the_end(bundle, camera, view, tmp_path):
    with (
        broker(tmp_path) as mosquitto,
        Service(
            bundle, camera.url, f"--mqtt=127.0.0.1:{mosquitto.port}", "--debounce=0", "--http=0"
        ) as service,
    ):
        wait_for(lambda: "Connected" in service.log() and service.lines())
        mosquitto.process.send_signal(signal.SIGSTOP)
        for colour in ("green", "blue"):
            film(view, picture(colour))
            wait_for(lambda colour=colour: service.lines()[-1]["label"] == colour)
        wait_for(lambda: json.loads(service.get("health")[1])["failing_outputs"] == {"mqtt": "it is stuck"})
        assert service.stop() == 0
        assert re.search(r"Dropped \d+ items meant for mqtt", service.log())


def mqtt_sink(port):
    return closing(QueuedGuard(mqtt.Mqtt(Broker(f"127.0.0.1:{port}/t", None, "service"), True), waits=False))


@pytest.mark.slow
def test_the_state_is_right_after_an_outage_that_overfills_the_queue(bundle, tmp_path, monkeypatch):
    reasons = itertools.count()
    monkeypatch.setattr(mqtt, "QUEUED_MESSAGES", 4)
    mosquitto, state = broker(tmp_path), SiteState()
    streams = [Stream(name, [], CameraConfig(), True) for name in ("busy", "steady")]
    state.set_up(streams, {None: SimpleNamespace(bundle=Bundle(bundle))}, EventSettings({}), set())
    with mqtt_sink(mosquitto.port) as queue:
        queue.sink.start()
        for camera in ("busy", "steady", *["busy"] * 10):
            state.update(CameraStatus(camera, "online", str(next(reasons))))
            queue.deliver(state)
        with mosquitto, Subscriber(mosquitto.port) as heard:
            assert set(wait_for(lambda: heard.on("t/steady/availability"))) == {"online"}


def test_a_queue_keeps_the_newest_and_counts_the_rest():
    class Stuck(Sink):
        name, wants, got, entered, freed = "stuck", (int,), [], threading.Event(), threading.Event()

        def backlog(self):
            return 3

        def send(self, item):
            self.entered.set()
            self.freed.wait()
            self.got.append(item)

    queue = QueuedGuard(sink := Stuck(), waits=False)
    for item in range(100):
        queue.deliver(item)
        sink.entered.wait()
    sink.freed.set()
    queue.close()
    assert (sink.got, queue.dropped) == ([0, 97, 98, 99], 96)


@pytest.mark.slow
def test_a_reader_that_never_reads_does_not_hold_up_the_end(bundle, camera):
    regions = [f"--region=r{n}=0,0,1,1" for n in range(64)]
    command = [GEARSHIFT, "run", bundle, camera.url, "--gear", "r16-fp32", "--jsonl", "-", *regions]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert any("fallen behind" in line for line in process.stderr)
        process.terminate()
        assert process.wait(20) == 0


def test_http(own_bundle, camera, tmp_path):
    edit_manifest(own_bundle, lambda manifest: manifest.update(labels=["<img src=x>", "green", "blue"]))
    config = site(tmp_path, **{HOSTILE: camera.url, "dead": f"http://127.0.0.1:{free_port()}/"})
    with Service(own_bundle, *config, "--http", 0, "--region", "<b>=0,0,40,30") as service:
        wait_for(lambda: b"gearshift_events_total{" in service.get("metrics")[1])
        latest = service.latest()
        assert service.url().startswith("http://127.0.0.1:")
        assert latest[HOSTILE]["results"][0]["label"] == "<img src=x>"
        assert (latest[HOSTILE]["size"], latest[HOSTILE]["regions"]) == ([80, 60], {"<b>": [0, 0, 40, 30]})
        assert (latest["dead"]["status"], latest["dead"]["results"]) == ("offline", [])

        status, health = service.get("health")
        assert (status, json.loads(health)["cameras"]) == (503, {HOSTILE: "online", "dead": "offline"})
        families = text_string_to_metric_families(service.get("metrics")[1].decode())
        samples = {(each.name, each.labels.get("camera")): each.value for f in families for each in f.samples}
        assert samples["gearshift_camera_online", HOSTILE] == samples["gearshift_events_total", HOSTILE] == 1
        assert samples["gearshift_camera_online", "dead"] == 0 < samples["gearshift_answers_total", HOSTILE]

        jpeg = np.frombuffer(service.get("picture")[1], np.uint8)
        assert np.abs(cv2.imdecode(jpeg, cv2.IMREAD_COLOR).astype(int) - picture("red")).mean() < 5
        assert service.get("picture?camera=dead")[0] == 404
        assert service.get("latest", Host="elsewhere.example")[0] == 403
        assert service.get("latest", Host="LOCALHOST:80")[0] == 200

        recent = json.loads(service.get("recent")[1])
        assert [(each["camera"], each["label"]) for each in recent["events"]] == [(HOSTILE, "<img src=x>")]
        jpeg = np.frombuffer(service.get(f"picture?event={recent['events'][0]['id']}")[1], np.uint8)
        assert cv2.imdecode(jpeg, cv2.IMREAD_COLOR).shape == (30, 40, 3)
        history = wait_for(lambda: json.loads(service.get("recent")[1])["history"])
        assert history[0]["gear"] == "r16-fp32" and 0 < history[0]["load"] < 1


def test_an_overload_shows_everywhere_with_the_rate_that_is_possible(bundle, camera):
    regions = [f"--region=r{n}=0,0,1,1" for n in range(64)]
    with Service(bundle, camera.url, "--gear=r256-fp32", "--fps=200", "--http=0", *regions) as service:
        wait_for(lambda: "frames a second are possible" in service.log())
        wait_for(lambda: b"gearshift_overloaded 1" in service.get("metrics")[1])
        status, health = service.get("health")
        assert status == 200 and json.loads(health)["overloaded"] and service.lines()[-1]["late"]
        possible = float(re.search(rb"^gearshift_possible_fps (.*)", service.get("metrics")[1], re.M)[1])
        assert 0 < possible < 200 and 0 < json.loads(health)["possible_fps"] < 200


def test_bad_outputs_are_refused(cli, bundle, photos, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, message in {
            f"--http {taken.getsockname()[1]}": "Cannot listen",
            "--http eighty": "takes a port",
            "--mqtt mqtt://127.0.0.1/a/#": "no #",
            f"--mqtt mqtts://127.0.0.1 --mqtt-ca {tmp_path}/none": "no readable certificate",
            f"--snapshots {tmp_path} --snapshots-mb 0": "above zero",
        }.items():
            done = cli("run", bundle, photos, *flags.split())
            assert (done.code, done.out) == (1, "") and message in done.err


def test_what_started_during_an_outage_is_not_told_to_home_assistant_as_news(tmp_path, monkeypatch):
    def start(label):
        about = {"id": label, "source": "gate", "model": "m", "version": "v"}
        queue.deliver(Event(event="start", label=label, score=1, frame=0, time=0, **about))

    monkeypatch.setattr(mqtt, "NEWS_S", 0.2)
    with (
        broker(tmp_path) as mosquitto,
        Subscriber(mosquitto.port) as heard,
        mqtt_sink(mosquitto.port) as queue,
    ):
        start("red")
        time.sleep(0.3)
        queue.sink.start()
        wait_for(lambda: heard.on("t/gate/events"))
        start("blue")
        assert labels(wait_for(lambda: heard.on("t/gate/started"))) == ["blue"]
    assert labels(heard.on("t/gate/events")) == ["red", "blue"]


def test_trying_a_file_disturbs_none_of_a_sites_outputs(cli, bundle, view, tmp_path):
    (lines := tmp_path / "site.jsonl").write_text(before := '{"source":"gate","age_ms":3}\n')
    with broker(tmp_path) as mosquitto:
        (config := tmp_path / "site.toml").write_text(
            f"bundle = '{bundle}'\njsonl = 'site.jsonl'\nsnapshots = 'shots'\n"
            f"mqtt = '127.0.0.1:{mosquitto.port}'\n"
            "cameras.gate.source = 'rtsp://admin:${NOT_SET}@127.0.0.1/live'"
        )
        done = cli("run", "--config", config, view)
        assert done.code == 0 and "red" in done.out and not retained(mosquitto.port)
    assert "left alone" in cli("run", bundle, view, "--jsonl", lines).err
    assert lines.read_text() == before and not (tmp_path / "shots").exists()


def test_a_stopped_site_whose_camera_is_a_flag_is_not_disturbed_either(cli, bundle, view, tmp_path):
    (lines := tmp_path / "site.jsonl").write_text(before := '{"event":"start","source":"0"}\n')
    (config := tmp_path / "site.toml").write_text("jsonl = 'site.jsonl'\nsnapshots = 'shots'")
    assert "red" in cli("run", bundle, view, "--config", config).out
    assert "left alone" in cli("run", bundle, view, "--jsonl", lines).err
    assert lines.read_text() == before and not (tmp_path / "shots").exists()


def test_a_run_on_files_does_not_empty_the_file_that_a_service_is_writing(
    cli, bundle, camera, view, tmp_path
):
    config, lines = site(tmp_path, gate=camera.url), tmp_path / "events.jsonl"
    with Service(bundle, *config, "--events", jsonl=lines):
        before = wait_for(lambda: lines.exists() and lines.read_text())
        assert cli("run", bundle, view, "--jsonl", lines).code == 1 and lines.read_text().startswith(before)
