"""The rules that keep the device side light and the public surface small."""

import ast
import graphlib
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import picture, write_image

ROOT = Path(__file__).parent.parent
# Each may import those before it.
LAYERS = "core bundle devices runtime service calibration training export teaching console cli".split()  # noqa: SIM905
HEAVY = {"torch", "onnx", "timm", "numpy", "cv2", "onnxruntime"}
BANNED = {
    "core": HEAVY,
    "bundle": HEAVY,
    "devices": {"torch", "onnx", "timm"},
    "runtime": HEAVY,
    "service": HEAVY,
    "console": {"torch", "timm"},
    "calibration": {"torch", "timm"},
    "teaching": {"torch", "timm"},
}
PUBLIC = {
    "runtime": {
        "Classifier",
        "GearshiftError",
        "Result",
        "accept_view",
        "build",
        "doctor",
        "history",
        "inspect",
        "run",
    },
    "calibration": {"compare", "evaluate", "explain"},
    "training": {"train"},
    "teaching": {"collect", "spot_checks", "teach"},
    "export": {"calibrate", "export", "extract", "fit_ood", "lame_graph", "tact_graph"},
}


def imports(path):
    """The top-level name of everything that a file imports, ours or another's."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            for alias in node.names:
                yield [*package, *(node.module or alias.name).split(".")][0]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_what_it_may(layer):
    banned = BANNED.get(layer, set()) | set(LAYERS[LAYERS.index(layer) + 1 :]) | {"gearshift"}
    for path in (ROOT / layer).rglob("*.py"):
        excused = {"service"} if path == ROOT / "runtime/__init__.py" else set()  # inside `run` and `history`
        assert not banned & set(imports(path)) - excused, path


def test_the_runtime_loads_the_service_only_for_run(bundle, photos):
    script = (
        "import sys; from gearshift.runtime import *; list(Classifier(sys.argv[1]).stream(sys.argv[2])); "
        "print('gearshift.service' in sys.modules); run(*sys.argv[1:], jsonl='/dev/null'); "
        "print('gearshift.service' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, bundle, photos / "red"], text=True)
    assert printed.split() == ["False", "True"]


def test_no_modules_import_each_other():
    def own_imports(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                module = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for alias in node.names:
                    options = module / alias.name, module
                    files = (
                        file for each in options for file in (each.with_suffix(".py"), each / "__init__.py")
                    )
                    yield next(file for file in files if file.exists())

    paths = (path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))
    graphlib.TopologicalSorter({path: set(own_imports(path)) for path in paths}).prepare()


@pytest.mark.parametrize("layer", PUBLIC)
def test_public_names(layer):
    assert set(importlib.import_module(f"gearshift.{layer}").__all__) == PUBLIC[layer]


def test_every_package_is_shipped():
    listed = set(re.findall(r'^    "(gearshift\.[\w.]+)",$', (ROOT / "pyproject.toml").read_text(), re.M))
    folders = {path.parent for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    assert listed == {".".join(["gearshift", *folder.relative_to(ROOT).parts]) for folder in folders}


def without(packages, *arguments):
    hide = (
        f"import sys; sys.modules.update(dict.fromkeys({packages})); from gearshift.cli import main; main()"
    )
    return subprocess.run([sys.executable, "-c", hide, *map(str, arguments)], capture_output=True, text=True)


WORKSTATION = ["torch", "timm", "onnx", "onnx_ir", "onnxscript", "sklearn", "matplotlib"]


def test_the_device_side_needs_no_workstation_package(bundle, photos, tmp_path):
    done = without(WORKSTATION, "run", bundle, write_image(tmp_path / "a.png", picture("red")))
    assert done.returncode == 0, done.stderr
    assert " red " in done.stdout
    assert "100.0%" in without(WORKSTATION, "eval", bundle, photos).stdout


def test_a_bare_install_can_inspect(bundle):
    done = without([*WORKSTATION, "numpy", "cv2", "onnxruntime"], "inspect", bundle)
    assert done.returncode == 0, done.stderr
    assert "r64-fp32" in done.stdout


@pytest.mark.parametrize(
    ("missing", "command", "extra"),
    [
        (WORKSTATION, "export timm:resnet18 --out x", "export"),
        (["torch"], "export timm:resnet18 --out x", "export"),
        (WORKSTATION, "demo", "export"),
        (WORKSTATION, "train . --out x", "export"),
        (WORKSTATION, "eval {} . --report x.html", "export"),
        (["onnxruntime"], "build {}", "cpu"),
        (["cv2"], "run {} a.png", "cpu"),
    ],
)
def test_a_missing_extra_is_named(bundle, missing, command, extra):
    done = without(missing, *command.format(bundle).split())
    assert done.returncode == 1
    assert re.search(rf"error: .*gearshift\[[\w,]*{extra}", done.stderr)
    assert "Traceback" not in done.stderr
