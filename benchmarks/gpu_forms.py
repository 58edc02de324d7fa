"""The GPU forms of ResNet-18, run on the CPU, and NVIDIA's builder on every one of them. No GPU runs."""

import numpy as np
from common import data, report, resnet18_bundle, sized, skip

from gearshift.bundle.reader import Bundle
from gearshift.calibration.dataset import Dataset
from gearshift.calibration.scores import session_of
from gearshift.devices.backends.trt_builder import Order, build_plan

SIDE = sized(224, 96)


def main() -> None:
    try:
        import tensorrt_rtx
    except ImportError:
        skip("TensorRT-RTX is not installed; the dev extra has it on x86-64 Linux.")
    bundle = Bundle(resnet18_bundle())
    manifest = bundle.manifest
    images = Dataset.scan(data("imagenette_val")).labelled(manifest.labels, manifest.class_ids)
    pictures, truth = zip(*images.resized((SIDE, SIDE), manifest.framing), strict=True)
    answers = {}
    for precision in ("fp32", "fp16", "int8"):
        session = session_of(bundle.graph_file(f"r{SIDE}-{precision}", "gpu").path, "gpu")
        answers[precision] = np.array(
            [session.run(["probs"], {"image": each[None]})[0].argmax() for each in pictures]
        )
    report(
        "FP16 agrees with FP32 on imagenette_val", f"{np.mean(answers['fp16'] == answers['fp32']):.1%}", "99%"
    )
    fp32, int8 = (100 * np.mean(answers[precision] == truth) for precision in ("fp32", "int8"))
    report("Accuracy, FP32 to TensorRT's form of INT8", f"{fp32:.1f} to {int8:.1f}", "within 1 point")

    others = {gear.name for gear in manifest.gears if gear.size != (SIDE, SIDE)}
    names = [graph.name for graph in manifest.graphs if graph.name not in others]
    for name in names:
        build_plan(tensorrt_rtx, Order(name, str(bundle.graph_file(name, "gpu").path), 16))
    print(f"TensorRT-RTX {tensorrt_rtx.__version__} built {', '.join(names)}")


if __name__ == "__main__":
    main()
