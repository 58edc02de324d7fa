"""Object detectors as bundles."""

import json
import shutil

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from helpers import COLOURS, edit_manifest, write_image
from plain_yolox import PlainYolox
from squares import KINDS, film_of, scene, walk, write_detector
from tensorrt_rules import suits_tensorrt

from gearshift.calibration import explain
from gearshift.devices.sources.files import read_video
from gearshift.export import calibrate, export, extract, fit_ood
from gearshift.export.graphs.suppression import suppression_graph
from gearshift.runtime import Classifier, GearshiftError, build, doctor, inspect
from gearshift.teaching import teach

PAIR = ("red", 70, 100), ("blue", 230, 200)
BOXES = {"red": (46, 52, 48, 48), "blue": (206, 152, 48, 48)}


def finds_the_pair(classifier, frame=None):
    found = classifier.classify(scene(*PAIR) if frame is None else frame)
    assert sorted(result.label for result in found) == ["blue", "red"]
    for result in found:
        np.testing.assert_allclose(result.box, BOXES[result.label], atol=1)


@pytest.mark.parametrize("layout", ["yolov8", "yolox", "dfine", "detr", "rf-detr"])
def test_each_layout_is_known_by_its_outputs_and_gives_boxes_in_the_frame(layout, tmp_path):
    export(write_detector(tmp_path / "a.onnx", layout), out := tmp_path / "a.bundle", labels=KINDS)
    # Those that squash a frame see squares only in a square one.
    square = np.pad(scene(*PAIR), [(0, 80), (0, 0), (0, 0)], mode="edge")
    with Classifier(out) as classifier:
        finds_the_pair(classifier, None if "yolo" in layout else square)
    stems = {gear["name"].partition("-")[0] for gear in inspect(out)["gears"]}
    assert stems == ({"r160", "r128"} if layout == "yolox" else {"r160"})
    assert inspect(out)["finds_objects"]
    suits_tensorrt(out)


@pytest.mark.parametrize("seed", range(8))
def test_suppression_keeps_what_the_greedy_way_keeps(seed):
    random = np.random.default_rng(seed)
    corners = random.random((300, 2)) * 0.6
    sides = 0.1 + 0.1 * random.random((300, 2))
    scores = random.random(300).astype(np.float32)
    classes = random.integers(3, size=300)
    feed = {
        "boxes": np.hstack([corners, corners + sides]),
        "scores": scores,
        "classes": classes,
        "wanted": [1, 0, 1],
    }
    session = onnxruntime.InferenceSession(suppression_graph(300, 3, 300, 0.45).SerializeToString())
    [[rows]] = session.run(None, {name: np.float32([values]) for name, values in feed.items()})
    kept = cv2.dnn.NMSBoxesBatched(
        np.hstack([corners, sides]).tolist(), scores.tolist(), classes.tolist(), 0, 0.45
    )
    assert 20 < len(kept) < 280
    assert [*rows[(rows[:, 6] == 1) & (rows[:, 4] > 0), 4]] == sorted(
        (scores[at] for at in kept if classes[at] != 1), reverse=True
    )


def test_a_crowd_loses_nobody_and_crowds_out_no_wanted_class(tmp_path):
    export(
        write_detector(tmp_path / "a.onnx", "yolox", 480),
        out := tmp_path / "a.bundle",
        labels=KINDS,
        resolutions=[480],
        fp16=False,
    )
    frame = np.full((480, 480, 3), 120, np.uint8)
    for x, y in np.ndindex(9, 9):
        frame[56 * y :, 56 * x :][4:28, 4:28] = COLOURS["blue" if x + y else "red"]
    assert len(Classifier(out).classify(frame)) == 81
    assert [each.box for each in Classifier(out, detect_labels="RED").classify(frame)] == [(4, 4, 24, 24)]


def with_output(file, edit):
    """A detector whose output has been through one more node."""
    model = onnx.load(write_detector(file, "yolox"))
    node, constant = edit
    model.graph.initializer.append(onnx.numpy_helper.from_array(constant, "more"))
    model.graph.node.append(onnx.helper.make_node(node, ["output", "more"], ["changed"]))
    model.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info("changed", onnx.TensorProto.FLOAT, None)
    )
    onnx.save(model, file)
    return file


@pytest.mark.parametrize(
    ("edit", "seen"),
    [
        (("Reshape", np.array([1, 35, 105])), "[1, 35, 105]"),
        (("Mul", np.float32([300] * 4 + [1] * 3)), "[1, 525, 7]"),
    ],
    ids=["another shape", "decoded already"],
)
def test_an_unknown_layout_is_refused_with_the_shapes_seen_and_taken(edit, seen, cli, tmp_path):
    done = cli("export", with_output(tmp_path / "a.onnx", edit), "--out", tmp_path / "a.bundle")
    assert done.code == 1 and not (tmp_path / "a.bundle").exists()
    assert seen in done.err and "[1, 4+K, N]" in done.err and "[1, N, 5+K]" in done.err


def test_what_is_for_classifiers_is_refused(detector, photos, tmp_path):
    file = detector.with_name("squares.onnx")
    for call, words in (
        (lambda: export(file, tmp_path / "a", labels=["one"]), "2 classes, but there are 1"),
        (lambda: export(file, tmp_path / "a", depths=[0.5]), "--depths is for classifiers"),
        (
            lambda: export(write_detector(tmp_path / "b.onnx", "yolov8"), tmp_path / "a", resolutions=[96]),
            "cannot run at resolution 96",
        ),
        (lambda: teach(detector, photos, tmp_path / "a"), "is a detector"),
        (lambda: fit_ood(detector, photos), "is a detector"),
        (lambda: extract(detector, gear="r160-fp32", out=tmp_path / "a.onnx"), "is a detector"),
        (lambda: explain(detector, photos / "red/00.png", tmp_path / "a.png"), "is a detector"),
        (lambda: Classifier(detector)(scene()), "Use `classify`"),
        (lambda: Classifier(detector).classify(scene(), [(0, 0, 9, 9)]), "finds the boxes itself"),
    ):
        with pytest.raises(GearshiftError, match=words):
            call()


def test_calibrate_keeps_what_finds_the_same_boxes(tmp_path):
    """At 96 pixels the squares are too small for this network."""
    export(
        write_detector(tmp_path / "a.onnx", "yolox"),
        out := tmp_path / "a.bundle",
        labels=KINDS,
        resolutions=[160, 96],
    )
    video = film_of(
        tmp_path / "a.avi",
        walk("red", (40, 70), (280, 70), seconds=4),
        walk("blue", (280, 200), (40, 200), seconds=4),
    )
    assert calibrate(out, video) == ["r160-int8"]
    gears = {gear["name"]: gear for gear in inspect(out)["gears"]}
    assert gears["r160-int8"]["agreement"] > 0.95 and gears["r96-fp32"]["agreement"] < 0.1
    finds_the_pair(Classifier(out, gear="r160-int8"))
    finds_the_pair(Classifier(out, deadline_ms=0.001))
    suits_tensorrt(out)
    for at in range(12):
        write_image(tmp_path / f"empty/{at}.png", scene())
    with pytest.raises(GearshiftError, match="finds too little"):
        calibrate(out, tmp_path / "empty")


def test_a_copy_whose_boxes_differ_is_left_out(detector, tmp_path, monkeypatch):
    def blind(_, model, *__):
        [first, *_] = (each for each in model.graph.initializer if len(each.dims) == 4)
        first.CopyFrom(onnx.numpy_helper.from_array(np.zeros(first.dims, np.float32), first.name))
        return {"cpu": model}

    monkeypatch.setattr("gearshift.export.detectors.precisions.quantise", blind)
    video = film_of(tmp_path / "a.avi", walk("red", (40, 70), (280, 70), seconds=5))
    assert calibrate(shutil.copytree(detector, tmp_path / "own"), video) == []


def test_it_runs_on_the_tensorrt_stand_in(detector, gpu):
    assert [*build(detector, backend="tensorrt")] == ["r160-fp32"]
    with Classifier(detector, backend="tensorrt", fps=30) as classifier:
        finds_the_pair(classifier)


def test_it_runs_on_openvino(detector, openvino):
    finds_the_pair(Classifier(detector, backend="openvino"))


def test_doctor_checks_it_on_a_source(detector, tmp_path):
    check = doctor(source=film_of(tmp_path / "a.avi", [None, ("red", 99, 99)]), check=detector)["check"]
    assert check["passed"] and check["source"]["frames"] == 2


def test_an_engine_that_misses_its_probes_is_refused(detector, tmp_path):
    own = shutil.copytree(detector, tmp_path / "own")
    export(
        write_detector(tmp_path / "b.onnx", "yolox", seen=56),
        other := tmp_path / "b",
        resolutions=[160],
        fp16=False,
    )
    theirs = json.loads((other / "manifest.json").read_text())

    def swap(manifest):
        for form in manifest["graphs"][0]["forms"].values():
            form["probes"] = theirs["graphs"][0]["forms"]["cpu"]["probes"]
        manifest["files"] |= theirs["files"]

    shutil.copytree(other, own, dirs_exist_ok=True, ignore=shutil.ignore_patterns("manifest.json"))
    edit_manifest(own, swap)
    with pytest.raises(GearshiftError, match="from the bundle's probe"):
        Classifier(own)


@pytest.mark.slow
def test_a_hugging_face_detector_gives_its_own_boxes(tmp_path):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    small = {
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
    }
    config = transformers.DetrConfig(
        backbone_config=backbone, num_queries=12, id2label={0: "cat", 1: "dog"}, init_std=0.5, **small
    )
    model = transformers.DetrForObjectDetection(config).eval()
    processor = transformers.DetrImageProcessor(size={"height": 240, "width": 320})
    pixels = processor(scene(*PAIR)[..., ::-1].copy(), return_tensors="pt")["pixel_values"]
    with torch.no_grad():  # so that most queries say "nothing", as a trained model's do
        model.bbox_predictor.layers[-1].weight *= 0.002
        head = model.class_labels_classifier
        head.weight *= 3 / model(pixels).logits[0].std(0)[:, None]
        head.bias -= model(pixels).logits[0].median(0).values
        head.weight[2] = 0
        head.bias[2] = model(pixels).logits[0, :, :2].max(1).values.quantile(0.75)
        [theirs] = processor.post_process_object_detection(model(pixels), 0.3, [(240, 320)])
    for part in (model, processor):
        part.save_pretrained(tmp_path / "hf")
    export(tmp_path / "hf", out := tmp_path / "a.bundle", resolutions=["240x320"], fp16=False)
    ours = Classifier(out, detect_score=0.3).classify(scene(*PAIR))
    assert ours
    for result in ours:
        at = (theirs["scores"] - result.score).abs().argmin()
        x, y, width, height = result.box
        assert result.label == ["cat", "dog"][theirs["labels"][at]]
        np.testing.assert_allclose(
            (x, y, x + width, y + height), theirs["boxes"][at].numpy().clip(0, [320, 240] * 2), atol=1
        )
    suits_tensorrt(out)


@pytest.mark.slow
def test_yolox_gives_a_plain_references_boxes(data, tmp_path):
    export(file := data / "detectors/yolox_nano.onnx", out := tmp_path / "a.bundle", resolutions=[416])
    picture = next(read_video(data / "tracking/TUD-Stadtmitte.mp4", "")).picture
    edges, scores, classes = PlainYolox(file)(picture, 0.5)
    ours = Classifier(out).classify(picture)
    assert [each.index for each in ours] == [*classes] and ours[0].label == "person"
    np.testing.assert_allclose([each.score for each in ours], scores, atol=1e-3)
    np.testing.assert_allclose(
        [(x, y, x + w, y + h) for x, y, w, h in (each.box for each in ours)], edges, atol=0.51
    )
    suits_tensorrt(out)
