"""Each guide's own commands and files, from an empty folder, with a tiny model and servers on loopback."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import tiny
import torch
from guides import GUIDES, read
from helpers import LABELS, colour_network, film, picture, png, write_image, write_video
from keys import belt_of
from servers import Service, broker, mjpeg_camera, program, retained, wait_for
from servers.console import Console
from servers.frigate import Frigate
from servers.plc import Plc
from squares import KINDS, film_of, scene, walk, write_detector

from gearshift.export import export
from gearshift.runtime import inspect

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def started(command):
    return Service(*command[1:], command=command[0])


def test_a_sensor_from_nothing(cli, tmp_path):
    view = film(tmp_path / "view.jpg", picture("red"))
    with broker(tmp_path) as mosquitto, mjpeg_camera(view) as camera:
        swaps = {
            "hf:facebook/dinov2-small": tiny.BACKBONE,
            "USER:PASSWORD@broker": f"127.0.0.1:{mosquitto.port}",
        }
        ((verb, site), make_starter, run), files = read("sensor", **swaps)
        assert cli(*make_starter).code == 0 and verb == "console"
        with Console(site) as console:
            console.post("cameras/add", name="garage", source=camera.url)
            console.post("regions/put", camera="garage", name="door", box=[0.1, 0.1, 0.8, 0.8])
            for label, colour in {"open": "blue", "shut": "red"}.items():
                for seed in range(6):
                    console.upload(png(picture(colour, seed)), model="garage", label=label)
            console.teach("garage")
            console.post("use", model="garage", version=1)
            (config := Path(site, "site.toml")).write_text(files["toml"] + config.read_text())
            wait_for(lambda: any(topic.endswith("garage/door/label") for topic in retained(mosquitto.port)))
        with started(run) as service:
            assert wait_for(service.lines)[0]["raw_label"] == "shut"


def test_your_own_model_on_a_jetson(cli, gpu, photos):
    torch.onnx.export(colour_network().eval(), (torch.zeros(1, 3, 32, 32),), "model.onnx", verbose=False)
    Path("labels.txt").write_text("\n".join(LABELS))
    shutil.copytree(photos, "photos")
    write_video(Path("camera.avi"), [picture("green")] * 30)
    for command in read("jetson", **{"csi://0": "camera.avi", "8080": "0"})[0]:
        assert (done := cli(*command)).code == 0, (command, done.err)
    assert "green" in done.out and "Backend: tensorrt" in done.err and Path("report.html").exists()


def test_a_fleet(cli, bundle, taught):
    Path("birds-1.bundle").symlink_to(bundle)
    Path("birds-2.bundle").symlink_to(taught)
    write_image(Path("frames/a.png"), picture("red", 500))
    Path("truth.csv").write_text("frame,label\na,red")
    commands, files = read("fleet")
    assert [cli(*command).code for command in commands] == [0, 0]
    shutil.copy(GUIDES.parent / "fleet/alerts.yml", ".")
    Path("gearshift-password").write_text("secret")
    Path("prometheus.yml").write_text(files["yaml"])
    subprocess.run(
        [program("promtool"), "check", "config", "prometheus.yml"], check=True, capture_output=True
    )


def test_birds_beside_frigate(cli, tmp_path):
    with broker(tmp_path) as mosquitto, Frigate(mosquitto.port) as frigate:
        swaps = {"timm:resnet18.a1_in1k": tiny.BACKBONE, "http://frigate:5000": frigate.url}
        (make, run, (verb, site)), files = read(
            "birds", **swaps, **{"USER:PASSWORD@broker": f"127.0.0.1:{mosquitto.port}"}
        )
        Path("birds.txt").write_text(files["text"])
        assert cli(*make).code == 0 and verb == "console"
        species = inspect("birds.bundle")["labels"][:3]
        export(
            colour_network(), "birds.bundle", labels=species, resolutions=[32], fp16=False
        )  # one that can tell

        def is_named(bird):
            frigate.see(bird, picture("red"))
            return wait_for(lambda: frigate.tell(bird) or time.sleep(0.05) or frigate.labels(bird)) == [
                "goldfinch"
            ]

        with started(run):
            assert is_named("first")
            wait_for(
                lambda: any(topic.startswith("homeassistant/event") for topic in retained(mosquitto.port))
            )
        Path(site).mkdir()
        Path(site, "site.toml").write_text(files["toml"])
        with Console(site) as console:
            assert is_named("second")
            assert wait_for(lambda: console.post("collect", model="birds", count=1))


def test_count_people_at_a_door(cli, tmp_path):
    write_detector(Path("squares.onnx"), "yolox")
    Path("kinds.txt").write_text("\n".join(KINDS))
    steps = walk("blue", (160, 60), (160, 220), seconds=2)
    film_of(Path("a.avi"), steps).rename("door.mp4")
    view = film(tmp_path / "view.jpg", scene())
    with mjpeg_camera(view) as camera:
        swaps = {
            "export yolox_nano.onnx": "export squares.onnx --labels kinds.txt",
            "person": "blue",
            "rtsp://USER:PASSWORD@camera/live": camera.url,
            "30s": "1s",
        }
        (make, trial, (_, site), totals), files = read("door", **swaps)
        assert cli(*make).code == 0
        assert "1 in" in cli(*trial).out and Path("seen.mp4").exists()
        Path(site, "site.toml").write_text(files["toml"])
        with Console(site) as console:
            wait_for(lambda: console.latest().get("entrance", {}).get("status") == "online")
            for step in steps:
                film(view, scene(step))
                time.sleep(0.2)
            wait_for(lambda: console.latest()["entrance"]["alerts"])
    rows = json.loads(cli(*totals, "--json").out)
    assert [(row["direction"], row["count"]) for row in rows if row["count"]] == [("in", 1)]


@pytest.mark.xdist_group("inspector")
def test_inspect_parts_on_a_belt(cli, patch_starter):
    belt_of(Path("a.avi"), [False] * 30).rename("good.mp4")
    belt_of(Path("a.avi"), [False, True, False, True], first=300).rename("mixed.mp4")
    with Plc() as plc:
        swaps = {"modbus://plc:502": plc.url, "rtsp://USER:PASSWORD@camera/live": "mixed.mp4", "8080": "0"}
        (_, collect, teach, trial, run, totals), files = read("belt", **swaps)
        shutil.copytree(patch_starter, "start.bundle")
        assert cli(*collect).code == 0
        Path("parts/_unlabelled").rename("parts/good")
        assert cli(*teach).code == 0
        assert "2 good, 2 anomaly" in cli(*trial).out and len([*Path("seen/_heat_maps").iterdir()]) == 2
        Path("line.toml").write_text(files["toml"])
        assert cli(*run, "--realtime").code == 0
    assert plc.pulses(0, 2) == [2, 0, 2, 0] and "50.0%" in cli(*totals).out
