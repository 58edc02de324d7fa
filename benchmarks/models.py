"""Other people's models and files. About ten minutes.

Name parts to run only those: agreement, onnx, awkward, refusals, scale.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
import torchvision
import transformers
from common import MODEL, WORK, data, report, resnet18_bundle, run_parts, sized
from PIL import Image, ImageOps

from gearshift.devices.backends.ort import open_session
from gearshift.devices.vision import find_images
from gearshift.export import export
from gearshift.runtime import Classifier

BUNDLE = WORK / "imported.bundle"


@torch.no_grad()
def agreement() -> None:
    """torchvision's architecture holds timm's weights, which have the same names."""
    photos = find_images(data("imagenette_val"))[::2] + find_images(data("caltech101_imagenet"))[::18]

    def compare(what: str, own: Callable, model: object, **options: object) -> None:
        export(model, BUNDLE, resolutions=[224], **options)
        ours = [result.index for result in Classifier(BUNDLE, backend="cpu").stream(*photos)]
        theirs = [int(own(Image.open(photo).convert("RGB")).argmax()) for photo in photos]
        report(f"{what}: agreement on {len(photos)} photos", f"{np.equal(ours, theirs).mean():.1%}", "98%")

    net = timm.create_model(MODEL, pretrained=True).eval()
    torch.save({"state_dict": torch.nn.DataParallel(net).state_dict()}, weights := WORK / "checkpoint.pth")
    framed = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    compare("timm with --weights", lambda image: net(framed(image)[None]), "timm:resnet18", weights=weights)

    vision, preset = (
        torchvision.models.resnet18().eval(),
        torchvision.models.ResNet18_Weights.DEFAULT.transforms(),
    )
    vision.load_state_dict(net.state_dict())
    compare(
        "torchvision with --weights",
        lambda image: vision(preset(image)[None]),
        "torchvision:resnet18",
        weights=weights,
    )

    torch.onnx.export(
        vision, (torch.zeros(1, 3, 224, 224),), file := WORK / "theirs.onnx", input_names=["x"], verbose=False
    )
    session = open_session(file)
    compare(
        "PyTorch's ONNX file", lambda image: session.run(None, {"x": preset(image)[None].numpy()})[0], file
    )

    for name in ("microsoft/resnet-50", "google/vit-base-patch16-224"):
        model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        compare(
            f"hf:{name}",
            lambda image, m=model, p=processor: m(**p(image, return_tensors="pt")).logits,
            f"hf:{name}",
        )


def onnx() -> None:
    def both(name: str, images: list[np.ndarray], order: tuple[int, ...]) -> tuple[list, np.ndarray]:
        export(file := data(f"onnx_models/{name}.onnx"), BUNDLE, mean=0, std=1)
        session, classifier = open_session(file), Classifier(BUNDLE, backend="cpu")
        feeds = (
            {session.get_inputs()[0].name: np.float32(image / 255).transpose(order)[None]} for image in images
        )
        own = np.concatenate([session.run(None, feed)[0] for feed in feeds])
        return [classifier(Image.fromarray(image)) for image in images], own

    test = np.load(data("cifar10/test.npz"))
    test = {key: test[key][: sized(None, 50)] for key in ("images", "labels")}
    ours, own = both("cifar10_tf2onnx_nhwc", list(test["images"]), (0, 1, 2))
    ours, own = (
        (np.array(each) == test["labels"]).mean() for each in ([r.index for r in ours], own.argmax(1))
    )
    report("cifar10_tf2onnx_nhwc on CIFAR-10: ours, its own", f"{ours:.2%}, {own:.2%}", "within 0.2")

    photos = find_images(data("caltech101_imagenet"))[::3]
    images = [np.asarray(Image.open(photo).convert("RGB").resize((96, 96))) for photo in photos]
    ours, own = both("vww_person_softmax", images, (2, 0, 1))
    worst = np.abs([dict(result.top)["1"] for result in ours] - own[:, 1]).max()
    report("vww_person_softmax: largest difference in score", f"{worst:.0e}", "the same")


def awkward() -> None:
    results = list(Classifier(resnet18_bundle(), gear="r224-fp32").stream(data("awkward_images")))
    report(
        "Files of awkward_images read", f"{len(results)} of {len(find_images(data('awkward_images')))}", "all"
    )
    net = timm.create_model(MODEL, pretrained=True).eval()
    framed = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    turned = [result for result in results if "exif" in result.source]
    upright = (ImageOps.exif_transpose(Image.open(result.source)) for result in turned)
    same = sum(
        int(net(framed(image)[None]).argmax()) == r.index for image, r in zip(upright, turned, strict=True)
    )
    report(
        "Answers over the eight EXIF files, each with its own digit drawn on",
        f"{len({r.label for r in turned})}",
        "1",
    )
    report("Those that timm gives too, for the upright picture", f"{same} of 8")

    photo, labels = Image.open(turned[0].source), set()
    for orientation, undo in enumerate((None, 0, 3, 1, 5, 2, 6, 4), 1):  # as Pillow numbers its transposes
        (exif := Image.Exif())[0x0112] = orientation
        (photo if undo is None else photo.transpose(undo)).save(file := WORK / "turned.png", exif=exif)
        labels.add(Classifier(resnet18_bundle(), gear="r224-fp32")(file).top[0])
    report("Answers and scores over eight orientations of the first of them", f"{len(labels)}", "1")


def measured(*arguments: object) -> tuple[float, float, int, str]:
    """A command's seconds, peak megabytes, lines of output, and last message."""
    script = (  # ru_maxrss would include this process's own memory, from before the exec
        "import atexit, sys; from gearshift.cli import main\n"
        "atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))\n"
        "main()"
    )
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    *lines, peak_kb = done.stdout.splitlines()
    return time.perf_counter() - start, int(peak_kb) / 1000, len(lines), done.stderr.strip().split("\n")[-1]


def refusals() -> None:
    os.chdir(WORK)
    Image.new("L", (20_000, 20_000)).save("huge.png")
    whole = data("videos/bottle-detection.mp4")
    Path("cut.mp4").write_bytes(whole.read_bytes()[:250_000])
    Path("cut.avi").write_bytes(video(300).read_bytes()[: video(300).stat().st_size // 2])
    for name in ("empty.jpg", "empty.mp4", "empty.onnx"):
        Path(name).write_bytes(b"")
    for name in ("random.onnx", "random.pt"):
        Path(name).write_bytes(np.random.default_rng(0).bytes(1 << 20))
    for name in (
        "huge.png",
        "cut.mp4",
        "cut.avi",
        "empty.jpg",
        "empty.mp4",
        "empty.onnx",
        "random.onnx",
        "random.pt",
    )[: sized(None, -2)]:
        is_model = name.endswith(("onnx", "pt"))
        command = (
            ("export", name, "--out", BUNDLE)
            if is_model
            else ("run", resnet18_bundle(), name, "--gear=r96-int8")
        )
        seconds, megabytes, lines, message = measured(*command)
        report(f"{name}, after {lines} answers", f"{seconds:.1f} s, {megabytes:.0f} MB", "quick, 1 GB")
        print(f"    {message}")


def video(frames: int) -> Path:
    if not (path := WORK / f"video-{frames}.avi").exists():
        picture = cv2.VideoCapture(str(data("videos/bottle-detection.mp4"))).read()[1]
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, picture.shape[1::-1])
        for shift in range(frames):
            writer.write(np.roll(picture, shift, 1))
        writer.release()
    return path


def scale() -> None:
    export(f"timm:{MODEL}", BUNDLE, resolutions=[96])
    figures: dict[str, list[tuple[float, ...]]] = {}
    for times in (1, 10):
        shutil.rmtree(folder := WORK / f"photos-{times}", ignore_errors=True)
        for photo in find_images(data("imagenette_val")):
            (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
            for copy in range(times):
                (folder / photo.parent.name / f"{copy}-{photo.name}").symlink_to(photo)
        commands = {
            "run, a folder": ("run", BUNDLE, folder, "--gear=r96-fp32"),
            "run, a video": ("run", BUNDLE, video(500 * times), "--gear=r96-fp32"),
            "eval": ("eval", BUNDLE, folder, "--gear=r96-fp32"),
            "calibrate": ("calibrate", BUNDLE, "--images", folder),
        }
        for name, command in commands.items():
            figures.setdefault(name, []).append(measured(*command)[:2])
    for name, ((seconds, megabytes), (more_seconds, more_megabytes)) in figures.items():
        figure = f"{more_seconds / seconds:.1f}x, {megabytes:.0f} to {more_megabytes:.0f} MB"
        report(f"{name}: time and memory, 5,000 frames against 500", figure, "10x at most, flat")


if __name__ == "__main__":
    run_parts(onnx, awkward, refusals, *sized([agreement, scale], []))
