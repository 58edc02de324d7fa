"""Files from other tools: their pixels, labels and outputs are read rightly, or the doubt is said."""

import json
import shutil
import sys
import zipfile

import numpy as np
import onnx
import onnxruntime as ort
import pillow_heif
import pytest
import transformers
from nearest_colour import BYTES, IMAGENET, NAMES, SIGNED, UNIT, layer, write_colours, write_model
from onnxruntime import quantization
from PIL import Image
from tensorrt_rules import suits_tensorrt

from gearshift.export import calibrate, export, extract
from gearshift.export.models.processors import is_understood
from gearshift.export.models.sidecars import clues_beside
from gearshift.runtime import Classifier, GearshiftError, inspect

SOFTMAX = "scores = Softmax(logits)"
BY_INDEX = str(dict(enumerate(NAMES)))
TEACHABLE = {
    "takes": 'float[N, 224, 224, 3] "serving_default_sequential_1_input:0"',
    "first": 'pixels = Identity("serving_default_sequential_1_input:0")',
    "weights": layer(SIGNED),
    "last": SOFTMAX,
}


def constants(**values):
    return " ".join(f"{name} = Constant <value = {value}> ()" for name, value in values.items())


def quantised_input(kind, step, zero):
    steps = constants(step=f"float {{{step}}}", zero=f"{kind} {{{zero}}}")
    return {
        "takes": f"{kind}[1, 32, 32, 3] image",
        "first": f"{steps} pixels = DequantizeLinear(image, step, zero)",
    }


SELF_DESCRIBED = {
    "Teachable Machine": TEACHABLE,
    "Keras, named like it but scaling its own pixels": TEACHABLE
    | {
        "first": constants(white="float {255.0}")
        + ' pixels = Div("serving_default_sequential_1_input:0", white)',
        "weights": layer(UNIT),
    },
    "Ultralytics": {
        "takes": "float[N, 3, H, W] image",
        "last": SOFTMAX,
        "facts": {"names": BY_INDEX, "task": "classify", "stride": "1", "imgsz": "[64, 64]"},
    },
    "YOLOv5": {"weights": layer(IMAGENET), "facts": {"names": BY_INDEX, "stride": "32"}},
    "Custom Vision": {
        "weights": layer(BYTES, bgr=True),
        "last": f"""probs = Softmax(logits) best = ArgMax <axis = 1> (probs)
            classLabel = ai.onnx.ml.LabelEncoder <classes_strings = {json.dumps(NAMES)}> (best)
            loss = ai.onnx.ml.ZipMap <classlabels_strings = {json.dumps(NAMES)}> (probs)""",
        "gives": "string[N, 1] classLabel, seq(map(string, float)) loss",
        "facts": {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"},
    },
    "bytes in and out": quantised_input("uint8", 1 / 128, 128)
    | {
        "weights": layer(SIGNED),
        "last": constants(unit="float {0.00390625}")
        + " p = Softmax(logits) scores = QuantizeLinear(p, unit)",
        "gives": "uint8[1, 5] scores",
    },
    "scores cast to bytes": {
        "takes": "uint8[N, 3, 32, 32] image",
        "first": "pixels = Cast <to = 1> (image)",
        "weights": layer(BYTES),
        "last": constants(full="float {255.0}")
        + " p = Softmax(logits) q = Mul(p, full) scores = Cast <to = 2> (q)",
        "gives": "uint8[N, 5] scores",
    },
    "signed bytes that span ImageNet's range": quantised_input("int8", 0.01866, -14)
    | {"weights": layer(IMAGENET)},
}


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return write_colours(tmp_path_factory.mktemp("colours"))


def answers(bundle, colours):
    with Classifier(bundle, adapt="off") as classifier:
        results = list(classifier.stream(colours))
    assert min(result.score for result in results) > 0.9
    return [result.label for result in results[::4]]


@pytest.mark.parametrize("tool", SELF_DESCRIBED)
def test_a_file_that_tells_its_pixels_needs_no_flags(colours, tmp_path, caplog, tool):
    options = SELF_DESCRIBED[tool]
    has_labels = "facts" in options
    gears = export(
        write_model(tmp_path / "m.onnx", **options),
        tmp_path / "b",
        labels=None if has_labels else NAMES,
        fp16=False,
    )
    assert answers(tmp_path / "b", colours) == NAMES and "this is a guess" not in caplog.text
    assert tool != "Ultralytics" or gears == ["r64-fp32", "r32-fp32"]


@pytest.mark.parametrize(
    ("pixels", "bgr", "flags"),
    [(SIGNED, False, "--mean 0.5 --std 0.5 "), (BYTES, True, "--std 0.00392157 --fit crop --crop 1 --bgr")],
)
def test_pixels_that_a_file_leaves_unsaid_are_settled_by_images_or_refused(
    cli, colours, tmp_path, pixels, bgr, flags
):
    model = write_model(tmp_path / "m.onnx", weights=layer(pixels, bgr))
    (labels := tmp_path / "labels.txt").write_text("\n".join(NAMES))
    command = "export", model, "--labels", labels, "--out", tmp_path / "b", "--no-fp16"
    for given, remedy in (((), "--images DIR"), (("--images", colours / "red"), "--mean 0.5 --std 0.5")):
        refused = cli(*command, *given)
        assert refused.code == 1 and remedy in refused.err and not (tmp_path / "b").exists()
    assert "both --mean and --std" in cli(*command, "--mean", 0.5).err
    told = cli(*command, "--images", colours).err
    assert "works best with" in told and flags in told and "warning" not in told
    assert answers(tmp_path / "b", colours) == NAMES
    own = "--mean", 0.9, "--std", 1, "--bgr", "--fit", "crop"
    assert "works best" not in cli(*command, "--images", colours, *own).err


def test_images_that_no_convention_gets_right_settle_nothing(colours, tmp_path):
    weight, bias = layer()
    model = write_model(tmp_path / "m.onnx", weights=(0 * weight, bias))
    with pytest.raises(GearshiftError, match="4 of the 20 images are right, which may be chance"):
        export(model, tmp_path / "b", labels=NAMES, images=colours)


@pytest.mark.parametrize("folder", [".", "onnx"])
def test_the_files_beside_a_model_give_its_labels_and_pixels(colours, tmp_path, folder):
    (tmp_path / "m" / folder).mkdir(parents=True)
    model = write_model(tmp_path / "m" / folder / "model.onnx", weights=layer(SIGNED))
    (tmp_path / "m/config.json").write_text(json.dumps({"id2label": dict(enumerate(NAMES))}), "utf-8-sig")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path / "m")
    export(model, tmp_path / "b", fp16=False)
    assert answers(tmp_path / "b", colours) == NAMES
    (tmp_path / "m/preprocessor_config.json").write_text("{")
    with pytest.raises(GearshiftError, match=r"preprocessor_config\.json cannot be read"):
        export(model, tmp_path / "b", fp16=False)
    timm_config = {"pretrained_cfg": {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3}}
    (tmp_path / "m/config.json").write_text(json.dumps(timm_config | {"label_names": NAMES}))
    export(model, tmp_path / "timm", fp16=False)
    assert answers(tmp_path / "timm", colours) == NAMES


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {"do_normalize": False}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {}),
        ("DeiT", {}),
        ("Bit", {}),
        ("Levit", {}),
        ("MobileNetV2", {}),
        ("MobileViT", {"size": {"shortest_edge": 288}}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "resample": 2}),
    ],
    ids=str,
)
def test_a_processors_file_is_read_as_the_processor_works(tmp_path, kind, options):
    (processor := getattr(transformers, f"{kind}ImageProcessor")(**options)).save_pretrained(tmp_path)
    assert is_understood(clues_beside(tmp_path / "model.onnx").beside, processor)


def test_the_trial_finds_a_model_that_wants_the_whole_picture(colours, tmp_path, caplog):
    caplog.set_level("INFO", "gearshift")
    for path in shutil.copytree(colours, wide := tmp_path / "wide").rglob("*.png"):
        picture = np.array(Image.open(path).resize((300, 20)))
        picture[:, 138:162] = 20
        Image.fromarray(picture).save(path)
    export(write_model(tmp_path / "m.onnx"), tmp_path / "b", labels=NAMES, images=wide, fp16=False)
    assert "--fit squash" in caplog.text and answers(tmp_path / "b", wide) == NAMES


def test_labels_out_of_order_are_refused_and_not_mistaken_for_pixels(colours, tmp_path):
    labels = ["red", "green", "blue", "black", "grey"]
    with pytest.raises(
        GearshiftError, match="100% would be if the order were: black, blue, green, grey, red"
    ):
        export(write_model(tmp_path / "m.onnx"), tmp_path / "b", labels=labels, images=colours, fp16=False)


def test_imagenet_after_a_background_class(colours, tmp_path, caplog):
    caplog.set_level("INFO", "gearshift")
    weight, bias = np.zeros((3, 1001), np.float32), np.full(1001, -99, np.float32)
    weight[:, 100:105], bias[100:105] = layer()
    model, labels = (
        write_model(tmp_path / "m.onnx", weights=(weight, bias)),
        [f"class {n}" for n in range(1000)],
    )
    labels[99:104] = NAMES
    export(model, tmp_path / "b", labels=labels, mean=0, std=1, fp16=False)
    assert "output 0 is taken as 'background'" in caplog.text and answers(tmp_path / "b", colours) == NAMES
    with pytest.raises(GearshiftError, match="100% would be if each label stood one line later"):
        export(model, tmp_path / "b", labels=[*labels, "background"], images=colours, fp16=False)


@pytest.mark.parametrize("packed", [True, False], ids=["zip", "folder"])
def test_a_download_brings_its_labels(colours, tmp_path, packed):
    (folder := tmp_path / "converted").mkdir()
    write_model(folder / "model.onnx", **TEACHABLE)
    (folder / "labels.txt").write_text("".join(f"{at} {name}\n" for at, name in enumerate(NAMES)))
    (folder / "._model.onnx").write_text("what a Mac leaves")
    export(shutil.make_archive(folder, "zip", tmp_path, "converted") if packed else folder, tmp_path / "b")
    assert answers(tmp_path / "b", colours) == NAMES


def test_a_quantised_file_becomes_a_float_gear_that_can_be_calibrated(bundle, photos, tmp_path):
    extract(bundle, tmp_path / "gear.onnx", gear="r64-fp32", backend="cpu")
    first = next(node for node in onnx.load(tmp_path / "gear.onnx").graph.node if node.op_type == "Conv")
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "gear.onnx")), tmp_path / "typed.onnx")
    onnx.utils.extract_model(tmp_path / "typed.onnx", tmp_path / "float.onnx", [first.input[0]], ["probs"])
    quantization.quant_pre_process(tmp_path / "float.onnx", tmp_path / "float.onnx", skip_symbolic_shape=True)
    files = sorted(photos.rglob("*.png"))
    pixels = [np.asarray(Image.open(file).crop((10, 0, 70, 60)).resize((64, 64))) / 255 for file in files]
    feeds = [
        {first.input[0]: np.float32((each - IMAGENET[0]) / IMAGENET[1]).transpose(2, 0, 1)[None]}
        for each in pixels
    ]
    extremes = {first.input[0]: np.resize(np.float32([-2.1, 2.6]), (1, 3, 64, 64))}

    class Reader(quantization.CalibrationDataReader):
        get_next = [None, extremes, *feeds].pop

    quantization.quantize_static(
        tmp_path / "float.onnx", model := tmp_path / "qdq.onnx", Reader(), per_channel=True
    )
    assert not any(node.op_type == "Relu" for node in onnx.load(model).graph.node)
    export(model, out := tmp_path / "b", resolutions=[64])
    own = np.concatenate([ort.InferenceSession(model).run(None, feed)[0] for feed in feeds])
    ours = list(Classifier(out, gear="r64-fp32").stream(*files))
    assert [each.index for each in ours] == list(own.argmax(1))
    assert [each.score for each in ours] == pytest.approx(own.max(1), abs=0.02)
    assert calibrate(out, photos) == ["r64-int8"] and len(inspect(out)["gears"]) == 3
    suits_tensorrt(out)


def zipped(path, **files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)


def pickled(*names):
    return {"best/data.pkl": b"\x80\x02" + b"".join(b"c%s\n" % name for name in names)}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "my best.pt",
            pickled(b"ultralytics.nn.tasks\nClassificationModel"),
            "yolo export model='.*my best.pt'",
        ),
        ("best.pt", pickled(b"ultralytics.nn.tasks\nDetectionModel"), "an Ultralytics model"),
        ("best.pt", pickled(b"models.yolo\nClassificationModel"), "export.py --weights"),
        ("keras_model.h5", b"\x89HDF\r\n\x1a\n", "(?s)a Keras model.*tf2onnx.convert"),
        ("model.keras", {"config.json": "{}", "model.weights.h5": ""}, "a Keras model"),
        (
            "converted_keras.zip",
            {"keras_model.h5": "", "labels.txt": ""},
            "'Tensorflow Lite', 'Floating point'",
        ),
        ("saved.zip", {"model.savedmodel/saved_model.pb": ""}, "SavedModel"),
        ("web.zip", {"model.json": "", "weights.bin": ""}, "TensorFlow.js"),
        ("model.tflite", b"\0\0\0\0TFL3 edgetpu-custom-op", "Edge TPU"),
        (
            "coral.zip",
            {"model_edgetpu.tflite": b"\0\0\0\0TFL3 edgetpu-custom-op"},
            "^model_edgetpu.tflite is compiled",
        ),
        ("ssd.tflite", b"\0\0\0\0TFL3 TFLite_Detection_PostProcess", "TFLite detector"),
        ("model.engine", b"\1\2\3", "TensorRT engine"),
        ("model.onnx", b"ftrt\0\0\0\0", "TensorRT engine"),
        ("two.zip", {"a.onnx": "", "b.tflite": ""}, "holds a.onnx, b.tflite. Name one"),
        ("photos.zip", {"a.jpg": ""}, "holds no .onnx or .tflite file"),
        ("cut.zip", b"PK\3\4", "Cannot unpack"),
    ],
)
def test_what_cannot_be_taken_is_named(tmp_path, name, content, message):
    zipped(tmp_path / name, **content) if isinstance(content, dict) else (tmp_path / name).write_bytes(
        content
    )
    with pytest.raises(GearshiftError, match=message):
        export(tmp_path / name, tmp_path / "b")


def test_an_ultralytics_detector_is_named(tmp_path):
    model = write_model(tmp_path / "m.onnx", facts={"names": BY_INDEX, "task": "detect"})
    with pytest.raises(GearshiftError, match="for the task 'detect'"):
        export(model, tmp_path / "b")


def test_the_tflite_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "gearshift.export.models.tflite", raising=False)
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    (tmp_path / "m.tflite").write_bytes(b"")
    with pytest.raises(GearshiftError, match=r"gearshift\[tflite\]"):
        export(tmp_path / "m.tflite", tmp_path / "b")


def test_heic_photos_are_read_upright_like_any_other(bundle, photos, tmp_path, monkeypatch):
    photo = Image.open(photos / "red/00.png")
    photo.paste(Image.open(photos / "blue/00.png").crop((0, 0, 80, 30)))
    (exif := Image.Exif())[0x0112] = 3
    pillow_heif.from_pillow(photo).save(file := tmp_path / "IMG_1.HEIC", exif=exif.tobytes())
    [top] = Classifier(bundle, regions={"top": (0, 0, 80, 25)}).stream(tmp_path)
    assert top.label == "red"
    monkeypatch.delitem(Image.OPEN, "HEIF")
    monkeypatch.setattr(Image, "ID", [each for each in Image.ID if each != "HEIF"])
    with pytest.raises(GearshiftError, match="HEIC photos need pip install pi-heif"):
        Classifier(bundle)(file)


@pytest.mark.parametrize("last", ["Clip(logits, low, high)", "Min(logits, high)"])
def test_one_score_between_0_and_1_is_taken_as_it_is(tmp_path, last):
    redness = np.float32([[0.5], [-0.1], [-0.1]]), np.float32([0.25])
    ends = constants(low="float {0.0}", high="float {1.0}")
    model = write_model(tmp_path / "m.onnx", last=f"{ends} scores = {last}", weights=redness)
    export(model, tmp_path / "b", labels=["good", "faulty"], mean=[0], std=[1])
    results = [Classifier(tmp_path / "b")(np.full((32, 32, 3), bgr, np.uint8)) for bgr in (0, (0, 0, 255))]
    assert [(each.label, round(each.score, 2)) for each in results] == [("good", 0.75), ("faulty", 0.75)]
