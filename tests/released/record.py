"""Store a release's files and answers. From tests/, with that release installed:

python -m released.record released/COMMIT
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import standin
from helpers import LABELS, colour_network, picture, strange, write_image, write_photos, write_video
from servers.console import Console

from gearshift.devices.backends.trt_builder import build_plan
from gearshift.devices.backends.trt_process import BuildProcesses
from gearshift.export import calibrate, export, fit_ood
from gearshift.runtime import build
from gearshift.teaching import teach
from gearshift.training import train
from gearshift.training.anyda.step import AnyDA

from . import backbone
from .observing import LADDER, OBSERVATIONS

SITE = """format = 2
bundle = "colours"
realtime = false
regions = { left = [0, 0, 0.5, 1], right = [16, 0, 16, 32] }
rotate = 0
capture_size = "640x480"
motion = false
deadline_ms = 60000
macs = "1G"
gear = "r32-fp32"
backend = "cpu"
adapt = "tact"
batch = 1
views = 2
augment = "pose"
root = "/"
events = true
min_score = 0.4
debounce = 0
ignore = ["unknown"]
jsonl = "-"
snapshots = "snapshots"
snapshots_mb = 10
mqtt = "mqtts://127.0.0.1/site"
mqtt_ca = "authority.pem"
http = 0

[models.own]
bundle = "taught"
gear = "r16-fp32"

[cameras.shelf]
source = "photos/green/0.png"

[cameras.rack]
source = "photos/red/0.png"
regions = "regions.csv"

[cameras."gate 2"]
source = "photos/blue/0.png"
regions = { whole = [0, 0, 1, 1] }
rotate = 180
capture_size = "320x240"
motion = true
"""


def write_inputs(folder):
    for colour in LABELS:
        for seed in range(8):
            write_image(folder / "photos" / colour / f"{seed}.png", picture(colour, seed, (32, 32)))
    for seed in range(18):
        colours = [LABELS[seed // 6]] * 3 + [LABELS[seed % 3]] * 2
        frame = strange(size=(32, 32)) if seed == 9 else picture(colours, 100 + seed, (32, 32))
        write_image(folder / "frames" / f"{seed:02}.png", frame)
    write_image(folder / "view.jpg", picture("red", size=(32, 32)))
    stripes = [picture(colour, size=(32, 32)) for colour in ("red", "green", "red")]
    write_image(folder / "stripes.png", np.hstack(stripes))
    (folder / "site.toml").write_text(SITE)
    (folder / "regions.csv").write_text("name,x,y,w,h,model\ntop,0,0,32,16,own\nbottom,0,0.5,1,0.5,\n")


def write_bundle(folder, scratch):
    photos = write_photos(scratch / "photos", each=40)
    for seed in range(60):  # mixed colours are known too
        colours = [LABELS[seed // 20]] * 3 + [LABELS[seed % 3]] * 2
        write_image(photos / colours[0] / f"mixed-{seed}.png", picture(colours, seed, (32, 32)))
    export(colour_network(), folder / "colours", labels=LABELS, resolutions=[32, 16])
    calibrate(folder / "colours", photos, precision="int8,fp16")
    fit_ood(folder / "colours", photos, method="knn")
    with (
        mock.patch.dict(sys.modules, {"tensorrt": standin.trt, "cuda.bindings.runtime": standin.cudart}),
        mock.patch.object(BuildProcesses, "build", lambda _, order: build_plan(standin.trt, order)),
    ):
        build(folder / "colours", backend="tensorrt", cache=folder / "standin-engines", max_gears=2)


def write_taught(folder, scratch):
    for colour, label in (("red", "stop"), ("green", "go")):
        shutil.copytree(scratch / "photos" / colour, scratch / "examples" / label)
    shutil.copytree(scratch / "photos/red", scratch / "parts/good")
    teach(folder / "colours", scratch / "examples", folder / "taught")
    export(colour_network(), scratch / "start.bundle", labels=LABELS, resolutions=[32], fp16=False)
    teach(scratch / "start.bundle", scratch / "parts", folder / "good-parts")


def write_site(folder, scratch):
    """With two versions, a picture that awaits its label, and one that was discarded."""
    site = folder / "site"
    shutil.copytree(scratch / "start.bundle", site / "start.bundle")
    write_video(site / "door.avi", [picture("blue", size=(32, 32))] * 30, fps=1)
    with Console(site) as console:
        (folder / "site-token.txt").write_text(console.token)
        console.post("cameras/add", name="door", source="door.avi")
        console.post("regions/put", camera="door", name="left", box=[0, 0, 0.5, 1])
        for classes in ({"red": "shut", "green": "open"}, {"blue": "ajar"}):
            for colour, label in classes.items():
                for path in sorted((folder / "photos" / colour).iterdir()):
                    console.upload(path.read_bytes(), model="door", label=label)
            console.teach("door")
            console.post("use", model="door", version=console.ask("api/site")["lesson"]["version"])
        _, unwanted = (
            console.upload((folder / f"frames/0{at}.png").read_bytes(), model="door") for at in (8, 9)
        )
        console.post("label", model="door", labels={unwanted: False})
    (site / ".lock").unlink(missing_ok=True)


def write_networks(folder):
    photos, frames = folder / "photos", folder / "frames"
    train(photos, folder / "frozen.safetensors", frozen=True, backbone=backbone.NAME)
    train(photos, folder / "anyda.safetensors", target=frames, **LADDER)
    step = AnyDA.step

    def until_stopped(self, at, *rest):
        if at == LADDER["steps"] - 1:
            raise KeyboardInterrupt
        return step(self, at, *rest)

    with mock.patch.object(AnyDA, "step", until_stopped), suppress(KeyboardInterrupt):
        train(photos, folder / "unfinished", target=frames, **LADDER)


def main(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        os.environ["GEARSHIFT_CACHE"] = str(scratch / "cache")
        write_inputs(folder)
        write_bundle(folder, scratch)
        write_taught(folder, scratch)
        write_site(folder, scratch)
        write_networks(folder)
        seen = {}
        for observe in OBSERVATIONS:
            (own := scratch / observe.__name__).mkdir()
            seen[observe.__name__] = observe(folder, own)
    (folder / "seen.json").write_text(json.dumps(seen, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
