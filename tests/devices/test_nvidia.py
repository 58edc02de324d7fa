"""Checks against NVIDIA's real software, as far as it goes without a GPU."""

import enum
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import standin
from tensorrt_rules import suits_tensorrt

from gearshift.bundle.reader import Bundle
from gearshift.devices.backends.trt_builder import Order, build_plan
from gearshift.runtime import GearshiftError

APART = Path(sys.prefix, "apart")  # filled by `make test`


def apart(name):
    if not (APART / name).is_dir():
        pytest.skip(f"{name} is not installed; `make test` installs it on x86-64 Linux")
    return os.environ | {"PYTHONPATH": str(APART / name)}


def test_every_gpu_graph_of_a_calibrated_bundle_suits_tensorrt(calibrated):
    pytest.importorskip("tensorrt_rtx")
    suits_tensorrt(calibrated)
    assert {gear.precision for gear in Bundle(calibrated).manifest.gears} == {"fp32", "fp16", "int8"}


def test_the_real_parser_refuses_the_cpu_form_of_int8_and_we_say_why(calibrated):
    trt = pytest.importorskip("tensorrt_rtx")
    with pytest.raises(GearshiftError, match=r"cannot read r16-int8: .*(zero point|Int32)"):
        build_plan(trt, Order("r16-int8", str(Bundle(calibrated).graph_file("r16-int8", "cpu").path), 1))


def members(namespace):
    """Each public name of a stand-in, with its parameters if it is a function."""
    for name, member in vars(namespace).items():
        if isinstance(member, type) and issubclass(member, enum.Enum):
            yield from ((f"{name}.{value.name}", None) for value in member)
        elif isinstance(member, type):
            yield from ((f"{name}.{inner}", parameters) for inner, parameters in members(member))
        elif not name.startswith("_"):
            yield name, list(inspect.signature(member).parameters) if inspect.isfunction(member) else None


DOCSTRINGS = """
import functools, importlib, json, sys
module = importlib.import_module(sys.argv[1])
names = [name for name in sys.argv[2:] if hasattr(module, name.split(".")[0])]
print(json.dumps({name: functools.reduce(getattr, name.split("."), module).__doc__ for name in names}))
"""


@pytest.mark.parametrize("folder", [None, "tensorrt-10", "tensorrt-11"])
def test_the_stand_in_has_tensorrts_names_and_signatures(folder):
    module = "tensorrt_lean_bindings" if folder else pytest.importorskip("tensorrt_rtx").__name__
    ours = dict(members(standin.trt))
    command = [sys.executable, "-c", DOCSTRINGS, module, *ours]
    done = subprocess.run(command, env=folder and apart(folder), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    docstrings = json.loads(done.stdout)
    assert "IExecutionContext.execute_async_v3" in docstrings and (folder or set(docstrings) == set(ours))
    for name, docstring in docstrings.items():
        if ours[name]:  # the bindings give signatures only as text, one for each overload
            overloads = [
                re.findall(r"(?:^|, )(\w+): ", text) for text in re.findall(r"\((self: .*)\) ->", docstring)
            ]
            assert ours[name] in overloads, name


def test_the_stand_in_has_cudas_names_and_signatures():
    cudart = pytest.importorskip("cuda.bindings.runtime")
    for name, parameters in members(standin.cudart):
        real = cudart
        for part in name.split("."):
            real = getattr(real, part)
        assert parameters is None or parameters == list(inspect.signature(real).parameters), name
    assert all(
        hasattr(cudart.cudaDeviceProp, field) for field in vars(standin.cudart.cudaGetDeviceProperties(0)[1])
    )


@pytest.fixture
def no_gpu():
    if Path("/dev/nvidiactl").exists() or Path("/etc/nv_tegra_release").exists():
        pytest.skip("this machine has a GPU")


@pytest.mark.usefixtures("no_gpu")
def test_real_tensorrt_and_cuda_with_no_gpu(cli, bundle, photos, monkeypatch):
    trt = pytest.importorskip("tensorrt_rtx")
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setattr(trt, "__version__", "10.3.0")
    named, auto = (cli("run", bundle, photos / "red", "--backend", name) for name in ("tensorrt", "auto"))
    assert named.code == 1 and "no usable GPU" in named.err and "cudaError" in named.err
    assert auto.code == 0 and "Backend: cpu (tensorrt does not work" in auto.err


@pytest.mark.usefixtures("no_gpu")
def test_onnxruntime_gpu_with_no_gpu(bundle, photos):
    def run(backend):
        command = [
            Path(sys.executable).with_name("gearshift"),
            "run",
            bundle,
            photos / "red",
            "--backend",
            backend,
        ]
        return subprocess.run(
            [*command, "--jsonl", "-"], env=apart("onnxruntime-gpu"), capture_output=True, text=True
        )

    named, auto = run("cuda"), run("auto")
    assert (named.returncode, named.stdout, named.stderr.count("\n")) == (1, "", 1)
    assert "cannot use a GPU" in named.stderr and "cannot use a GPU" in auto.stderr
    assert "Backend: cpu" in auto.stderr
    assert [json.loads(line)["label"] for line in auto.stdout.splitlines()] == ["red"] * 12


def test_a_cpu_wheel_is_never_passed_off_as_cuda(cli, bundle, photos):
    done = cli("run", bundle, photos, "--backend", "cuda")
    assert done.code == 1 and "no CUDA provider" in done.err
