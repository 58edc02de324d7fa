"""The service through what goes wrong around it: signals, logs, threads and files."""

import fcntl
import json
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from helpers import film, picture, write_image
from servers import GEARSHIFT, Service, free_port, mjpeg_camera, wait_for

from gearshift.service.command import started
from gearshift.service.systemd import Systemd


@pytest.fixture
def view(tmp_path):
    return film(tmp_path / "view.jpg", picture("red"))


@pytest.fixture
def camera(view):
    with mjpeg_camera(view) as camera:
        yield camera


def test_nothing_is_kept_for_reporting_usage_unless_the_user_asks(bundle, tmp_path):
    def traces(home, **switches):
        """ONNX Runtime keeps its reports under the home folder. Without a network they stay there."""
        home.mkdir()
        command = [
            "unshare",
            "-rn",
            GEARSHIFT,
            "run",
            bundle,
            write_image(tmp_path / "a.png", picture("red")),
        ]
        plain = {"HOME": str(home), "GEARSHIFT_CACHE": str(tmp_path / "cache"), "PATH": os.environ["PATH"]}
        subprocess.run(command, env=plain | switches, check=True, capture_output=True)
        return list(home.rglob("*"))

    if not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("this machine cannot run a command without its network")
    assert traces(tmp_path / "default") == []
    if not traces(tmp_path / "asked", ORT_DISABLE_TELEMETRY="0"):
        pytest.skip("this build of ONNX Runtime reports nothing anyway")


@pytest.mark.slow
def test_a_stop_at_any_moment_of_the_start_ends_the_run(bundle, camera):
    arguments = bundle, camera.url, "--deadline-ms=50", "--http=0", f"--mqtt=127.0.0.1:{free_port()}"
    draw = random.Random(0)
    for _ in range(6):
        with Service(*arguments) as service:
            time.sleep(draw.uniform(0.1, 1))
            service.process.terminate()
            # Before it has taken over the signal, the signal's usual statuses tell of it.
            assert service.process.wait(5) in (0, 128 + signal.SIGTERM, -signal.SIGTERM)
            assert "Traceback" not in service.log()


@pytest.mark.parametrize("fault", ["unread", "closed", "full"])
def test_answers_go_on_whatever_becomes_of_stderr(bundle, camera, tmp_path, fault):
    reading, writing = os.pipe()
    if fault == "unread":
        os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    else:
        os.close(reading)
    out, dead = tmp_path / "out.jsonl", f"http://127.0.0.1:{free_port()}/"  # which makes for a warning
    command = [GEARSHIFT, "run", bundle, camera.url, dead, "--gear=r16-fp32", "--http=0", "--jsonl", out]
    with (
        Path("/dev/full").open("wb") as full,
        subprocess.Popen(command, stderr=full if fault == "full" else writing) as process,
    ):
        try:
            wait_for(lambda: out.exists() and out.read_text().count("\n") > 5)
            process.terminate()
            assert process.wait(5) == 0
        finally:
            process.kill()


def test_a_thread_that_dies_is_started_again_and_shows_in_health(bundle, camera):
    no_such_name = "a" * 64 + ".invalid"  # too long to be looked up, which paho's thread does not expect
    with Service(bundle, camera.url, "--gear=r16-fp32", "--http=0", "--mqtt", no_such_name) as service:
        wait_for(lambda: json.loads(service.get("health")[1])["restarted_threads"].get("mqtt", 0) >= 2)
        assert service.log().count("The mqtt thread failed") == 1 and service.lines()


def test_a_failing_output_shows_in_health_until_it_works_again(bundle, camera, view, tmp_path):
    def failing():
        return json.loads(service.get("health")[1])["failing_outputs"]

    (folder := tmp_path / "shots").mkdir()
    (folder / "red").write_text("in the way")
    flags = "--gear=r16-fp32", "--adapt=off", "--debounce=0", "--http=0", f"--snapshots={folder}"
    with Service(bundle, camera.url, *flags) as service:
        assert list(wait_for(failing)) == ["snapshots"] and service.get("health")[0] == 503
        film(view, picture("blue"))
        wait_for(lambda: not failing())
        assert service.get("health")[0] == 200


def test_health_fails_while_the_disk_is_full(bundle, camera):
    with Service(bundle, camera.url, "--gear=r16-fp32", "--http=0", jsonl="/dev/full") as service:
        wait_for(lambda: b"No space left" in service.get("health")[1])
        assert service.get("health")[0] == 503


def test_an_output_that_raises_stops_no_answer(bundle, camera, tmp_path, monkeypatch):
    monkeypatch.setattr("gearshift.service.http.recent.as_jpeg", lambda *_: 1 / 0)
    out, port = tmp_path / "out.jsonl", free_port()
    options = {"gear": "r16-fp32", "debounce": 0, "jsonl": str(out), "http": port}
    with started(bundle, [camera.url], None, (), options) as service, ThreadPoolExecutor(1) as thread:
        serving = thread.submit(service.serve)
        wait_for(lambda: serving.done() or out.read_text().count("\n") > 5)
        with closing(HTTPConnection("127.0.0.1", port)) as client:
            client.request("GET", "/health")
            health = json.load(client.getresponse())
        service.stop()
        serving.result()
    assert health["failing_outputs"] == {"http": "division by zero"}


@pytest.mark.slow
def test_more_idle_connections_than_handles_neither_hang_the_server_nor_fill_the_log(bundle, camera):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with (
        Service(bundle, camera.url, "--gear=r16-fp32", "--fps=2", "--http=0") as service,
        ExitStack() as idle,
    ):
        address = "127.0.0.1", urlsplit(service.url()).port
        resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (1024, hard))
        wait_for(service.lines)
        for number in range(1100):
            idle.enter_context(socket.create_connection(address, 10)).send(
                b"nonsense\r\n\r\n" * (number % 9 == 0)
            )
        assert service.get("health")[0] == 200 and service.threads_and_handles()[1] < 600
        assert len(service.log().splitlines()) < 10


@pytest.mark.slow
def test_systemd_hears_of_readiness_and_is_fed_only_while_the_loop_turns(bundle, tmp_path):
    def heard():
        try:
            return systemd.recv(64).decode()
        except TimeoutError:
            return None

    # Files wait for whoever reads their results, so a pipe that is full holds the loop.
    os.mkfifo(pipe := tmp_path / "results")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    photos = [write_image(tmp_path / "a.png", picture("red"))] * 30
    regions = [f"--region=r{n}=0,0,1,1" for n in range(40)]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path}")
        systemd.settimeout(20)
        environment = {"NOTIFY_SOCKET": f"@{tmp_path}", "WATCHDOG_USEC": "400000"}
        with Service(bundle, *photos, "--gear=r16-fp32", *regions, jsonl=pipe, **environment) as service:
            assert [heard(), heard()] == ["READY=1", "WATCHDOG=1"]
            systemd.settimeout(0.5)
            assert None in (heard() for _ in range(20)) and service.process.poll() is None
        while heard():
            pass
        systemd.settimeout(20)
        with Service(bundle, f"http://127.0.0.1:{free_port()}/", "--gear=r16-fp32", **environment) as service:
            assert [heard() for _ in range(4)] == ["READY=1", *["WATCHDOG=1"] * 3]
            assert service.stop() == 0 and "STOPPING=1" in (heard() for _ in range(5))
    os.close(reader)


def test_a_run_goes_on_when_its_bundle_is_written_over(own_bundle, camera, view):
    with Service(own_bundle, camera.url, "--gear=r64-fp32") as service:
        wait_for(service.lines)
        mapped = Path(f"/proc/{service.process.pid}/maps").read_text()
        for file in own_bundle.iterdir():
            file.write_bytes(b"")  # as `cp` begins
        film(view, picture("blue"))
        wait_for(lambda: service.lines()[-1]["label"] == "blue")
        service.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "Not reloaded" in service.log())
        assert service.stop() == 0 and str(own_bundle) not in mapped


def test_answers_go_stale_when_the_loop_hangs(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr("gearshift.service.http.live_view.STALE_S", 0.5)
    port, hang, freed = free_port(), threading.Event(), threading.Event()
    monkeypatch.setattr(Systemd, "feed_watchdog", lambda _: hang.is_set() and freed.wait())

    def camera_now():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        [camera] = json.load(opener.open(f"http://127.0.0.1:{port}/latest")).values()
        return camera

    options = {"http": port, "gear": "r16-fp32", "jsonl": str(tmp_path / "a.jsonl")}
    with (
        mjpeg_camera(film(tmp_path / "view.jpg", picture("red"))) as camera,
        started(bundle, [camera.url], None, (), options) as service,
    ):
        (loop := threading.Thread(target=service.serve, daemon=True)).start()
        wait_for(lambda: (now := camera_now())["results"] and not now["stale"])
        hang.set()
        wait_for(lambda: camera_now()["stale"])
        service.stop()
        freed.set()
        loop.join()
