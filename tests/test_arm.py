"""The installed wheel on aarch64, under QEMU: GEARSHIFT_ARM_PYTHON, which .ci/run sets."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from helpers import LABELS, picture, write_video
from servers import program, require

pytestmark = pytest.mark.slow

# ONNX Runtime crashes on the host's. This is a Cortex-A76, as QEMU emulates it; an Orin has the A78AE.
CORE = """processor\t: {}
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0b
CPU revision\t: 1

"""


@pytest.fixture
def on_arm(tmp_path):
    python = Path(require(os.environ.get("GEARSHIFT_ARM_PYTHON"), "A Python for GEARSHIFT_ARM_PYTHON"))
    (root := tmp_path / "root" / "proc").mkdir(parents=True)
    (root / "cpuinfo").write_text("".join(map(CORE.format, range(os.cpu_count()))))
    for name in ("lib", "lib64"):
        root.with_name(name).symlink_to(python.parents[1] / "aarch64-conda-linux-gnu" / "sysroot" / "lib64")
    libraries = f"LD_LIBRARY_PATH={python.parents[1] / 'lib'}"
    emulator = program("qemu-aarch64-static"), "-cpu", "cortex-a76", "-L", root.parent, "-E", libraries
    # The kernel here starts no Arm program, so child processes go through a script.
    script, again = tmp_path / "python", f"{shlex.join(map(str, emulator))} {python}"
    script.write_text(f"#!/bin/sh\nexec {again} -c \"import sys; sys.executable = '$0'; $2\"")
    script.chmod(0o755)
    start = f"import sys; sys.executable = {str(script)!r}; from gearshift.cli import main; main()"

    def run(*arguments, check=True):
        command = *emulator, python, "-I", "-c", start, *arguments
        return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=check).stdout

    return run


def test_doctor_outlives_onnx_runtime_where_cores_are_off(on_arm, tmp_path):
    (tmp_path / "root/proc/cpuinfo").write_text(CORE.format(0))
    (cores := tmp_path / "root/sys/devices/system/cpu").mkdir(parents=True)
    for name, value in {"possible": "0-5", "present": "0-5", "online": "0", "offline": "1-5"}.items():
        (cores / name).write_text(f"{value}\n")
    cpu = json.loads(on_arm("doctor", "--json", check=False))["backends"]["cpu"]
    assert not cpu["ok"] and "cores are switched off, as 1-5" in cpu["detail"] and "nvpmodel" in cpu["detail"]


def test_every_gear_passes_its_probes(on_arm, guarded, photos):
    report = json.loads(on_arm("doctor", "--json", "--check", guarded, photos / "red"))
    assert report["python"].startswith("3.10.") and report["packages"]["numpy"].startswith("1.26.")
    assert "aarch64" in report["backends"]["cpu"]["detail"]
    assert {"r256-fp32", "r16-int8"} <= {gear["name"] for gear in report["check"]["gears"] if gear["times"]}
    assert report["check"]["passed"] and report["check"]["source"]["frames"] == 12


@pytest.mark.parametrize("gear", ["r64-fp32", "r64-int8"])
def test_answers_are_those_of_this_processor(on_arm, cli, guarded, photos, tmp_path, gear):
    video = write_video(tmp_path / "a.avi", [picture(colour, size=(240, 320)) for colour in LABELS * 2])
    command = "run", guarded, video, photos / "red", "--jsonl", "-", "--gear", gear
    theirs, ours = (list(map(json.loads, out.splitlines())) for out in (on_arm(*command), cli(*command).out))
    assert [line["label"] for line in theirs] == [line["label"] for line in ours] != []
    assert [line["score"] for line in theirs] == pytest.approx([line["score"] for line in ours], abs=0.02)
