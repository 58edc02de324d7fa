"""Install from a wheel and from a git URL, with only [cpu], outside the checkout, and classify a photo."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import CHECKOUT, data, report, resnet18_bundle, sized


def main() -> None:
    photo = sorted(data("imagenette_val").glob("*/*"))[0]
    with tempfile.TemporaryDirectory() as folder:

        def call(*command: object) -> str:
            return subprocess.run(
                list(map(str, command)), cwd=folder, check=True, capture_output=True, text=True
            ).stdout

        url = f"git+file://localhost{CHECKOUT}"  # older pips refuse a URL with no host
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", url)
        [wheel] = Path(folder).glob("*.whl")
        for kind, requirement in (("wheel", f"{wheel}[cpu]"), ("git", f"gearshift[cpu] @ {url}"))[
            sized(0, 1) :
        ]:
            scripts = Path(folder, kind, "bin")
            call(sys.executable, "-m", "venv", kind)
            call(scripts / "pip", "install", "--no-compile", requirement)
            installed = {each["name"] for each in json.loads(call(scripts / "pip", "list", "--format=json"))}
            answer = json.loads(call(scripts / "gearshift", "run", resnet18_bundle(), photo, "--jsonl", "-"))
            heavy = len(installed & {"torch", "onnx"})
            report(
                f"From a {kind}, '{answer['label']}': packages; of torch and onnx",
                f"{len(installed)}; {heavy}",
                "0",
            )


if __name__ == "__main__":
    main()
