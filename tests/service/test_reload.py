"""SIGHUP, sent to the real command while a camera runs."""

import json
import shutil
import signal
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import edit_manifest, film, picture
from servers import Service, Subscriber, broker, mjpeg_camera, retained, wait_for

from gearshift.service import app
from gearshift.service.config import Config

LEFT, RIGHT = "left = [0, 0, 0.5, 1]", "right = [0.5, 0, 0.5, 1]"


class Site:
    def __init__(self, folder, url):
        self.folder, self.url, self.config = folder, url, folder / "site.toml"

    def write(self, top="", regions=LEFT, more=""):
        camera = f"[cameras.a]\nsource = '{self.url}'\nregions = {{ {regions} }}"
        self.config.write_text(f"bundle = 'current'\ndebounce = 0\n{top}\n{camera}\n{more}")

    @contextmanager
    def running(self, **options):
        with Service("--config", self.config, **options) as self.service:
            wait_for(lambda: self.service.process.poll() is not None or "Backend" in self.service.log())
            yield self.service
            assert self.service.stop() == 0, self.service.log()

    def reload(self):
        """What the log says of it."""
        before = len(self.service.log())
        self.service.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "eloaded" in self.service.log()[before:])
        return self.service.log()[before:]

    def answers(self):
        """Those of a few frames from now on."""
        count = len(self.service.lines()) + 4
        wait_for(lambda: len(self.service.lines()) > count + 4)
        return {(line["source"], line["region"], line["label"]) for line in self.service.lines()[count:]}


@pytest.fixture
def site(bundle, tmp_path):
    (tmp_path / "current").symlink_to(bundle)
    with mjpeg_camera(film(tmp_path / "view.jpg", np.hstack([picture("red"), picture("blue")]))) as camera:
        yield Site(tmp_path, camera.url)


@pytest.mark.slow
def test_regions_cameras_and_the_bundle_change_while_the_camera_stays_connected(site, own_bundle):
    site.write("http = 0")
    with site.running() as service:
        assert site.answers() == {("a", "left", "red")}
        connections = service.connections_to(site.url)

        edit_manifest(own_bundle, lambda manifest: manifest.update(labels=["open", "ajar", "shut"]))
        (site.folder / "current").unlink()
        (site.folder / "current").symlink_to(own_bundle)
        assert "Reloaded." in site.reload() and site.answers() == {("a", "left", "open")}

        site.write("http = 0\nfps = 20", RIGHT, f"[cameras.b]\nsource = '{site.url}'\nregions = {{ {LEFT} }}")
        site.reload()
        wait_for(lambda: site.answers() == {("a", "right", "shut"), ("b", "left", "open")})
        assert [result["region"] for result in service.latest()["a"]["results"]] == ["right"]

        site.write("http = 0")
        site.reload()
        assert site.answers() == {("a", "left", "open")} and list(service.latest()) == ["a"]
        wait_for(lambda: service.connections_to(site.url) == connections)
        assert len(connections) == 1 and service.log().count("Preview:") == 1


@pytest.mark.slow
def test_a_bad_reload_is_one_message_and_changes_nothing(site, own_bundle):
    shutil.copytree(own_bundle, site.folder / "torn")
    next((site.folder / "torn").glob("r256*.onnx")).write_bytes(b"")
    site.write()
    with site.running():
        site.answers()
        for change, cause in (
            ({"top": "fps = = 3"}, "not valid TOML"),
            ({"top": "gear = 'r9-fp32'"}, "r9-fp32"),
            ({"top": "http = 'eighty'"}, "takes a port"),
            ({"top": "model = 'b'", "more": "[models.b]\nbundle = 'torn'"}, "r256"),
            ({"regions": "left = [0, 0, 900, 900]"}, "reaches outside"),
        ):
            site.write(**change)
            [message] = [line for line in site.reload().splitlines() if "Backend" not in line]
            assert "Not reloaded" in message and cause in message
            assert site.answers() == {("a", "left", "red")}


def test_a_rotated_log_is_reopened_even_if_the_config_is_bad(site):
    log, rotated = site.folder / "results.jsonl", site.folder / "results.1"
    site.write("jsonl = 'results.jsonl'")
    with site.running(jsonl=None):
        wait_for(lambda: log.exists() and log.stat().st_size)
        log.rename(rotated)
        site.write("nonsense")
        site.reload()
        wait_for(lambda: log.exists() and log.stat().st_size)
    frames = [json.loads(line)["frame"] for line in (rotated.read_text() + log.read_text()).splitlines()]
    assert frames == sorted(set(frames))


def test_events_go_on_and_a_removed_region_leaves_the_broker(site):
    with broker(site.folder) as mosquitto, Subscriber(mosquitto.port) as heard:
        top = f"mqtt = 'mqtt://127.0.0.1:{mosquitto.port}/t'"
        site.write(top, f"{LEFT}, {RIGHT}")
        with site.running():
            wait_for(lambda: len(heard.on("t/a/events")) == 2)
            site.write(f"{top}\ngear = 'r64-fp32'")
            site.reload()
            wait_for(lambda: heard.on("t/a/right/label")[-1] == "")
            events = [(each["event"], each["region"]) for each in map(json.loads, heard.on("t/a/events"))]
            assert events == [("start", "left"), ("start", "right"), ("end", "right")]
            assert "offline" not in heard.on("t/availability")
            wait_for(lambda: "right" not in str(retained(mosquitto.port)))
            assert {"t/a/left/label", "t/availability"} <= retained(mosquitto.port).keys()


def test_a_reload_that_outlasts_its_run_leaves_the_next_run_alone(bundle, photos, tmp_path):
    service = app.Service([photos], None, bundle)
    config = Config(bundle=str(bundle), jsonl=str(tmp_path / "a.jsonl"))
    reading, may_go_on = threading.Event(), threading.Event()

    def read_slowly():
        reading.set()
        may_go_on.wait()
        return config

    with ThreadPoolExecutor(1) as other:
        with service.started(config):
            reload = other.submit(service.reload, read_slowly)
            time.sleep(0.1)
            service.serve()
        assert reading.is_set()
        with service.started(config):
            may_go_on.set()
            with pytest.raises(CancelledError):
                reload.result()
            service.serve()
    assert len((tmp_path / "a.jsonl").read_text().splitlines()) == len(list(photos.rglob("*.png")))
