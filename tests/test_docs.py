"""The manual's commands and scripts run, in one folder, as a reader would go through them."""

import functools
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import timm
import tiny
import torch
from helpers import LABELS, colour_network, picture, strange, write_image, write_video
from keys import write_keys
from servers import free_port, self_signed
from squares import KINDS, film_of, walk, write_detector
from tensorrt_rules import file_suits_tensorrt
from torch import nn

from gearshift.devices.sources import Reader, discovery
from gearshift.service.app import Service
from gearshift.service.sinks import contract

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# Small stand-ins for what takes minutes, and a video for every camera.
ONE_SUBNET = "--steps 2 --widths 1 --depths 1 --resolutions 32"
INSTEAD = {
    r"timm:resnet18\S*": tiny.BACKBONE,
    r"(rtsp|csi)://[^\s\"]+|/dev/video0|night\.mp4": "feeder.mp4",
    r"\b8080\b": "0",
    r"hf:facebook/dinov2-small --resolutions \S+": f"{tiny.TRANSFORMER} --no-inspection --resolutions 32",
    r"yolox_nano.onnx": "squares.onnx --labels kinds.txt",
    r"\bperson\b": "blue",
    'label = "open"': 'label = "green"',
    "--min-accuracy 0.85": "--min-accuracy 0.2",  # two steps of training reach no more
    r"//([^\s/]*@)?(broker|frigate|home)\b(:\d+)?": f"//127.0.0.1:{free_port()}",
    r"^train (?=.*--frozen)": f"train --backbone {tiny.BACKBONE} ",
    r"^train (?=.*--tact)": f"train --backbone {tiny.BACKBONE} --steps 2 ",
    r"^train (?!.*(--frozen|--tact))": f"train --backbone {tiny.BACKBONE} {ONE_SUBNET} ",
    r"--target frames(?= --out)": f"--target frames --teacher {tiny.BACKBONE}",
}


@pytest.fixture
def readers_files(known_photos, patch_starter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "other_photos", "frames", "other_frames", "labelled_frames", "examples"):
        shutil.copytree(
            known_photos, name, ignore=None if name == "frames" else shutil.ignore_patterns("[2-5]*")
        )
    for path in Path("frames").glob("*/*"):  # or they would be the very files that were trained on
        path.write_bytes(path.read_bytes() + b"\0")
    for name in ("photo.jpg", "frame.jpg", "squirrels/a.jpg"):
        write_image(Path(name), strange())
    write_video(Path("a.avi"), [picture("red")] * 3).rename("feeder.mp4")
    film_of(Path("a.avi"), walk("blue", (160, 60), (160, 230), seconds=5)).rename("door.mp4")
    Path("counts.csv").write_text("line,in,out\ndoor,1,0")
    write_detector(Path("squares.onnx"), "yolox")
    Path("kinds.txt").write_text("\n".join(KINDS))
    self_signed(tmp_path, "/CN=*")[0].rename("frigate.pem")
    Path("labels.txt").write_text("\n".join(LABELS))
    torch.save(timm.create_model("tiny_resnet", num_classes=3).state_dict(), "best.pth")
    torch.onnx.export(colour_network().eval(), (torch.zeros(1, 3, 32, 32),), "model.onnx", verbose=False)
    for width in (16, 32):
        layers = nn.ModuleDict({"0": nn.Conv2d(3, width, 3, 2), "4": nn.Linear(width, 3)})
        torch.save(layers.state_dict(), f"width-{width}.pt")
    write_keys(Path("parts/good"), range(20))
    write_keys(Path("new_parts/good"), range(100, 104))
    write_keys(Path("new_parts/stain"), range(2), is_faulty=True)
    shutil.copytree(patch_starter, "start.bundle")
    for name in ("current", "gate", "bins"):
        Path(f"{name}.bundle").symlink_to("birds.bundle")


def shrunk(text):
    return functools.reduce(lambda text, swap: re.sub(*swap, text), INSTEAD.items(), text)


@pytest.mark.slow
@pytest.mark.xdist_group("inspector")
def test_the_manual_runs(cli, gpu, readers_files, monkeypatch):
    def no_camera(address, _):
        assert os.path.lexists(address), address

    monkeypatch.setattr(discovery, "find_camera", no_camera)
    # A service with no source starts, and ends. Videos stand in for cameras, and no broker answers.
    monkeypatch.setattr(Reader, "is_endless", property(lambda _: False, lambda *_: None), raising=False)
    monkeypatch.setattr(Service, "_finish_sinks", lambda _: None)
    monkeypatch.setattr(contract, "GOODBYE_S", 0.2)
    ran = set()
    for page in PAGES:
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
            commands = re.findall(r"^gearshift (?!console)(.*)", block, re.M)
            if language == "toml":
                Path("site.toml").write_text(shrunk(block))
                commands = ["run --config site.toml --ignore red"]
            elif language == "csv":
                Path("truth.csv" if block.startswith("frame") else "regions.csv").write_text(block)
            elif language == "python" and "tritonclient" not in block:  # test_requests.py runs that
                exec(shrunk(block), {})
            for command in commands:
                arguments = shlex.split(shrunk(command), comments=True)
                done = cli(*arguments)
                assert done.code == 0, (page.name, command, done.err)
                assert done.out or arguments[0] not in ("eval", "inspect", "build", "doctor"), command
                ran.add(arguments[0])
    assert len(ran) == 16  # all but demo, console and accept-view, which have their own tests
    file_suits_tensorrt(Path("line.onnx").absolute())


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/guides/*"))], ids=lambda page: page.name
)
def test_links_and_paths_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
    for path in re.findall(r"`(\w+/[\w/]+\.py)", page.read_text()):
        assert any((ROOT / folder / path).exists() for folder in (".", "runtime", "service")), path
