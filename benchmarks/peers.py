"""Other ways from a BGR frame to a class. Each is skipped where its package is missing.

Ultralytics and OpenVINO report their use over the network. That is off here; `unshare -n` makes sure.
"""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
from common import WORK

from gearshift.bundle.reader import Bundle
from gearshift.devices.cores import usable_cores
from gearshift.devices.vision import resize

Classify = Callable[[np.ndarray], int]

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(WORK)}
sys.modules["openvino_telemetry"] = None  # OpenVINO then uses a stub that sends nothing


def pytorch(model: str, _: Bundle) -> Classify:
    import timm
    import torch
    from PIL import Image

    network = timm.create_model(model, pretrained=True).eval().to(memory_format=torch.channels_last)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))

    @torch.inference_mode()
    def classify(frame: np.ndarray) -> int:
        image = transform(Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)))[None]
        return int(network(image.contiguous(memory_format=torch.channels_last)).argmax())

    return classify


def script(model: str, bundle: Bundle) -> Classify:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = ort.InferenceSession(_plain_onnx(model), options, providers=["CPUExecutionProvider"])

    def classify(frame: np.ndarray) -> int:
        blob = cv2.dnn.blobFromImage(_by_area(frame, bundle), 1 / 255, swapRB=True)
        return int(session.run(None, {"images": blob})[0].argmax())

    return classify


def ultralytics(model: str, _: Bundle) -> Classify:
    predict = ultralytics_predictor(model, 224)
    return lambda frame: predict(frame)[0]


def ultralytics_predictor(model: str, side: int, classes: int = 1000) -> Callable[[Any], list[int]]:
    """For a picture or a list of them."""
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    predictor = YOLO(_plain_onnx(model, side, classes), task="classify")
    return lambda pictures: [each.probs.top1 for each in predictor(pictures, imgsz=side, verbose=False)]


def openvino(_: str, bundle: Bundle) -> Classify:
    """Our INT8 graph and our resize, with nothing after them."""
    import openvino as ov

    core, threads = ov.Core(), {"INFERENCE_NUM_THREADS": usable_cores(), "ENABLE_HYPER_THREADING": True}
    (network := core.read_model(bundle.graph_file("r224-int8", "cpu").path)).reshape([1, 224, 224, 3])
    request = core.compile_model(
        network, "CPU", {"PERFORMANCE_HINT": "LATENCY"} | threads
    ).create_infer_request()

    def classify(frame: np.ndarray) -> int:
        image = resize(frame, (224, 224), bundle.manifest.framing)
        return int(request.infer(image[None], share_inputs=True)[0].argmax())

    return classify


def without_bf16() -> AbstractContextManager[object]:
    """Our OpenVINO backend, as on a processor that lacks it."""
    return mock.patch("gearshift.devices.backends.openvino._has_bf16", lambda *_: False)


def _by_area(frame: np.ndarray, bundle: Bundle) -> np.ndarray:
    side = int(min(frame.shape[:2]) * bundle.manifest.framing.crop)
    top, left = (frame.shape[0] - side) // 2, (frame.shape[1] - side) // 2
    return cv2.resize(frame[top : top + side, left : left + side], (224, 224), interpolation=cv2.INTER_AREA)


def _plain_onnx(model: str, side: int = 224, classes: int = 1000) -> Path:
    """RGB from 0 to 1 in, as Ultralytics feeds it. A small one takes batches."""
    if not (path := WORK / f"{model}-{side}.onnx").exists():
        import timm
        import torch
        from torchvision.transforms.v2 import Normalize

        network = timm.create_model(model, pretrained=True, num_classes=classes)
        whole = torch.nn.Sequential(
            Normalize(*map(network.pretrained_cfg.get, ("mean", "std"))), network
        ).eval()
        example, shapes = (
            (torch.zeros(1 if side == 224 else 2, 3, side, side),),
            [{0: "batch"}] * (side != 224),
        )
        options = {"input_names": ["images"], "external_data": False, "verbose": False}
        torch.onnx.export(whole, example, path, dynamic_shapes=shapes or None, **options)
    return path


PEERS = {"PyTorch": pytorch, "Ultralytics": ultralytics, "script": script, "OpenVINO": openvino}
