import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from helpers import LABELS, colour_network, edit_manifest, picture
from onnx.reference import ReferenceEvaluator
from tensorrt_rules import file_suits_tensorrt, suits_tensorrt
from torch import nn

from gearshift.bundle.reader import Bundle
from gearshift.export import export, extract
from gearshift.runtime import Classifier, GearshiftError, inspect

DOUBTFUL = ["red"] * 4 + ["green"] * 5


class HandWrittenNorm(nn.Module):
    """Its squares pass FP16's largest value, and it casts to float inside the graph."""

    def forward(self, x):
        large = x * 3000 * (x > -1e4).float()
        return large / torch.sqrt((large * large).mean(1, keepdim=True) + 1e-12) * 0.2


def test_fp16_keeps_overflowing_arithmetic_in_fp32(tmp_path):
    body, head = colour_network()
    export(
        nn.Sequential(body, HandWrittenNorm(), head), bundle := tmp_path / "b", labels=LABELS, resolutions=[8]
    )
    suits_tensorrt(bundle)
    [path] = bundle.glob("*fp16*.onnx")
    model = onnx.load(path)
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    assert {types[node.input[1]] for node in model.graph.node if node.op_type == "Conv"} == {
        onnx.TensorProto.FLOAT16
    }

    # ONNX Runtime's CPU kernels would compute in FP32; the reference evaluator really uses FP16.
    flat = np.full((8, 8, 3), (30, 200, 30), np.uint8)
    [probs] = ReferenceEvaluator(model).run(["probs"], {"image": flat[None]})[0]
    assert probs[1] == pytest.approx(Classifier(bundle, gear="r8-fp32")(flat).score, abs=0.01)


@pytest.mark.slow
def test_export_alone_gives_a_gpu_half_precision(photos, tmp_path, gpu):
    names = export(
        colour_network(), bundle := tmp_path / "b", labels=LABELS, resolutions=[16, 8], images=photos
    )
    assert names == ["r16-fp32", "r8-fp32"] and len(list(bundle.glob("*fp16*.weights"))) == 1
    for backend, gear in (("tensorrt", "r16-fp16"), ("cpu", "r16-fp32")):
        with Classifier(bundle, backend=backend) as classifier:
            result = classifier(picture("blue"))
        assert (result.gear, result.label) == (gear, "blue")

    gpu.too_big = ["r16-fp16"]
    with Classifier(bundle, cache=tmp_path / "another cache") as classifier:
        assert classifier.gear == "r16-fp32"


@pytest.mark.parametrize(("lost", "gear"), [(0.005, "r16-fp16"), (0.03, "r16-fp32")])
def test_fp16_gives_way_only_where_it_is_really_worse(calibrated, tmp_path, gpu, lost, gear):
    bundle = shutil.copytree(calibrated, tmp_path / "b")
    accuracies = {"r16-fp32": 0.9, "r16-fp16": 0.9 - lost}

    def edit(manifest):
        for each in manifest["gears"]:
            each |= {"accuracy": accuracies.get(each["name"], 0.5), "by_form": {}, "images": 2000}

    edit_manifest(bundle, edit)
    with Classifier(bundle, adapt="off") as classifier:
        assert classifier.gear == gear


def test_a_model_that_overflows_half_precision_gets_no_copy(tmp_path, caplog):
    body, head = colour_network()
    up, down = nn.Linear(32, 32, bias=False), nn.Linear(32, 32, bias=False)
    up.weight.data, down.weight.data = 1e9 * torch.eye(32), 1e-9 * torch.eye(32)
    model = nn.Sequential(body, up, nn.ReLU(), down, nn.ReLU(), head)
    export(model, tmp_path / "b", labels=LABELS, resolutions=[8])
    assert [gear["name"] for gear in inspect(tmp_path / "b")["gears"]] == ["r8-fp32"]
    assert "Left out r8-fp16" in caplog.text


def test_int8_on_a_gpu_has_its_float_layers_in_fp16(calibrated):
    model = onnx.shape_inference.infer_shapes(
        onnx.load(Bundle(calibrated).graph_file("r16-int8", "gpu").path)
    )
    types = {each.name: each.type.tensor_type.elem_type for each in model.graph.value_info}
    makers = {node.output[0]: node.op_type for node in model.graph.node}
    layers = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    *in_int8, classifier = layers
    assert types[classifier.output[0]] == onnx.TensorProto.FLOAT16
    # A cast between a layer and its Q/DQ would keep TensorRT from running it in INT8.
    assert {makers[name] for node in in_int8 for name in node.input[:2]} == {"DequantizeLinear"}
    assert [makers[node.input[0]] for node in model.graph.node if node.op_type == "QuantizeLinear"] == [
        "Mul",
        "Relu",
    ]


@pytest.mark.parametrize("backend", ["cpu", "tensorrt"])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_an_extracted_graph_stands_alone_with_lame_inside(calibrated, tmp_path, backend, precision):
    extract(calibrated, out := tmp_path / "gear.onnx", gear=f"r16-{precision}", backend=backend)
    onnx.checker.check_model(out, full_check=True)
    session = ort.InferenceSession(out.read_bytes())
    assert [(each.name, each.shape) for each in (*session.get_inputs(), *session.get_outputs())] == [
        ("image", ["batch", 16, 16, 3]),
        ("adapted", ["batch", 3]),
        ("probs", ["batch", 3]),
    ]
    images = np.stack([picture(colour, 0, (16, 16)) for colour in ("red", "red", DOUBTFUL)])
    adapted, probs = session.run(None, {"image": images})
    assert (probs.argmax(1).tolist(), adapted.argmax(1).tolist()) == ([0, 0, 1], [0, 0, 0])
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == LABELS
    if backend == "tensorrt":
        file_suits_tensorrt(out)


def test_polygraphy_takes_an_extracted_graph_as_it_is(cli, calibrated, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    assert cli("extract", calibrated, "--gear", "r16-int8", "--out", tmp_path / "a.onnx").code == 0
    command = [Path(sys.executable).with_name("polygraphy"), "convert", "a.onnx", "-o", "a.engine"]
    environment = os.environ | {"POLYGRAPHY_USE_TENSORRT_RTX": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (tmp_path / "a.engine").is_file(), done.stdout + done.stderr


def test_extract_never_writes_into_the_bundle(own_bundle):
    with pytest.raises(GearshiftError, match="outside the bundle"):
        extract(own_bundle, next(own_bundle.glob("top*.onnx")), gear="r16-fp32")
