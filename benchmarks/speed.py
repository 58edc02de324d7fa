"""A frame to its label, beside the peers in one run, on the machine's own backend: TensorRT on a board.

Name parts to run only those: resnet18, resnet50, video, bays, accuracy, stages, host. Peers are timed where
they are installed (pip install ultralytics openvino).
"""

import statistics
from collections.abc import Callable
from functools import cache, partial
from itertools import islice

import cv2
import numpy as np
import parking
import peers
from common import MODEL, WORK, bundle_of, data, in_turns, python, report, resnet18_bundle, run_parts, sized

from gearshift.bundle.reader import Bundle
from gearshift.devices.backends import Step
from gearshift.devices.vision import find_images, read_image
from gearshift.runtime import Classifier

RESNET50 = "resnet50.a1_in1k"
VIDEO = data("videos/cockatoo.mp4")
FRAME = cv2.VideoCapture(str(VIDEO)).read()[1]
TARGETS = {
    ("INT8", "OpenVINO"): "0.95x",
    ("INT8", "PyTorch"): "10x",
    ("INT8", "Ultralytics"): "4x",
    ("float", "script"): "1.5x with bf16",
    ("float without bf16", "script"): "1.1x",
    ("INT8 on cpu", "OpenVINO"): "",
    ("float on cpu", "script"): "",
}
HOST_SCRIPT = """
import os, statistics, sys, timeit
os.environ["OPENCV_LOG_LEVEL"] = "OFF"
from gearshift.runtime import Classifier
import cv2, onnxruntime
classifier = Classifier(sys.argv[1], gear="r224-fp32", backend="cpu")
frame = cv2.VideoCapture(sys.argv[2]).read()[1]
classifier(frame, "camera")
onnxruntime.InferenceSession.run_with_iobinding = lambda *_: None
print(1000 * statistics.median(timeit.repeat(lambda: classifier(frame, "camera"), number=1, repeat=1000)))
"""


@cache
def contestants(model: str, camera: str | None) -> tuple[Bundle, dict[str, peers.Classify]]:
    """With a `camera`, gearshift adapts."""
    bundle = Bundle(resnet18_bundle() if model == MODEL else bundle_of(model, [224]))
    ours = {
        f"{name}{f' on {backend}' * (backend != 'auto')}": Classifier(
            bundle.folder, gear=gear, backend=backend
        )
        for name, gear in (("float", "r224-fp32"), ("INT8", "r224-int8"))
        for backend in ("auto", "cpu")
    }
    with peers.without_bf16():
        ours["float without bf16"] = Classifier(bundle.folder, gear="r224-fp32", cache=WORK / "without-bf16")
    print(f"{model}: " + ", ".join(f"{name} is on {each.backend}" for name, each in ours.items()))
    found = {name: lambda frame, own=own: own(frame, camera).index for name, own in ours.items()}
    for name, make in peers.PEERS.items():
        try:
            found[name] = make(model, bundle)
        except ImportError as error:
            print(f"Skipped {name}: {error}")
    return bundle, found


def race(model: str) -> None:
    _, ways = contestants(model, "camera")
    ms = in_turns({name: partial(classify, FRAME) for name, classify in ways.items()}, turns=30, runs=6)
    print("720p, ms: " + ", ".join(f"{name} {value:.2f}" for name, value in ms.items()))
    for (ours, peer), target in TARGETS.items():
        if peer in ms:
            report(f"{ours} against {peer}", f"{ms[peer] / ms[ours]:.2f}x as fast", target)


def resnet18() -> None:
    race(MODEL)


def resnet50() -> None:
    race(RESNET50)


def video() -> None:
    """The peer reads a frame and classifies it, in one loop."""
    classifier, frames = Classifier(resnet18_bundle(), gear="r224-int8"), sized(100, 3)
    if not (peer := contestants(MODEL, "camera")[1].get("OpenVINO")):
        return

    def in_a_loop() -> None:
        capture = cv2.VideoCapture(str(VIDEO))
        for _ in range(frames):
            peer(capture.read()[1])

    calls = {"ours": lambda: list(islice(classifier.stream(VIDEO), frames)), "OpenVINO": in_a_loop}
    ours, theirs = (1000 * frames / ms for ms in in_turns(calls, turns=12, runs=1).values())
    report(
        f"A 720p video: {ours:.0f} frames a second, and OpenVINO {theirs:.0f}",
        f"{ours / theirs:.2f}x",
        "1.1x",
    )


def bays() -> None:
    """Ultralytics runs the same backbone under an untrained head."""
    photos, boxes = parking.photos(later=True)[:: sized(10, 200)], parking.bays()
    frame, calls = read_image(photos[0]), {}
    for gear in ("r64-int8", "r64-fp32"):
        classifier = Classifier(parking.small_bundle(), gear=gear, regions=boxes)
        answers = ((path, each) for path in photos for each in classifier.classify(path, camera="yard"))
        pairs = [(each.label, parking.table("truth.csv")[path.name][each.region]) for path, each in answers]
        report(
            f"{gear} on {classifier.backend}: right", f"{statistics.fmean(a == b for a, b in pairs if b):.1%}"
        )
        calls[gear] = partial(classifier.classify, frame, camera="yard")
    try:
        predict = peers.ultralytics_predictor(MODEL, 64, classes=2)
    except ImportError as error:
        return print(f"Skipped Ultralytics: {error}")
    crops = [frame[y : y + height, x : x + width] for x, y, width, height in boxes.values()]
    calls |= {"loop": lambda: [predict(each) for each in crops], "batch": lambda: predict(crops)}
    ms = in_turns(calls, runs=4)
    print("40 bays, ms: " + ", ".join(f"{name} {value:.1f}" for name, value in ms.items()))
    for peer, target in (("loop", "10x"), ("batch", "4x")):
        figure = f"{ms[peer] / ms['r64-int8']:.1f}x; {ms[peer] / ms['r64-fp32']:.1f}x"
        report(f"40 bays against Ultralytics' {peer}: INT8; float", figure, target)


def accuracy() -> None:
    """Without adaptation, on photos enlarged to a camera's height so that each resize does its usual work."""
    photos = find_images(data("imagenette_val"))
    bundle, ways = contestants(MODEL, None)
    answers = {name: [] for name in ways}
    for picture in map(read_image, photos):
        large = cv2.resize(picture, None, None, *[720 / min(picture.shape[:2])] * 2, cv2.INTER_CUBIC)
        for name, classify in ways.items():
            answers[name].append(classify(large))
    truth = [bundle.manifest.class_ids.index(photo.parent.name) for photo in photos]
    for name, own in answers.items():
        right, same = (np.equal(own, other).mean() for other in (truth, answers["PyTorch"]))
        report(f"On imagenette, {name}: right; as PyTorch", f"{right:.1%}; {same:.1%}")


def stages() -> None:
    car_park = read_image(parking.photos(later=True)[0])
    for backend in ("auto", "cpu"):
        for what, bundle, gear, frame, regions, target in (
            ("One frame", resnet18_bundle(), "r224-int8", FRAME, None, "15%"),
            ("40 bays", parking.small_bundle(), "r64-int8", car_park, parking.bays(), "25%"),
        ):
            classifier = Classifier(bundle, gear=gear, backend=backend, regions=regions)
            calls = {
                "all": partial(classifier.classify, frame, camera="a"),
                "network": _network(classifier, len(regions or [frame])),
            }
            whole, network = in_turns(calls, turns=40).values()
            what = f"{what} of {gear} on {classifier.backend}, {whole:.2f} ms: all but the network"
            report(what, f"{1 - network / whole:.1%}", target)


def _network(classifier: Classifier, crops: int) -> Callable[[], object]:
    """The gear's engine alone, on the batches that the scheduler makes."""
    chain, gear = classifier._model.chain, classifier._model.bundle.gear(classifier.gear)
    backend, engine, most = chain.engines.backend, chain.engines[gear.name], chain.capacity(gear)
    buffers = {name: backend.allocate(spec) for name, spec in (engine.inputs | engine.outputs).items()}
    batches = [Step(engine, buffers, min(most, crops - done)) for done in range(0, crops, most)]
    return backend.bind(batches, [], [])


def host() -> None:
    """With ONNX Runtime's call cut out, so that the graphs take no time."""
    turns = [float(python(HOST_SCRIPT, resnet18_bundle(), VIDEO)[0]) for _ in range(7)]
    report("Our own work for a 720p frame", f"{np.median(turns):.2f} ms", "0.5")


if __name__ == "__main__":
    run_parts(resnet18, video, bays, accuracy, stages, *sized([resnet50, host], []))
