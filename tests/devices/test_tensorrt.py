"""The TensorRT backend and its engine cache, over the stand-in."""

import hashlib
import json
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from urllib.request import urlopen

import filelock
import pytest
import standin
from helpers import picture, set_accuracies
from servers import free_port, wait_for

from gearshift.bundle.reader import Bundle
from gearshift.core.cache import Cache
from gearshift.devices.backends import open_backend
from gearshift.devices.backends.trt_builder import build_plan
from gearshift.devices.backends.trt_process import BuildProcesses
from gearshift.runtime import Classifier, GearshiftError, build
from gearshift.runtime.inference.adapters import adapter_of
from gearshift.runtime.inference.chain import Chain
from gearshift.runtime.model import chain_for
from gearshift.service.app import Service
from gearshift.service.config import Config

pytestmark = pytest.mark.usefixtures("gpu")


def classify(bundle, **options):
    with Classifier(bundle, **{"backend": "tensorrt"} | options) as classifier:
        result = classifier(picture("red"))
    assert result.label == "red"
    return result.gear


def test_a_frame_is_one_upload_one_replay_and_one_download_whatever_the_gear(bundle, gpu):
    with closing(open_backend("tensorrt", Cache())) as backend:
        adapter, opened = adapter_of("stream"), Bundle(bundle)
        chain = chain_for(opened, backend, adapter)
        gears = chain.load(opened.manifest.gears[::-1])  # each needs more scratch than the last
        chain.settle_on(gears)
        chain.run(gears[0], adapter, [picture("blue")], ["camera"])
        for gear in gears * 2:
            gpu.calls.clear()
            [answer] = chain.run(gear, adapter, [picture("blue")], ["camera"]).answers
            assert answer.adapted[0][0] == 2
            assert [call for call in gpu.calls if call != "copy"] == [
                "replay",
                "upload",
                "upload",
                "download",
            ]


def test_the_backend_runs_without_numpy():
    script = (
        "import sys, gearshift.runtime, gearshift.devices.backends.tensorrt; sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_auto_prefers_tensorrt_and_says_so(cli, bundle, photos):
    assert "Backend: tensorrt (the first choice)" in cli("run", bundle, photos / "red").err


def test_an_old_tensorrt_is_an_error_when_named_and_explained_by_auto(bundle, monkeypatch, caplog):
    monkeypatch.setattr(standin.trt, "__version__", "8.6.2")
    with pytest.raises(GearshiftError, match=r"8\.6\.2 is too old"):
        classify(bundle)
    assert Classifier(bundle).backend == "cpu" and "too old" in caplog.text


def test_a_cache_serves_another_board_read_only(bundle, cache, tmp_path, gpu, read_only, caplog):
    assert set(build(bundle, max_gears=2)) == {"r16-fp32", "r256-fp32"}
    moved, shipped = shutil.copytree(bundle, tmp_path / "moved"), cache.rename(tmp_path / "shipped")
    gpu.built.clear()
    read_only()
    assert classify(moved, cache=shipped, deadline_ms=1000) == "r256-fp32"
    assert not gpu.built and not caplog.text
    with pytest.raises(GearshiftError, match="read-only and lacks an engine for r64-fp32"):
        classify(moved, cache=shipped, gear="r64-fp32")


def test_a_build_resumes_and_grows_the_timing_cache(bundle, cache, gpu):
    classify(bundle, gear="r64-fp32")
    build(bundle, batch=1)
    assert len(gpu.built) == len(set(gpu.built)) and {"r256-fp32", "r64-fp32", "r16-fp32"} < set(gpu.built)
    assert next(cache.glob("*.timings")).read_bytes()[32:] == b"+" * len(gpu.built)


def test_build_readies_a_read_only_cache_for_batches(bundle, gpu, read_only, caplog):
    build(bundle)
    gpu.built.clear()
    read_only()
    with Classifier(bundle, deadline_ms=60_000) as classifier:
        assert len(classifier.classify(picture("red"), [(0, 0, 9, 9)] * 5, camera="a")) == 5
    assert not gpu.built and not caplog.text


def resealed(change):
    def damage(sealed):
        plan = change(sealed[32:])
        return hashlib.sha256(plan).digest() + plan

    return damage


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda sealed: sealed[:-9], "cut off"),
        (resealed(lambda plan: plan.replace(b"10.3.0", b"10.0.0")), "not compatible"),
        (resealed(lambda plan: plan.replace(b"Relu", b"Sign")), "wrong results"),
    ],
)
def test_a_bad_engine_rebuilds_with_one_message(bundle, cache, gpu, caplog, damage, cause):
    classify(bundle)
    engine = max(cache.glob("*.engine"), key=lambda path: path.stat().st_size)
    engine.write_bytes(damage(engine.read_bytes()))
    gpu.built.clear()
    classify(bundle)
    classify(bundle)
    assert gpu.built == ["r256-fp32"]
    [warning] = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert cause in warning


def test_another_version_or_gpu_gets_its_own_engines(bundle, gpu, monkeypatch):
    classify(bundle)
    monkeypatch.setattr(standin.trt, "__version__", "11.4.1.2")
    classify(bundle)
    gpu.name = b"Another"
    classify(bundle)
    assert gpu.built.count("r256-fp32") == 3


def test_a_second_process_waits_and_takes_the_first_ones_engines(bundle, cache, tmp_path, gpu):
    classify(bundle, cache=tmp_path / "first")
    gpu.built.clear()
    cache.mkdir()
    answers = []
    with filelock.FileLock(cache / "build.lock"):
        second = threading.Thread(target=lambda: answers.append(classify(bundle)))
        second.start()
        second.join(0.5)
        assert second.is_alive()
        for engine in (tmp_path / "first").glob("*.engine"):
            shutil.copy(engine, cache)
    second.join()
    assert answers == ["r256-fp32"] and not gpu.built


def test_a_gear_that_runs_out_of_memory_is_dropped(bundle, gpu, caplog):
    gpu.too_big = ["r256"]
    assert set(build(bundle)) == {"r64-fp32", "r16-fp32"}
    assert classify(bundle) == "r64-fp32"
    assert caplog.text.count("Dropped r256-fp32. TensorRT ran out of memory") == 1  # `run` does not try again

    gpu.built.clear()
    gpu.memory_left = 10_000
    assert classify(bundle) == "r16-fp32"
    assert "Dropped r64-fp32. The GPU ran out of memory" in caplog.text and not gpu.built
    gpu.memory_left = 700
    with pytest.raises(GearshiftError, match="out of memory"):
        classify(bundle)


def test_a_gear_that_fails_is_not_built_again_at_every_start(bundle, gpu, monkeypatch, caplog):
    parse = standin.trt.OnnxParser.parse_from_file
    tried = []

    def refuse_one(parser, model):
        tried.append(model)
        return "r256" not in model and parse(parser, model)

    with monkeypatch.context() as patch:
        patch.setattr(standin.trt.OnnxParser, "parse_from_file", refuse_one)
        assert [classify(bundle) for _ in range(2)] == ["r64-fp32"] * 2
    assert sum("r256" in model for model in tried) == 1 and caplog.text.count("Dropped r256-fp32") == 2
    assert "r256-fp32" in build(bundle)


def test_engines_survive_a_power_mode_and_only_timings_belong_to_one(bundle, cache, gpu):
    build(bundle, max_gears=2)
    gpu.built.clear()
    gpu.multiprocessors, timed = 4, set(cache.glob("*.latency"))
    assert classify(bundle, deadline_ms=1000) == "r256-fp32"
    assert not gpu.built and len(set(cache.glob("*.latency")) - timed) == 2


@pytest.fixture
def costs(monkeypatch):
    """Milliseconds by precision, for the largest gear."""
    by_precision, run = {}, Chain.run

    def timed(chain, gear, *arguments):
        ms = by_precision[gear.precision] * gear.size[0] / 256
        return run(chain, gear, *arguments)._replace(graphs_ms=ms)

    monkeypatch.setattr(Chain, "run", timed)
    return by_precision


@pytest.mark.parametrize("fastest", ["fp32", "fp16", "int8"])
def test_a_gpu_builds_fp16_and_the_precision_that_it_times_fastest(calibrated, tmp_path, costs, gpu, fastest):
    bundle = shutil.copytree(calibrated, tmp_path / "b")
    set_accuracies(bundle, r256=0.9, r64=0.8, r16=0.7)
    costs |= {"fp32": 2000, "fp16": 2000, "int8": 2000, fastest: 1000}
    built = {f"r{side}-{precision}" for side in (256, 64, 16) for precision in ("fp16", fastest)}
    assert set(build(bundle, batch=1)) == built
    assert sum(name.startswith(("r64", "r16")) for name in gpu.built) == len(built) * 2 // 3
    assert classify(bundle) == "r256-fp16"
    assert list(build(bundle, batch=1, max_gears=1)) == ["r256-fp16"]


def test_the_first_engine_answers_while_the_others_build(bundle, gpu):
    may_build = threading.Event()
    gpu.before_build = lambda name, _: name.startswith(("r64", "r256")) and may_build.wait(30)
    with Classifier(bundle, deadline_ms=60_000) as classifier:
        assert {classifier(picture("red"), "yard").gear for _ in range(3)} == {"r16-fp32"}
        assert "r64-fp32" not in gpu.built
        may_build.set()
        wait_for(lambda: classifier(picture("red"), "yard").gear == "r256-fp32")
    assert len(gpu.built) == len(set(gpu.built))


def test_the_workspace_fits_what_is_free(bundle, gpu, tmp_path, monkeypatch):
    def workspace(name):
        classify(bundle, gear="r16-fp32", cache=tmp_path / name)
        return gpu.workspaces[-1] >> 20

    assert workspace("a card") == 1024
    gpu.memory_left = 1 << 29
    assert workspace("a full card") == 64
    gpu.integrated = True  # CUDA's figure then leaves out cached files
    (meminfo := tmp_path / "meminfo").write_text("MemFree:  524288 kB\nMemAvailable:  1572864 kB\n")
    monkeypatch.setattr("gearshift.devices.backends.cuda.MEMINFO", meminfo)
    assert workspace("a board") == 256


def test_auto_goes_on_with_the_cpu_where_every_gear_answers_wrongly(bundle, gpu, monkeypatch, caplog):
    def wrongly(_, order):
        plan, timings = build_plan(standin.trt, order)
        return plan.replace(b"Relu", b"Sign"), timings

    monkeypatch.setattr(BuildProcesses, "build", wrongly)
    for budget in ({}, {"deadline_ms": 60_000}):  # the second reads the failures from the cache
        with Classifier(bundle, **budget) as classifier:
            assert (classifier(picture("red")).label, classifier.backend) == ("red", "cpu")
    assert caplog.text.count("so it runs on the CPU") == 2
    with pytest.raises(GearshiftError, match="wrong results"):
        classify(bundle)

    with Service([], None, bundle).started(Config(bundle=str(bundle), http=(port := free_port()))):
        health = json.load(urlopen(f"http://127.0.0.1:{port}/health"))
    assert "No gear gives right results on tensorrt" in health["fallbacks"]["colours"]
