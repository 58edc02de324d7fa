"""A frame to its label, against the peers, on whichever backend the machine has: TensorRT on a board.

Name parts to run only those: resnet18, resnet50, accuracy, stages, stem, overlap. Peers are timed where
they are installed (pip install ultralytics openvino).
"""

import shutil
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from unittest import mock

import cv2
from common import MODEL, TINY, WORK, bundle_of, data, in_turns, report, resnet18_bundle, run_parts, sized
from peers import PEERS, Classify, openvino_request, plain_stem

from gearshift.bundle.reading import Bundle
from gearshift.devices.backends import Step, ort
from gearshift.devices.pixels import find_images, read_image, resize
from gearshift.devices.sources import Reader, Source, find_streams
from gearshift.devices.sources.files import read_video
from gearshift.devices.view import Demand
from gearshift.runtime import Classifier

RESNET50 = sized("resnet50.a1_in1k", MODEL)
VIDEO = data("videos/cockatoo.mp4")
FRAME = cv2.VideoCapture(str(VIDEO)).read()[1]
FRAMES = {"720p": FRAME, "1080p": cv2.resize(FRAME, (1920, 1080))}
TARGETS = {
    ("FP32", "script"): "1.1x",
    ("INT8", "PyTorch"): "7x",
    ("INT8", "Ultralytics"): "3x",
    ("INT8", "script"): "2.5x",
    ("INT8", "OpenVINO"): "0.83x",
}


def contestants(model: str, camera: str | None) -> tuple[Bundle, dict[str, Classify]]:
    """With a `camera`, gearshift runs streaming LAME."""
    bundle, found = Bundle(resnet18_bundle() if model == MODEL else bundle_of(model, [224])), {}
    for precision in ("FP32", "INT8"):
        classifier = Classifier(bundle.folder, gear=f"r224-{precision.lower()}")
        found[precision] = lambda frame, classifier=classifier: classifier(frame, camera).index
    print(f"{model}, with gearshift on {classifier.backend}")
    for name, make in PEERS.items():
        try:
            found[name] = make(model, bundle)
        except ImportError as error:
            print(f"Skipped {name}: {error}")
    return bundle, found


def race(model: str) -> None:
    _, ways = contestants(model, "camera")
    for size, frame in FRAMES.items():
        ms = in_turns({name: partial(classify, frame) for name, classify in ways.items()}, turns=20)
        print(f"{size}, ms: " + ", ".join(f"{name} {value:.2f}" for name, value in ms.items()))
        for (ours, peer), target in TARGETS.items():
            if peer in ms:
                report(f"{size}: {ours} against {peer}", f"{ms[peer] / ms[ours]:.2f}x as fast", target)


def resnet18() -> None:
    race(MODEL)


def resnet50() -> None:
    race(RESNET50)


def accuracy() -> None:
    """Without adaptation, on photos enlarged to a camera's height so that each resize does its usual work."""
    photos = find_images(data("imagenette_val"))
    for model in (MODEL, RESNET50):
        bundle, ways = contestants(model, None)
        for name, classify in ways.items():
            right = 0
            for photo in photos:
                picture = read_image(photo)
                picture = cv2.resize(
                    picture, None, None, *[720 / min(picture.shape[:2])] * 2, cv2.INTER_CUBIC
                )
                right += bundle.manifest.class_ids[classify(picture)] == photo.parent.name
            report(f"Accuracy on imagenette: {name}", f"{right / len(photos):.1%}")


def stages() -> None:
    bundle, classifier = Bundle(resnet18_bundle()), Classifier(resnet18_bundle(), gear="r224-int8")
    backend = classifier._model.backend

    def network(gear: str) -> Callable[[], None]:
        engine = backend.load(bundle.graph_file(gear, backend.form), 1, lambda _: None)
        buffers = {name: backend.allocate(spec) for name, spec in (engine.inputs | engine.outputs).items()}
        return backend.bind([Step(engine, buffers, 1)], [], [])

    calls = {
        "frame": lambda: classifier(FRAME, "camera"),
        "network": network("r224-int8"),
        "FP32 network": network("r224-fp32"),
        "frame without LAME": lambda: classifier(FRAME),
        "resize": lambda: resize(FRAME, (224, 224), bundle.manifest.framing),
    }
    ms = in_turns(calls, turns=40)
    print("ms: " + ", ".join(f"{name} {value:.2f}" for name, value in ms.items()))
    report("Everything but the network, from 720p", f"{1 - ms['network'] / ms['frame']:.1%}", "under 15%")
    report("The network alone, INT8 against FP32", f"{ms['FP32 network'] / ms['network']:.2f}x", "1.8x")


def stem() -> None:
    """The INT8 network alone, with its first convolution as it was and as we rewrite it."""
    bundle, calls = Bundle(resnet18_bundle()), {}
    image = resize(FRAME, (224, 224), bundle.manifest.framing)
    paths = {"rewritten": bundle.graph_file("r224-int8", "cpu").path}
    for name, path in (paths if TINY else paths | {"plain": plain_stem(bundle)}).items():
        calls[f"ONNX Runtime, {name}"] = partial(ort.open_session(path).run, None, {"image": image[None]})
        with suppress(ImportError):
            calls[f"OpenVINO, {name}"] = partial(openvino_request(path).infer, image[None], share_inputs=True)
    for name, ms in in_turns(calls).items():
        report(f"The INT8 network in {name}", f"{ms:.2f} ms")


def overlap() -> None:
    """The network gets one thread, so that on two cores one is free for decoding."""
    shutil.rmtree(folder := WORK / "frames", ignore_errors=True)
    folder.mkdir()
    for frame in islice(read_video(VIDEO, "video"), sized(200, 5)):
        cv2.imwrite(str(folder / f"{frame.number:03}.jpg"), frame.picture)
    cv2.setNumThreads(1)
    with mock.patch.object(ort, "MAX_THREADS", 1):
        classifier = Classifier(resnet18_bundle(), gear="r224-int8", adapt="stream")

    def rate(items: object) -> float:
        start = time.perf_counter()
        return sum(1 for _ in items) / (time.perf_counter() - start)

    for name, source in {"A 720p video": VIDEO, "A folder of 720p JPEGs": folder}.items():
        shares = []
        for _ in range(sized(5, 1)):
            decoding = rate(Reader(find_streams([Source(source)]), lambda _: 0, lambda _: Demand()).rounds())
            inference = rate(classifier(FRAME, "camera") for _ in range(sized(200, 5)))
            shares.append(rate(classifier.stream(source)) / min(decoding, inference))
        what = f"{name}, decoded at {decoding:.0f} and classified at {inference:.0f} a second"
        report(what, f"{statistics.median(shares):.0%} of the slower", "90%")


if __name__ == "__main__":
    run_parts(resnet18, resnet50, accuracy, stages, stem, overlap)
