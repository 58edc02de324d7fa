"""The GPU forms of ResNet-18, run on the CPU, and NVIDIA's builder on every one of them. No GPU runs."""

import numpy as np
from common import MODEL, WORK, data, report, sized, skip

from gearshift.bundle.reading import Bundle
from gearshift.calibration import checks
from gearshift.calibration.dataset import Dataset
from gearshift.calibration.scoring import session_of
from gearshift.devices.backends.trt_builder import Order, build_plan
from gearshift.export import calibrate, export

SIDE = sized(224, 64)


def main() -> None:
    try:
        import tensorrt_rtx
    except ImportError:
        skip("TensorRT-RTX is not installed; the dev extra has it on x86-64 Linux.")
    export(f"timm:{MODEL}", folder := WORK / "gpu-forms.bundle", resolutions=[SIDE])
    checks.GATE_IMAGES = 20  # the check that counts is the one below, on other photos
    calibrate(folder, data("imagenet_val_wide"), precision="int8,fp16", max_drop=100)
    bundle = Bundle(folder)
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

    plans = [
        build_plan(tensorrt_rtx, Order(graph.name, str(bundle.graph_file(graph.name, "gpu").path), 16))
        for graph in manifest.graphs
    ]
    report(
        f"Graphs that TensorRT-RTX {tensorrt_rtx.__version__} builds",
        f"{len(plans)} of {len(manifest.graphs)}",
    )


if __name__ == "__main__":
    main()
