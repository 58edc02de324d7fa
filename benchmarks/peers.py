"""Other ways from a BGR frame to a class. Each is skipped where its package is missing.

Ultralytics and OpenVINO report their use over the network. That is off here; `unshare -n` makes sure.
"""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
from common import WORK, data

from gearshift.bundle.reading import Bundle
from gearshift.devices.cores import usable_cores
from gearshift.devices.pixels import resize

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
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    predictor = YOLO(_plain_onnx(model), task="classify")
    return lambda frame: predictor(frame, imgsz=224, verbose=False)[0].probs.top1


def openvino(_: str, bundle: Bundle) -> Classify:
    """Our INT8 graph and our resize, so that only the engine differs."""
    import openvino  # noqa: F401  # before the slow part

    request, framing = openvino_request(plain_stem(bundle)), bundle.manifest.framing

    def classify(frame: np.ndarray) -> int:
        return int(request.infer(resize(frame, (224, 224), framing)[None], share_inputs=True)[0].argmax())

    return classify


def plain_stem(bundle: Bundle) -> Path:
    """The same integers, without the rewriting of the first convolution, which slows OpenVINO down."""
    if not (copy := WORK / f"plain-{bundle.folder.name}").exists():
        from gearshift.export import calibrate

        partial = shutil.copytree(bundle.folder, copy.with_suffix(".partial"), dirs_exist_ok=True)
        with mock.patch("gearshift.calibration.int8.choosing.with_fast_stem", lambda model: model):
            calibrate(partial, data("imagenet_val_wide"), max_drop=100)
        partial.rename(copy)
    return Bundle(copy).graph_file("r224-int8", "cpu").path


def openvino_request(graph: Path) -> Any:
    import openvino as ov

    core, threads = ov.Core(), {"INFERENCE_NUM_THREADS": usable_cores(), "ENABLE_HYPER_THREADING": True}
    (network := core.read_model(graph)).reshape([1, 224, 224, 3])
    return core.compile_model(
        network, "CPU", {"PERFORMANCE_HINT": "LATENCY"} | threads
    ).create_infer_request()


def _by_area(frame: np.ndarray, bundle: Bundle) -> np.ndarray:
    side = int(min(frame.shape[:2]) * bundle.manifest.framing.crop)
    top, left = (frame.shape[0] - side) // 2, (frame.shape[1] - side) // 2
    return cv2.resize(frame[top : top + side, left : left + side], (224, 224), interpolation=cv2.INTER_AREA)


def _plain_onnx(model: str) -> Path:
    """RGB from 0 to 1 in, as Ultralytics feeds it."""
    if not (path := WORK / f"{model}.onnx").exists():
        import timm
        import torch
        from torchvision.transforms.v2 import Normalize

        network = timm.create_model(model, pretrained=True)
        whole = torch.nn.Sequential(
            Normalize(*map(network.pretrained_cfg.get, ("mean", "std"))), network
        ).eval()
        example = (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(whole, example, path, input_names=["images"], external_data=False, verbose=False)
    return path


PEERS = {"PyTorch": pytorch, "Ultralytics": ultralytics, "script": script, "OpenVINO": openvino}
