"""The manual's install steps, on stand-ins for JetPack's packages, and the oldest versions that we allow.

GEARSHIFT_JETPACK_6 and _7 are Pythons with numpy 1 and an OpenCV that was built for it. .ci/run sets them.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import tomllib
from helpers import picture, write_image
from servers import Service, require, wait_for

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.fixture
def shell(tmp_path):
    """Runs commands in a copy of the checkout, where `python3` is that JetPack's."""
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    for name in PROJECT["tool"]["setuptools"]["package-dir"].values():
        shutil.copytree(ROOT / name, tmp_path / name)

    def run(jetpack, *commands):
        python = Path(require(os.environ.get(f"GEARSHIFT_JETPACK_{jetpack}"), f"JetPack {jetpack}'s Python"))
        script = "\n".join(commands).replace("~/gearshift-env", "env").replace("/opt/env", "env")
        variables = os.environ | {"PATH": f"{python.parent}:/usr/bin:/bin", "PIP_NO_COMPILE": "0"}
        command = "bash", "-ec", script.replace("/opt/gearshift", ".").replace("--no-cache-dir", "")
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert not done.returncode, done.stderr[-2000:]
        return done.stdout

    return run


def steps_in_the_manual():
    section = (ROOT / "docs/jetson.md").read_text().split("\n## ")[1]
    lines = "".join(re.findall(r"```sh\n(.*?)```", section, re.S)).splitlines()
    return [line for line in lines if not line.startswith(("sudo", "gearshift doctor"))]


def steps_in_the_dockerfile():
    text = (ROOT / "docker/jetpack6.Dockerfile").read_text().replace("\\\n", "")
    environment, *installs = re.findall(r"^RUN (?!apt)(.*)", text, re.M)
    return [environment, ". env/bin/activate", *installs]


def assert_it_teaches_and_serves(program, bundle, photos, tmp_path):
    taught, photo = tmp_path / "taught", write_image(tmp_path / "a.jpg", picture("red"))
    subprocess.run([program, "teach", bundle, photos, "--out", taught], check=True)
    with Service(taught, "--http", 0, program=program) as service:
        wait_for(lambda: b'"label":"red"' in service.get("classify", photo.read_bytes())[1])
        assert service.stop() == 0


@pytest.mark.parametrize(
    ("jetpack", "steps"), [(6, steps_in_the_dockerfile), (6, steps_in_the_manual), (7, steps_in_the_manual)]
)
def test_the_steps_leave_jetpacks_opencv_working(shell, bundle, photos, tmp_path, jetpack, steps):
    shell(jetpack, *steps())
    assert_it_teaches_and_serves(tmp_path / "env/bin/gearshift", bundle, photos, tmp_path)
    assert not list(tmp_path.glob("env/lib/*/site-packages/cv2"))
    if jetpack == 7:
        doctor = ". env/bin/activate", "gearshift doctor --json || true"
        report = json.loads(shell(7, doctor[0], "pip install -q -U numpy scipy ml_dtypes", doctor[1]))
        [remedy] = re.findall(r"pip install .*(?=\.$)", report["opencv"]["detail"])
        shell(7, doctor[0], remedy)
        assert_it_teaches_and_serves(tmp_path / "env/bin/gearshift", bundle, photos, tmp_path)


def test_the_oldest_versions_that_the_device_side_allows(shell, bundle, photos, tmp_path):
    project = PROJECT["project"]
    extras = (project["optional-dependencies"][name] for name in ("cpu", "serve", "teach"))
    oldest = [each.replace(">=", "==", 1) for each in sum(extras, project["dependencies"])]
    (tmp_path / "oldest.txt").write_text("\n".join(oldest).replace("headless==4.8", "headless==4.8.*"))
    shell(6, "python3 -m venv env", 'env/bin/pip install ".[cpu,serve,teach]" -c oldest.txt "numpy<2"')
    assert "--fps" in shell(6, "env/bin/gearshift run --help")
    assert_it_teaches_and_serves(tmp_path / "env/bin/gearshift", bundle, photos, tmp_path)
