"""What running costs beside the frames: start-up, memory, disk and idle CPU.

Name parts to run only those: start-up, sixteen-gears, waiting.
"""

import statistics
import subprocess
import sys
import time
from contextlib import closing
from itertools import islice

import cv2
import numpy as np
from common import MODEL, WORK, data, report, resnet18_bundle, run_parts, sized

from gearshift.bundle.reader import Bundle
from gearshift.runtime import Classifier, build

TIMM_SCRIPT = f"""
import os, sys
os.environ["HF_HUB_OFFLINE"] = "1"
import timm, torch
from PIL import Image
model = timm.create_model("{MODEL}", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
with torch.no_grad():
    print(model(transform(Image.open(sys.argv[1]).convert("RGB"))[None]).argmax(), flush=True)
"""
OUR_SCRIPT = """
import sys
from gearshift.runtime import Classifier
print(Classifier(sys.argv[2], gear=sys.argv[3], backend="cpu")(sys.argv[1]).index, flush=True)
"""
PEAK_KB = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"


def first_answer(script: str, *arguments: object) -> tuple[float, float]:
    """Seconds to the first answer, and peak megabytes: medians of three fresh processes."""
    seconds, peaks = [], []
    for _ in range(sized(3, 1)):
        start = time.perf_counter()
        command = [sys.executable, "-c", script + PEAK_KB, *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            process.stdout.readline()
            seconds.append(time.perf_counter() - start)
            peaks.append(int(process.stdout.readline()) / 1024)
    return statistics.median(seconds), statistics.median(peaks)


def start_up() -> None:
    bundle = resnet18_bundle()
    photo = next(data("imagenette_val").glob("*/*"))
    timm_s, timm_mb = first_answer(TIMM_SCRIPT, photo)
    for gear in ("r224-fp32", "r224-int8"):
        seconds, megabytes = first_answer(OUR_SCRIPT, photo, bundle, gear)
        report(
            f"First answer, {gear}, against timm's {timm_s:.2f} s",
            f"{seconds:.2f} s, {seconds / timm_s:.2f}",
            "0.33",
        )
        figure = f"{megabytes:.0f} MB, {megabytes / timm_mb:.2f}"
        report(f"Peak memory, {gear}, against timm's {timm_mb:.0f} MB", figure, "0.33")


def sixteen_gears() -> None:
    """The default grid, barely trained: sizes do not depend on the weights' values."""
    import onnx

    from gearshift.export import export, extract
    from gearshift.training import train

    if not (bundle := WORK / "sixteen.bundle").exists():
        train(data("ood_caltech101"), WORK / "sixteen.safetensors", steps=1)
        export(WORK / "sixteen.safetensors", bundle)
    gears = Bundle(bundle).manifest.gears
    largest = max(gears, key=lambda gear: gear.macs).name
    extract(bundle, WORK / "largest.onnx", gear=largest, backend="cpu")
    alone, whole = (
        onnx.load(WORK / "largest.onnx").ByteSize(),
        sum(path.stat().st_size for path in bundle.iterdir()),
    )
    report(
        f"Disk of {len(gears)} gears, against the largest's {alone / 1e6:.0f} MB",
        f"{whole / alone:.2f}x",
        "2x",
    )

    build(bundle, backend="cpu")
    script = "import sys; from gearshift.runtime import Classifier\n"
    script += "classifier = Classifier(sys.argv[1], backend='cpu', deadline_ms=eval(sys.argv[2]))\n"
    script += "print(len(classifier._model.ladder), end=' ')\n"
    for deadline_ms in (None, 33):
        command = [sys.executable, "-c", script + PEAK_KB, bundle, str(deadline_ms)]
        loaded, peak_kb = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
        report(f"Peak memory with {loaded} of them loaded", f"{int(peak_kb) / 1024:.0f} MB")


def waiting() -> None:
    """A frame every 5 s, with a deadline, so that the sensors are read too."""
    writer = cv2.VideoWriter(
        str(video := WORK / "slow.avi"), cv2.VideoWriter.fourcc(*"MJPG"), sized(0.2, 5), (64, 64)
    )
    for _ in range(6):
        writer.write(np.zeros((64, 64, 3), np.uint8))
    writer.release()
    with closing(Classifier(resnet18_bundle(), deadline_ms=33, realtime=True).stream(video)) as results:
        next(results)
        start, cpu = time.perf_counter(), time.process_time()
        list(islice(results, 4))
        share = (time.process_time() - cpu) / (time.perf_counter() - start)
    report("CPU time with a frame every 5 s, those frames included", f"{share:.2%} of a core", "near zero")


if __name__ == "__main__":
    run_parts(start_up, waiting, *sized([sixteen_gears], []))
