"""ONNX files from other frameworks."""

import json

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
import pytest
from helpers import picture, strange
from onnx import numpy_helper
from PIL import Image
from tensorrt_rules import suits_tensorrt

from gearshift.export import calibrate, export, extract, fit_ood
from gearshift.runtime import Classifier, GearshiftError, inspect

POOLED = "c = Conv(planes, kernel) r = Relu(c) pooled = GlobalAveragePool(r)"
PLAIN = f"planes = Identity(image) {POOLED} features = Flatten(pooled)"
UNSQUEEZED = PLAIN.replace("Identity(image", "Unsqueeze(image, axes")
UNIT = {"mean": 0, "std": 1}
HEAD = "Gemm(features, weight, bias)"
FRAME = picture("red", size=(16, 24))
RGB = (FRAME[None, ..., ::-1] / 255).astype(np.float32)
NCHW = RGB.transpose(0, 3, 1, 2)
GREY = np.asarray(Image.fromarray(FRAME[..., ::-1]).convert("L"), np.float32) / 255


def write(path, takes, body, gives="float[N, 3] probs", opset=13, channels=3, classes=3, dtype=np.float32):
    header = f'<ir_version: {3 if opset < 9 else 10}, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} model ({takes} image) => ({gives}) {{ {body} }}")
    shapes = {"kernel": (16, channels, 3, 3), "weight": (16, classes), "bias": (classes,)}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = (0.5 * random.normal(size=shape)).astype(dtype)
        model.graph.initializer.append(tensor := numpy_helper.from_array(values, name))
        if opset < 9:
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, shape))
    onnx.save(model, path / "model.onnx")
    return path / "model.onnx"


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def ints(name, *values):
    return f"{name} = Constant <value = int64[{len(values)}] {{{str(list(values))[1:-1]}}}> ()"


def reshaped(batch):
    return f"planes = Identity(image) {POOLED} {ints('shape', batch, -1)} features = Reshape(pooled, shape)"


CASES = {
    "old opset": (
        {"takes": "float[1, 3, 16, 24]", "body": f"{PLAIN} z = {HEAD} probs = Softmax(z)", "opset": 7},
        NCHW,
        None,
    ),
    "new opset": (
        {
            "takes": "float[N, 3, 16, 24]",
            "body": f"{PLAIN.replace('Relu', 'Gelu')} probs = {HEAD}",
            "opset": 22,
        },
        NCHW,
        softmax,
    ),
    "channels last": (
        {
            "takes": "float[N, 16, 24, 3]",
            "body": PLAIN.replace("Identity", "Transpose <perm = [0, 3, 1, 2]>") + f" probs = {HEAD}",
        },
        RGB,
        softmax,
    ),
    "grey": (
        {"takes": "float[N, 1, 16, 24]", "body": f"{PLAIN} probs = {HEAD}", "channels": 1},
        GREY[None, None],
        softmax,
    ),
    "no channel axis": (
        {
            "takes": "float[N, 16, 24]",
            "body": f"{ints('axes', 1)} {UNSQUEEZED} probs = {HEAD}",
            "channels": 1,
        },
        GREY[None],
        softmax,
    ),
    "no batch axis": (
        {
            "takes": "float[3, 16, 24]",
            "body": f"{ints('axes', 0)} {UNSQUEEZED} probs = {HEAD}",
        },
        NCHW[0],
        softmax,
    ),
    "inner reshape": (
        {"takes": "float[N, 3, 16, 24]", "body": f"{reshaped(1)} probs = {HEAD}"},
        NCHW,
        softmax,
    ),
    "batch of four": (
        {"takes": "float[4, 3, 16, 24]", "body": f"{reshaped(4)} probs = {HEAD}"},
        NCHW.repeat(4, 0),
        softmax,
    ),
    "mixes a batch": (
        {
            "takes": "float[1, 3, 16, 24]",
            "body": PLAIN.replace("Identity", "ReduceMax <axes = [0]>") + f" probs = {HEAD}",
        },
        NCHW,
        softmax,
    ),
    "one logit": (
        {
            "takes": "float[N, 3, 16, 24]",
            "body": f"{PLAIN} probs = {HEAD}",
            "gives": "float[N, 1] probs",
            "classes": 1,
        },
        NCHW,
        lambda logit: softmax(np.append(0, logit)),
    ),
    "averaged softmax": (
        {"takes": "float[N, 3, 16, 24]", "body": f"{PLAIN} z = {HEAD} p = Softmax(z) probs = Max(p, p)"},
        NCHW,
        None,
    ),
    "a rounded sigmoid": (
        {
            "takes": "float[N, 3, 16, 24]",
            "body": f"{PLAIN} z = {HEAD} p = Sigmoid(z) step = Constant <value = float {{0.004}}> () "
            "q = QuantizeLinear(p, step) probs = DequantizeLinear(q, step)",
            "gives": "float[N, 1] probs",
            "classes": 1,
        },
        NCHW,
        lambda score: np.append(1 - score, score),
    ),
    "a sigmoid each": (
        {"takes": "float[N, 3, 16, 24]", "body": f"{PLAIN} z = {HEAD} probs = Sigmoid(z)"},
        NCHW,
        None,
    ),
    "half precision": (
        {
            "takes": "float16[N, 3, 16, 24]",
            "body": f"{PLAIN} probs = {HEAD}",
            "gives": "float16[N, 3] probs",
            "dtype": np.float16,
        },
        NCHW.astype(np.float16),
        softmax,
    ),
    "features too": (
        {
            "takes": "float[N, 3, 16, 24]",
            "body": f"{PLAIN} probs = {HEAD}",
            "gives": "float[N, 16] features, float[N, 3] probs",
        },
        NCHW,
        softmax,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_scores_are_the_files_own_alone_and_in_batches(photos, tmp_path, case):
    options, feed, to_scores = CASES[case]
    model, bundle = write(tmp_path, **options), tmp_path / "b"
    assert export(model, bundle, **({} if "byte" in case else UNIT)) == ["r16x24-fp32"]
    own = ort.InferenceSession(model).run(["probs"], {"image": feed})[0][0].astype(float)
    scores = dict(Classifier(bundle)(FRAME).top)
    assert [scores[key] for key in sorted(scores)] == pytest.approx((to_scores or np.asarray)(own), abs=2e-3)
    alone, together = ([r.score for r in Classifier(bundle, batch=n).stream(photos)] for n in (1, 5))
    assert together == pytest.approx(alone, abs=1e-5)

    gear = onnx.load(next(bundle.glob("r16x24*.onnx"))).graph
    batch, width = gear.output[1].type.tensor_type.shape.dim
    assert (batch.dim_value == 1) == (case in ("mixes a batch", "no batch axis"))
    assert width.dim_value == (3 if case == "averaged softmax" else 16)
    suits_tensorrt(bundle)


@pytest.mark.parametrize("case", ["channels last", "mixes a batch"])
@pytest.mark.slow
def test_every_later_step_works_on_an_imported_model(known_photos, tmp_path, gpu, case):
    export(write(tmp_path, **CASES[case][0]), bundle := tmp_path / "b", **UNIT)
    assert len(calibrate(bundle, known_photos, precision="int8,fp16", max_drop=100)) == 2
    fit_ood(bundle, known_photos, method="knn")
    extract(bundle, tmp_path / "one.onnx", gear="r16x24-int8")
    for adapt in ("stream", "lame", "tact"):
        answers = []
        for backend in ("cpu", "tensorrt"):
            with Classifier(bundle, adapt=adapt, backend=backend, gear="r16x24-fp32") as classifier:
                answers.append([result.score for result in classifier.stream(known_photos / "red")])
                assert classifier(strange()).ood
        assert answers[0] == pytest.approx(answers[1], abs=1e-4)


def test_weights_in_a_side_file_and_a_free_size(cli, tmp_path):
    model = write(tmp_path, "float[N, 3, H, W]", f"{PLAIN} probs = {HEAD}")
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="side.data", size_threshold=0)
    done = cli(
        "export", model, "--out", tmp_path / "b", "--resolutions", "128x416,32", "--mean=0.5", "--std=1"
    )
    assert "--mean 0.5 --std 1 --fit crop --crop 1" in done.err and "numbered" in done.err
    assert [gear["name"] for gear in inspect(tmp_path / "b")["gears"]][::2] == ["r128x416-fp32", "r32-fp32"]
    (tmp_path / "side.data").unlink()
    assert "side.data, which is missing" in cli("export", model, "--out", tmp_path / "b").err
    assert Classifier(tmp_path / "b")(FRAME).label in "012"


@pytest.mark.parametrize(
    ("takes", "first", "feed", "options"),
    [
        ("uint8", "f = Cast <to = 1> (image)", np.uint8((255 * NCHW).round()), {}),
        ("float", "f = Identity(image)", 255 * NCHW, {}),
        (
            "float",
            "f = Identity(image)",
            (NCHW - np.float32([[[0.1]], [[0.2]], [[0.3]]]))[:, ::-1],
            {"bgr": True, "mean": (0.1, 0.2, 0.3), "std": 1},
        ),
    ],
)
def test_pixel_scales(tmp_path, takes, first, feed, options):
    scaled = f"{first} white = Constant <value = float {{255.0}}> () planes = Div(f, white)"
    model = write(
        tmp_path, f"{takes}[N, 3, 16, 24]", f"{scaled} {POOLED} features = Flatten(pooled) probs = {HEAD}"
    )
    export(model, tmp_path / "b", **options)
    own = softmax(ort.InferenceSession(model).run(None, {"image": feed})[0][0])
    assert Classifier(tmp_path / "b")(FRAME).score == pytest.approx(own.max(), abs=1e-5)


def test_pytorchs_files_get_imagenets_crop_unless_told(tmp_path):
    model = onnx.load(path := write(tmp_path, "float[1, 3, 224, 224]", f"{PLAIN} probs = {HEAD}"))
    model.producer_name = "pytorch"
    onnx.save(model, path)
    for crop, expected in ((None, 0.875), (1, 1)):
        export(path, tmp_path / "b", crop=crop, **UNIT)
        assert json.loads((tmp_path / "b/manifest.json").read_text())["framing"]["crop"] == expected


def test_labels_in_the_metadata(tmp_path):
    model = onnx.load(path := write(tmp_path, **CASES["grey"][0]))
    onnx.helper.set_model_props(model, {"names": "{0: 'a', 1: 'b', 2: 'c'}"})
    onnx.save(model, path)
    export(path, tmp_path / "b", **UNIT)
    assert inspect(tmp_path / "b")["labels"] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("takes", "gives", "options", "message"),
    [
        ("float[1, 3, 16, 24]", "float[1, 16, 14, 22] r", {}, "detector of another kind"),
        ("float[1, 3, 16, 24]", "float[1, 16, 14, 22] r, float[1, 16] features", {}, "name it with --output"),
        ("float[1, 3, 16, 24]", "float[1, 3] probs", {"output": "r"}, "'r' is no list of float scores"),
        (
            "float[1, 3, 16, 24]",
            "float[1, 3] probs",
            {"resolutions": [32]},
            "resolution 32: its input is fixed at 16x24",
        ),
        ("float[1, 3, H, W]", "float[1, 3] probs", {"resolutions": [2]}, "cannot run at resolution 2"),
        ("float[1, 3, 16, 24]", "float[1, 16] features, float[1, 3] z", {}, "Name the class scores"),
        ("float[1] other, float[1, 3, 16, 24]", "float[1, 3] probs", {}, "not one grey or colour image"),
    ],
)
def test_what_is_no_classifier_is_refused_as_such(tmp_path, takes, gives, options, message):
    with pytest.raises(GearshiftError, match=message):
        export(
            write(tmp_path, takes, f"{PLAIN} z = {HEAD} probs = Identity(z)", gives),
            tmp_path / "b",
            **options,
        )


@pytest.mark.parametrize(("name", "side"), [("cifar10_tf2onnx_nhwc", 32), ("vww_person_softmax", 96)])
@pytest.mark.slow
def test_real_files(cli, data, photos, tmp_path, name, side):
    export(model := data / f"onnx_models/{name}.onnx", tmp_path / "b", mean=[0], std=[1])
    frame, session = picture("green", size=(side, side)), ort.InferenceSession(model)
    rgb = (frame[None, ..., ::-1] / 255).astype(np.float32)
    own = session.run(None, {session.get_inputs()[0].name: rgb if side == 32 else rgb.transpose(0, 3, 1, 2)})[
        0
    ]
    assert Classifier(tmp_path / "b")(frame).score == pytest.approx(
        (softmax(own) if side == 32 else own).max(), abs=1e-5
    )
    assert len(calibrate(tmp_path / "b", photos, precision="int8,fp16", max_drop=100)) == 2
    assert len(json.loads(cli("inspect", tmp_path / "b", "--json").out)["gears"]) == 3
    suits_tensorrt(tmp_path / "b")


def test_what_jetpack_6s_parser_refuses_is_rewritten(tmp_path):
    """Axes that follow from the rank, an integer exponent, and an integer base."""
    body = f"""c = Conv(image, kernel) shape = Shape(c) {ints("at", 0)} {ints("two", 2)} {ints("both", 2, 3)}
        rows = Gather(shape, at) rows_again = Pow(rows, two) zero = Sub(rows_again, rows_again)
        axes = Add(both, zero) squared = Pow(c, two) features = ReduceMean<keepdims = 0>(squared, axes)
        area = Pow(shape, two) side = Gather(area, two) count = Add(side, zero) scale = Cast<to = 1>(count)
        z = {HEAD} probs = Div(z, scale)"""
    path = write(tmp_path, "float[N, 3, 16, 24]", body, opset=18)
    export(path, tmp_path / "b", mean=0, std=1)
    suits_tensorrt(tmp_path / "b")
    expected = softmax(ort.InferenceSession(path).run(None, {"image": NCHW})[0][0])
    assert Classifier(tmp_path / "b")(FRAME).score == pytest.approx(expected.max(), abs=1e-4)
