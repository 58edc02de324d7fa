import json
import os
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest
from boardfs import RAILS, ZONE, write_board

from gearshift.core import errors
from gearshift.devices.telemetry import Sensors
from gearshift.runtime import GearshiftError, doctor


def test_a_jetson(cli, tmp_path):
    report = json.loads(cli("doctor", "--json", "--root", write_board(tmp_path)).out)
    assert (report["model"], report["l4t"], report["power_mode"]) == ("An Orin", "36.4.3", "25W")
    assert (report["gpu_max_mhz"], report["watts"]) == (918, 6)
    assert (report["temperatures_c"], report["throttle_c"]) == ({"gpu-thermal": 55.5}, {"gpu-thermal": 99})
    assert report["backends"]["cpu"]["ok"]
    assert "gpu-thermal 55.5 C" in cli("doctor", "--root", tmp_path).out


def test_a_machine_with_no_sensors(tmp_path):
    report = doctor(tmp_path)
    assert (report["model"], report["temperatures_c"], report["watts"], report["gpu_max_mhz"]) == (
        None,
        {},
        None,
        None,
    )


def test_absurd_failing_and_hanging_sensors_are_no_reading(tmp_path):
    bad = {"off": -256_000, "garbled": "n/a", "empty": "", "PMIC-Die": 100_000, "huge": "9" * 400}
    for number, (name, value) in enumerate([*bad.items(), ("hangs", None), ("fails", None)], 1):
        write_board(tmp_path, {ZONE.format(number) + "type": name, ZONE.format(number) + "temp": value})
    hangs, fails = (tmp_path / ZONE.format(number) / "temp" for number in (6, 7))
    hangs.unlink(), fails.unlink()
    os.mkfifo(hangs), fails.mkdir()
    sensors = Sensors(write_board(tmp_path), gpu=False)
    assert sensors.read().temperatures_c == sensors.read().temperatures_c == {"gpu-thermal": 55.5}
    hangs.write_text("")  # lets the one hung reader go; a second would wait for ever


def test_agx_orin_has_no_total_rail_and_thor_has_other_names(tmp_path):
    rails = {}
    for channel, name in enumerate(("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"), 1):
        rails |= {
            f"{RAILS}in{channel}_label": name,
            f"{RAILS}in{channel}_input": 10_000,
            f"{RAILS}curr{channel}_input": 100 * channel,
        }
    assert doctor(write_board(tmp_path / "agx", rails))["watts"] == 6
    chip = "sys/bus/i2c/drivers/ina238/2-0044/hwmon/hwmon5/"
    thor = {chip + "label": "VIN", chip + "in1_input": 28_000, chip + "curr1_input": 1000}
    thor |= {
        "sys/class/devfreq/gpu-gpc-0/max_freq": 1_386_000_000,
        "sys/class/devfreq/gpu-nvd-0/max_freq": 1_692_000_000,
    }
    report = doctor(write_board(tmp_path / "thor", thor))
    assert (report["watts"], report["gpu_max_mhz"]) == (28, 1386)


@pytest.mark.parametrize(
    ("capture", "mhz", "watts", "hottest"),
    [
        ("orin_nano_super_r36.5.2_maxn", 1020, 5.288, 59.093),
        ("orin_nano_super_r39.2.1_25w", 918, 5.08, None),
        ("xavier_nx_gpu", 1109.25, None, None),
    ],
)
def test_real_sysfs_captures(data, tmp_path, capture, mhz, watts, hottest):
    lines = (data.parent / "jetson" / "sysfs" / f"{capture}.tsv").read_text().splitlines()
    reading = Sensors(write_board(tmp_path, dict(line[1:].split("\t") for line in lines)), gpu=False).read()
    assert (reading.gpu_max_mhz, reading.watts, reading.hottest_c) == (mhz, watts, hottest)


def test_real_release_and_power_mode_captures(data, tmp_path):
    jetson = data.parent / "jetson"
    modes = (jetson / "nvpmodel_mode_lists" / "orin_nano8_super_r36.4.4.txt").read_text()
    status = (jetson / "sysfs" / "nvpmodel_status.txt").read_text().splitlines()[0]
    for release in (jetson / "nv_tegra_release").iterdir():
        files = {"etc/nv_tegra_release": release.read_text(), "etc/nvpmodel.conf": modes}
        report = doctor(write_board(tmp_path, files | {"var/lib/nvpmodel/status": status}))
        assert (f"r{report['l4t']}", report["power_mode"]) == (release.stem.split("_")[0], "MAXN_SUPER")


def test_a_discrete_gpu_through_nvml(monkeypatch):
    nvml = pytest.importorskip("pynvml")

    def unsupported(gpu, clock):
        raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)

    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetTemperature": lambda gpu, sensor: 61,
        "nvmlDeviceGetTemperatureThreshold": lambda gpu, threshold: 90,
        "nvmlDeviceGetPowerUsage": lambda gpu: 71_500,
        "nvmlDeviceGetMaxClockInfo": unsupported,
    }.items():
        monkeypatch.setattr(nvml, name, function)
    report = doctor()
    assert (report["temperatures_c"]["gpu"], report["throttle_c"]["gpu"], report["watts"]) == (61, 90, 71.5)


def test_tensorrt_is_proved_by_a_computation(gpu, tmp_path):
    assert doctor(tmp_path)["backends"]["tensorrt"]["ok"]
    assert "download" in gpu.calls


def test_the_three_common_broken_installs_are_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(metadata, "distributions", lambda name: [SimpleNamespace(version="1")])
    report = doctor(write_board(tmp_path))
    assert "both installed" in report["backends"]["cuda"]["detail"]
    assert report["opencv"]["gstreamer"] or "hides JetPack's" in report["opencv"]["detail"]

    write_board(tmp_path, {"onnxruntime.py": "raise ImportError('numpy.core.multiarray failed to import')"})
    monkeypatch.syspath_prepend(tmp_path)
    for module in ("onnxruntime", "gearshift.devices.backends.ort"):
        monkeypatch.delitem(sys.modules, module)
    assert 'pip install "numpy<2"' in doctor(tmp_path)["backends"]["cpu"]["detail"]


@pytest.mark.parametrize("missing", ["cv2", "numpy", "onnxruntime", "torch"])
@pytest.mark.parametrize("extra", ["cpu", "gpu", "cpu,export"])
def test_no_advice_on_a_jetson_hides_its_opencv(monkeypatch, tmp_path, extra, missing):
    def advice():
        with pytest.raises(GearshiftError) as refused, errors.needs_extra(extra):
            raise ModuleNotFoundError(name=missing)
        return str(refused.value)

    monkeypatch.setattr(errors, "JETSON_RELEASE", tmp_path / "etc/nv_tegra_release")
    assert f"[{extra}]" in advice()
    write_board(tmp_path)
    assert f"[{extra[:3]}" not in advice() and " install " in advice()


def test_a_board_without_the_dla_compiler(monkeypatch, tmp_path):
    write_board(tmp_path, {"tensorrt.py": "raise ImportError('libnvdla_compiler.so: cannot open')"})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    assert "apt install nvidia-l4t-dla-compiler" in doctor(tmp_path)["backends"]["tensorrt"]["detail"]


@pytest.mark.child_builds
def test_a_backend_that_aborts_is_outlived(monkeypatch, bundle, tmp_path):
    write_board(tmp_path, {"tensorrt.py": "import os; os.abort()"})
    monkeypatch.syspath_prepend(tmp_path)
    report = doctor(tmp_path, check=bundle)
    assert "crashed (Abort" in report["backends"]["tensorrt"]["detail"]
    assert report["check"]["backend"] == "cpu" and report["check"]["passed"]
