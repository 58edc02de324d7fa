import json

import pytest
from boardfs import CPU_CAP, GPU_CAP, ORIN, write_board
from helpers import film, picture
from servers import free_port, mjpeg_camera

from gearshift.runtime import GearshiftError, doctor, inspect
from gearshift.runtime.tools import checkup


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(checkup, "SOURCE_S", 1.5)
    monkeypatch.setattr("gearshift.runtime.governor.latency.MAX_RUNS_A_TURN", 1)


def test_gears_and_a_camera_on_the_cpu(cli, calibrated, tmp_path):
    with mjpeg_camera(film(tmp_path / "view.jpg", picture("red")), "s3cret") as camera:
        said = cli("doctor", "--check", calibrated, camera.url)
    rows = {line.split()[0]: line for line in said.out.splitlines()}
    assert said.code == 0 and "s3cret" not in said.out + said.err and "127.0.0.1" not in said.out
    assert all("works" in rows[name] and "each of" in rows[name] for name in ("r256-fp32", "r16-int8"))
    assert "works" in rows["source"] and "frames of 80x60" in rows["source"] and "CUDA graphs" not in said.out


def test_a_gpu_is_timed_with_and_without_captured_graphs(gpu, bundle, tmp_path):
    gpu.too_big = ["r256"]
    check = doctor(tmp_path, check=bundle)["check"]
    large, *others = check["gears"]
    assert (check["backend"], check["passed"], large["times"]) == ("tensorrt", False, None)
    assert "r256-fp32" in large["problem"] and len(others) == 2
    for gear in others:
        assert gear["times"]["batch"] == gear["uncaptured"]["batch"] == 32 and not gear["failed_captures"]
    assert not any(gear["latency_ms"] for gear in inspect(bundle)["gears"])

    gpu.can_capture = False
    gears = doctor(tmp_path, check=bundle)["check"]["gears"]
    assert [gear["failed_captures"] > 0 for gear in gears] == [False, True, True]


def test_a_camera_that_is_away_fails_the_check_and_keeps_the_report(cli, bundle):
    said = cli("doctor", "--json", "--check", bundle, f"http://me:s3cret@127.0.0.1:{free_port()}/")
    check = json.loads(said.out)["check"]
    assert said.code == 3 and "cannot be reached" in check["source"]["problem"] and check["gears"][0]["times"]
    assert "s3cret" not in said.out + said.err


def test_a_mistyped_source_is_refused_before_any_build(gpu, bundle):
    with pytest.raises(GearshiftError, match="does not exist"):
        doctor(check=bundle, source="nowhere.mp4")
    with pytest.raises(GearshiftError, match="--check"):
        doctor(source="0")
    assert not gpu.built


def test_clocks_that_are_not_pinned(cli, bundle, tmp_path):
    gpu_floor, cpu_floor = (cap.replace("max", "min") for cap in (GPU_CAP, CPU_CAP))
    write_board(tmp_path, ORIN | {gpu_floor: 306_000_000, cpu_floor: ORIN[CPU_CAP]})
    out = " ".join(cli("doctor", "--check", bundle, "--root", tmp_path).out.split())
    assert "The GPU clocks are not pinned" in out and "jetson_clocks" in out
    assert doctor(write_board(tmp_path, {gpu_floor: ORIN[GPU_CAP]}))["unpinned"] == []
