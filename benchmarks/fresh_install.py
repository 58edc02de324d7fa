"""The guides' own commands on real data, each timed from a new environment. About 20 minutes.

The reader's own time is left out: the recordings are ready, and labels come from each set's truth.
Name parts to run only those: door, sensor, belt, jetson, birds.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import inspection
import parking
from common import CHECKOUT, MODEL, TINY, WORK, data, report, run_parts, sized

sys.path.append(str(CHECKOUT / "tests"))
from guides import install_command, read
from helpers import film
from servers import GEARSHIFT, Service, broker, mjpeg_camera, retained, wait_for
from servers.console import Console
from servers.frigate import Frigate
from servers.plc import Plc

CAMERA = "rtsp://USER:PASSWORD@camera/live"
BROKER = "USER:PASSWORD@broker"
BAY = "bay20"
GOLDFINCH = "n01531178"


class Machine:
    """A new environment, in which `pip` has run."""

    def __init__(self, name: str, pip: list[str]) -> None:
        began = time.monotonic()
        scripts = Path.cwd() / name / "bin"
        if not TINY:
            subprocess.run([sys.executable, "-m", "venv", name], check=True)
            subprocess.run([scripts / pip[0], *pip[1:], "-qq"], cwd="checkout", check=True)
        self.program = sized(scripts / "gearshift", GEARSHIFT)
        report(f"  install, on the {name}", since(began))

    def run(self, *command: str) -> str:
        began = time.monotonic()
        done = subprocess.run([self.program, *command], capture_output=True, text=True)
        assert not done.returncode, (command, done.stderr)
        report(f"  {command[0]}", since(began))
        return done.stdout


def since(began: float) -> str:
    return "{}:{:02}".format(*divmod(round(time.monotonic() - began), 60))


@contextmanager
def following(guide: str) -> Iterator[Machine]:
    """In an empty folder, with no engine or model in a cache."""
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        os.chdir(folder)
        os.environ |= {"GEARSHIFT_CACHE": f"{folder}/cache", "HF_HUB_CACHE": f"{folder}/hub"}
        if not TINY:
            subprocess.run(["git", "clone", "-q", CHECKOUT, "checkout"], check=True)
        began = time.monotonic()
        yield Machine("workstation", install_command(guide))
        report(f"{guide}.md, in minutes", since(began), "10:00")
        os.chdir(WORK)


def door() -> None:
    video = data("tracking") / sized("PETS09-S2L1.mp4", "TUD-Stadtmitte.mp4")
    (export, trial, (_, site), totals), files = read("door", **{CAMERA: "door.mp4"})
    with following("door") as workstation:
        shutil.copyfile(data("detectors") / "yolox_nano.onnx", "yolox_nano.onnx")
        shutil.copyfile(video, "door.mp4")
        workstation.run(*export)
        print(workstation.run(*trial).splitlines()[-1])
        if TINY:
            return
        shutil.copyfile(video, Path(site, "door.mp4"))
        Path(site, "site.toml").write_text(files["toml"])
        with Console(site, program=workstation.program) as console:
            wait_for(lambda: any(each.get("line") for each in console.ask("recent")["events"]), 120)
            console.stop()
        print(workstation.run(*totals))


def showing(label: str, later: bool, count: int) -> list[Path]:
    """The car park's frames in which the bay has that label, spread over its earlier or later days."""
    frames = [path for path in parking.photos(later) if parking.table("truth.csv")[path.name][BAY] == label]
    return frames[:: len(frames) // count][:count]


def sensor() -> None:
    """One bay of the car park stands for the door."""
    labels = "empty", "occupied"
    with following("sensor") as workstation, broker(Path.cwd()) as mosquitto:
        ((_, site), _, run), files = read("sensor", **{BROKER: f"127.0.0.1:{mosquitto.port}"})
        view = film(Path.cwd() / "view.jpg", cv2.imread(str(parking.photos(later=False)[0])))
        began = time.monotonic()
        with mjpeg_camera(view) as camera, Console(site, program=workstation.program) as console:
            console.post("cameras/add", name="garage", source=camera.url)
            box = [pixels / parking.SIDE for pixels in parking.bays()[BAY]]
            console.post("regions/put", camera="garage", name="door", box=box)
            wait_for(lambda: console.labels("garage"), 900)
            report("  the starter", since(began))
            for label in labels:
                for frame in showing(label, later=False, count=10):
                    film(view, cv2.imread(str(frame)))
                    time.sleep(1.5)
                    picked = console.post("collect", model="garage")
                    console.post("label", model="garage", labels=dict.fromkeys(picked, label))
            began = time.monotonic()
            console.teach("garage")
            console.post("use", model="garage", version=1)
            wait_for(lambda: console.labels("garage").get("door") in labels, 120)
            report("  teach, and use", since(began))
            (config := Path(site, "site.toml")).write_text(files["toml"] + config.read_text())
            wait_for(lambda: any(topic.endswith("garage/door/label") for topic in retained(mosquitto.port)))
            console.stop()
            film(view, cv2.imread(str(showing(labels[0], later=True, count=1)[0])))
            with Service(*run[1:], program=workstation.program) as service:
                print(f"An empty bay, on a later day: {wait_for(service.lines)[0]['label']}")


def belt() -> None:
    good = sorted(data("inspection/bottle/train/good").iterdir())[:50]
    mixed = sorted(inspection.parts("bottle").glob("*/*"))[::4]
    recordings = [
        inspection.film(WORK / f"{name}.mp4", files, 255)
        for name, files in (("good", good), ("mixed", mixed))
    ]
    with following("belt") as workstation, Plc() as plc:
        swaps = {"modbus://plc:502": plc.url, CAMERA: "mixed.mp4", "8080": "0"}
        (export, collect, teach, trial, run, totals), files = read("belt", **swaps)
        for recording in recordings:
            shutil.copy(recording, ".")
        workstation.run(*export)
        workstation.run(*collect)
        Path("parts/_unlabelled").rename("parts/good")
        workstation.run(*teach)
        print(workstation.run(*trial).splitlines()[-1])
        Path("line.toml").write_text(files["toml"])
        workstation.run(*run, "--realtime")
        print(workstation.run(*totals))
    print(f"{sum(file.parent.name == 'good' for file in mixed)} of the {len(mixed)} parts were good")


def jetson() -> None:
    """A second environment stands for the board, with the CPU for TensorRT and a video for the camera."""
    import timm
    import torch

    network = timm.create_model(MODEL, pretrained=True).eval()
    model = WORK / "own.onnx"
    torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), model, verbose=False, external_data=False)
    rows = data("imagenet_classes.tsv").read_text().splitlines()[1:]
    with following("jetson") as workstation:
        shutil.copyfile(model, "model.onnx")
        Path("labels.txt").write_text("\n".join(row.split("\t")[1] for row in rows))
        shutil.copytree(data("imagenette_val"), "photos")
        shutil.copyfile(data("videos") / "cockatoo.mp4", "camera.mp4")
        commands, _ = read("jetson", **{"csi://0": "camera.mp4", "8080": "0"})
        for command in commands[:3]:
            workstation.run(*command)
        board = Machine("board", ["pip", "install", ".[cpu,serve]"])
        for command in commands[3:]:
            printed = board.run(*command)
        print(printed.splitlines()[-1])


def birds() -> None:
    """With a stand-in for Frigate, as far as the first sub label."""
    photo = cv2.imread(str(next(data("imagenet_val_wide").glob(f"{GOLDFINCH}/*"))))
    with (
        following("birds") as workstation,
        broker(Path.cwd()) as mosquitto,
        Frigate(mosquitto.port) as frigate,
    ):
        swaps = {"http://frigate:5000": frigate.url, BROKER: f"127.0.0.1:{mosquitto.port}"}
        (export, run, _), files = read("birds", **swaps)
        Path("birds.txt").write_text(files["text"])
        workstation.run(*export)
        with Service(*run[1:], program=workstation.program):
            frigate.see("first", photo)
            named = wait_for(lambda: frigate.tell("first") or time.sleep(0.5) or frigate.labels("first"))
            print(f"A goldfinch's sub label: {named[0]}")


if __name__ == "__main__":
    run_parts(door, *sized([sensor, belt, jetson, birds], []))
