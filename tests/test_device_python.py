"""The device side, installed alone under another Python: GEARSHIFT_DEVICE_PYTHON, which .ci/run sets."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import LABELS, film, picture, write_image, write_video
from servers import Service, Subscriber, broker, mjpeg_camera, require, wait_for
from servers.console import Console


@pytest.fixture
def program():
    python = require(os.environ.get("GEARSHIFT_DEVICE_PYTHON"), "A Python for GEARSHIFT_DEVICE_PYTHON")
    assert subprocess.run([python, "-c", "import torch"], capture_output=True).returncode
    return Path(python).with_name("gearshift")


@pytest.mark.slow
def test_commands_give_what_they_give_here(program, cli, guarded, photos, tmp_path):
    def there(*arguments):
        return subprocess.run([program, *map(str, arguments)], stdout=subprocess.PIPE, check=True).stdout

    video = write_video(tmp_path / "a.avi", [picture(colour, size=(240, 320)) for colour in LABELS * 2])
    for flags in ("--gear=r64-int8", "--adapt=lame", "--adapt=tact"):
        command = "run", guarded, video, photos / "red", "--jsonl", "-", flags
        theirs, ours = (
            [json.loads(line) for line in out.splitlines()] for out in (there(*command), cli(*command).out)
        )
        assert [line["label"] for line in theirs] == [line["label"] for line in ours] != []
        assert [line["score"] for line in theirs] == pytest.approx([line["score"] for line in ours], abs=0.02)
    assert b"r16-int8" in there("build", guarded)
    assert json.loads(there("eval", guarded, photos, "--ood", photos, "--json"))["gears"][0]["accuracy"] == 1
    assert "cpu" in json.loads(there("doctor", "--json"))["backends"]


def test_the_service(program, bundle, tmp_path):
    with (
        mjpeg_camera(film(tmp_path / "view.jpg", picture("red"))) as camera,
        broker(tmp_path) as mosquitto,
        Subscriber(mosquitto.port) as heard,
    ):
        (config := tmp_path / "site.toml").write_text(
            f"fps = 10\nmotion = true\nhttp = 0\nmqtt = '127.0.0.1:{mosquitto.port}/t'\nsnapshots = 'shots'\n"
            f"[cameras.gate]\nsource = '{camera.url}'"
        )
        with Service(bundle, "--config", config, program=program) as service:
            assert b"<title>gearshift" in service.get("")[1]
            assert json.loads(wait_for(lambda: heard.on("t/gate/events"))[0])["label"] == "red"
            assert service.stop() == 0
    assert list(tmp_path.glob("shots/red/*.jpg"))


@pytest.mark.slow
def test_the_console_asks_for_a_starting_bundle_and_then_teaches(program, bundle, tmp_path):
    site = tmp_path / "site"
    with (
        mjpeg_camera(film(tmp_path / "view.jpg", picture("red"))) as camera,
        Console(site, program=program) as console,
    ):
        assert console.send("watch.js").status == console.send("console.js").status == 200
        starter = console.post("cameras/add", name="door", source=camera.url)["starter"]
        assert "no PyTorch" in starter["advice"] and starter["command"] in console.log()
        shutil.copytree(bundle, tmp_path / "copied").rename(site / "start.bundle")
        wait_for(lambda: console.labels("door"))
        [file] = console.post("collect", model="door")
        console.post("label", model="door", labels={file: "shut"})
        console.upload(
            write_image(tmp_path / "a.png", picture("blue")).read_bytes(), model="door", label="open"
        )
        console.teach("door")
        console.post("use", model="door", version=1)
        wait_for(lambda: console.labels("door") == {None: "shut"})
