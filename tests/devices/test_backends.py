"""One contract for every backend. `pytest -m gpu` runs it on real hardware."""

import hashlib
from contextlib import closing
from unittest.mock import Mock, call

import numpy as np
import onnx
import onnx.parser
import pytest
from helpers import LABELS, picture, write_image

from gearshift.bundle.reader import GraphFile
from gearshift.core.cache import Cache
from gearshift.devices.backends import Spec, Step, open_backend, ort_cuda, selftest
from gearshift.devices.backends.ort_cuda import CudaBackend
from gearshift.runtime import Classifier, GearshiftError

HEADER = '<ir_version: 8, opset_import: ["": 18]>'
WIDEN = "widen (uint8[batch, 3] x) => (float[batch, 3] y) { y = Cast<to = 1>(x) }"
ACCUMULATE = """accumulate (float[batch, 3] y, float[1, 3] sum) => (float[1, 3] next_sum)
<int64[1] rows = {0}> {
    added = ReduceSum(y, rows)
    next_sum = Add(sum, added)
}"""
COPY = "copy (uint8[bytes] x) => (uint8[bytes] y) { y = Identity(x) }"
SELF_TEST = """selftest (float[batch, 1, 1, 4] x) => (float[batch, 1, 1, 3] y)
<float[1, 1, 1, 2] w = {1, 2}> {
    convolved = Conv(x, w)
    y = Relu(convolved)
}"""


class CudaCodeOnTheCpu(CudaBackend):
    """The CUDA backend's separate buffers and copies, with the CPU as its device."""

    device, provider = "cpu", ("CPUExecutionProvider", {})


@pytest.fixture(
    params=[
        "cpu",
        "openvino",
        "tensorrt stand-in",
        "tensorrt stand-in, no capture",
        "cuda code on the cpu",
        pytest.param("tensorrt", marks=pytest.mark.gpu),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def name(request, monkeypatch):
    if "stand-in" in request.param:
        request.getfixturevalue("gpu").can_capture = "no capture" not in request.param
    elif request.param == "openvino":
        request.getfixturevalue("openvino")
    elif request.param == "cuda code on the cpu":
        monkeypatch.setattr("gearshift.devices.backends.ort_cuda.CudaBackend", CudaCodeOnTheCpu)
        monkeypatch.setattr("gearshift.devices.backends.ort_cuda.has_cuda_provider", lambda: True)
    elif request.param != "cpu":
        try:
            open_backend(request.param, Cache()).close()
        except GearshiftError as error:
            pytest.skip(str(error).partition(". ")[0])
    return request.param.split()[0]


@pytest.fixture
def backend(name):
    with closing(open_backend(name, Cache())) as backend:
        yield backend


@pytest.fixture
def load(backend, tmp_path):
    def load(text, batch, check=lambda engine: None):
        digest = hashlib.sha256(text.encode()).hexdigest()
        onnx.save(onnx.parser.parse_model(HEADER + text), path := tmp_path / f"{digest}.onnx")
        return backend.load(GraphFile("graph", path, digest, small=True), batch, check)

    return load


def floats(buffer):
    return buffer.host.cast("f").tolist()


def test_an_engine_describes_its_tensors(load):
    for batch in (1, 4):
        engine = load(ACCUMULATE, batch)
        assert engine.inputs == {"y": Spec("float32", (batch, 3), batch > 1), "sum": Spec("float32", (1, 3))}
        assert engine.outputs == {"next_sum": Spec("float32", (1, 3))}


def test_a_chain_keeps_state_in_two_buffers_used_in_turn(backend, load):
    widen, accumulate = load(WIDEN, 4), load(ACCUMULATE, 4)
    x, y = backend.allocate(widen.inputs["x"]), backend.allocate(widen.outputs["y"])
    sums = [backend.allocate(accumulate.inputs["sum"]) for _ in range(2)]

    def bind(rows, turn):
        buffers = {"x": x, "y": y, "sum": sums[turn], "next_sum": sums[1 - turn]}
        return backend.bind(
            [Step(widen, buffers, rows), Step(accumulate, buffers, rows)], [x], [sums[1 - turn]]
        )

    programs = {(rows, turn): bind(rows, turn) for rows in (1, 3, 4) for turn in (0, 1)}
    random, expected = np.random.default_rng(0), np.zeros(3)
    for frame in range(30):
        rows, values = random.choice([1, 3, 4]), random.integers(0, 256, (4, 3), np.uint8)
        x.host[:] = values.tobytes()
        programs[rows, frame % 2]()
        expected += values[:rows].sum(0)
        assert floats(sums[1 - frame % 2]) == expected.tolist()


def test_a_copy_moves_part_of_a_buffer_in_order_with_programs(backend, load):
    assert onnx.load(ort_cuda.COPY) == onnx.parser.parse_model(HEADER + COPY)
    engine, block = load(WIDEN, 2), backend.reserve(64)
    x, y = backend.allocate(engine.inputs["x"]), backend.allocate(engine.outputs["y"])
    x.host[:] = bytes(range(1, 7))
    backend.bind([Step(engine, {"x": x, "y": y}, 2)], [x], [])()
    backend.copy(block.address + 20, y.address + 12, 8)
    backend.copy(y.address, block.address + 20, 8)
    backend.bind([], [], [y])()
    assert floats(y) == [4, 5, 3, 4, 5, 6]


def test_a_program_outlives_the_loading_of_a_larger_engine(backend, load):
    engine = load(WIDEN, 1)
    x, y = backend.allocate(engine.inputs["x"]), backend.allocate(engine.outputs["y"])
    program = backend.bind([Step(engine, {"x": x, "y": y}, 1)], [x], [y])
    for value, batch in enumerate((2, 64, 256)):
        x.host[:] = bytes([value] * 3)
        program()
        assert floats(y) == [value] * 3
        load(WIDEN, batch)


def test_an_engine_that_fails_its_check_is_not_handed_out(load):
    def refuse(engine):
        raise GearshiftError("wrong")

    with pytest.raises(GearshiftError, match="wrong"):
        load(WIDEN, 1, refuse)


def test_the_self_test_passes_and_can_fail(backend, monkeypatch):
    assert onnx.load(selftest.GRAPH) == onnx.parser.parse_model(HEADER + SELF_TEST)
    selftest.self_test(backend)
    monkeypatch.setattr(selftest, "Y", [0.0, 0.0, 0.0])
    with pytest.raises(GearshiftError, match=r"computed \[5.0, 0.0, 5.0\]"):
        selftest.self_test(backend)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_bundle_gives_the_cpus_answers(name, calibrated, tmp_path, precision):
    files = [write_image(tmp_path / f"{seed}.png", picture(LABELS[seed // 4], seed)) for seed in range(11)]
    with (
        Classifier(calibrated, backend=name, gear=f"r64-{precision}", adapt="lame", batch=4) as classifier,
        Classifier(calibrated, backend="cpu", gear="r64-fp32", adapt="lame", batch=4) as reference,
    ):
        for ours, theirs in zip(classifier.stream(*files), reference.stream(*files), strict=True):
            assert (ours.label, ours.score) == (theirs.label, pytest.approx(theirs.score, abs=0.02))


def test_cuda_is_told_to_sleep_before_anything_starts_it(monkeypatch):
    driver = Mock()
    monkeypatch.setattr(ort_cuda.ctypes, "CDLL", {"libcuda.so.1": driver}.get)
    monkeypatch.setattr(ort_cuda, "self_test", driver.first_use)
    monkeypatch.setattr(ort_cuda.ort, "preload_dlls", lambda: None)
    CudaCodeOnTheCpu()
    assert driver.mock_calls[:2] == [call.cuInit(0), call.cuDevicePrimaryCtxSetFlags_v2(0, 4)]
    driver.first_use.assert_called_once()
