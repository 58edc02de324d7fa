"""Small generated pictures, and a small network that really tells them apart."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

COLOURS = {"red": (30, 30, 200), "green": (30, 200, 30), "blue": (200, 30, 30)}  # BGR
LABELS = list(COLOURS)
OPENVINO = Path(sys.prefix, "apart", "openvino")  # filled by `make test`


def picture(colour, seed=0, size=(60, 80)):
    """A blotchy BGR picture of a named colour, or of the mean of several."""
    names = [colour] if isinstance(colour, str) else colour
    blotches = np.random.default_rng(seed).normal(0, 25, (6, 8, 3))
    mean = np.mean([COLOURS[name] for name in names], 0)
    return (mean + cv2.resize(blotches, size[::-1])).clip(0, 255).astype(np.uint8)


def strange(seed=0, size=(60, 80)):
    """Black and white specks, like none of the colours."""
    specks = 255 * np.random.default_rng(seed).integers(2, size=(6, 8, 1), dtype=np.uint8)
    return cv2.resize(specks.repeat(3, 2), size[::-1], interpolation=cv2.INTER_NEAREST)


def write_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1].tobytes())
    return path


def write_photos(root, each=12):
    for colour in LABELS:
        for seed in range(each):
            write_image(root / colour / f"{seed:02}.png", picture(colour, seed))
    return root


def write_video(path, pictures, fps=30):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), fps, pictures[0].shape[1::-1])
    for frame in pictures:
        video.write(frame)
    video.release()
    return path


def colour_network():
    """Random convolutions under a head fitted to the three colours."""
    torch.manual_seed(0)
    body = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, 1, 1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    ).eval()
    pictures = np.stack([picture(colour, seed) for colour in LABELS for seed in range(20)])
    rgb = torch.from_numpy(pictures[..., ::-1].copy()) / 255
    images = ((rgb - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])).permute(
        0, 3, 1, 2
    )
    head = nn.Linear(32, 3, bias=False)
    with torch.no_grad():
        features, wanted = body(images), 6 * torch.eye(3).repeat_interleave(20, 0)
        head.weight.copy_(
            torch.linalg.solve(features.T @ features + 0.1 * torch.eye(32), features.T @ wanted).T
        )
    return nn.Sequential(body, head)


def edit_manifest(bundle, edit):
    manifest = json.loads((bundle / "manifest.json").read_text())
    edit(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def set_accuracies(bundle, images=1000, **by_prefix):
    """Rank gears as a harder task would: the colours are so easy that every gear scores 100%."""

    def edit(manifest):
        for gear in manifest["gears"]:
            for figures in (gear, *gear["by_form"].values()):
                figures["accuracy"] = by_prefix[gear["name"].split("-")[0]]
            gear["images"] = images

    edit_manifest(bundle, edit)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def png(image):
    return cv2.imencode(".png", image)[1].tobytes()


def film(path, image):
    """Put a picture in front of an MJPEG camera."""
    write_image(path.with_name(f"next-{path.name}"), image).replace(path)
    return path


def archive(folder, start, scenes, minutes=5):
    """Photos that are named by their times. A scene has a colour's initial for each bay; "." is no photo."""
    initials = {name[0]: name for name in LABELS}
    for at, scene in enumerate(scenes):
        if scene != ".":
            bays = [strange() if each == "?" else picture(initials[each]) for each in scene]
            write_image(
                folder / f"{start + timedelta(minutes=minutes * at):%Y-%m-%d_%H_%M_%S}.png", np.hstack(bays)
            )
    return folder
