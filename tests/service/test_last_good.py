"""A config or a bundle that is refused leaves the last good set-up answering, and says so."""

import json
import shutil
import signal
import subprocess

import pytest
from helpers import edit_manifest, film, picture
from servers import Service, free_port, mjpeg_camera, program, wait_for
from servers.prometheus import FLEET, Prometheus

from gearshift.runtime import GearshiftError, inspect, run


def spoil(bundle):
    """In place and at the same size, as a copy that went wrong does."""
    for file in bundle.glob("*.onnx"):
        with file.open("r+b") as opened:
            opened.write(b"spoilt")


def health(service):
    status, body = service.get("health")
    return json.loads(body) | {"status": status}


def reload(service):
    before = len(service.log())
    service.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "eloaded" in service.log()[before:])


@pytest.fixture
def config(own_bundle, tmp_path):
    with mjpeg_camera(film(tmp_path / "view.jpg", picture("red")), "s3cret") as camera:
        (tmp_path / "bays.csv").write_text("name,x,y,w,h\nbay,0,0,1,1\n")
        source = camera.url.replace("s3cret", "${CAMERA}")
        (file := tmp_path / "site.toml").write_text(
            f"fps = 5\n[models.colours]\nbundle = 'own.bundle'\ngear = 'r16-fp32'\n"
            f"[cameras.a]\nsource = '{source}'\nregions = 'bays.csv'\n"
        )
        yield file


def started(config, port=0):
    return Service("--config", config, "--http", port, CAMERA="s3cret")


def test_a_bad_update_is_told_through_a_reload_and_a_kill_until_it_is_mended(
    config, own_bundle, bundle, cache
):
    version = inspect(own_bundle)["version"]
    with started(config) as service:
        wait_for(lambda: service.lines() and [*cache.glob("last-good/*.json")])
        assert health(service)["models"] == {"colours": {"version": version}}
        spoil(own_bundle)
        reload(service)
        assert health(service)["status"] == 503
        assert "checksum" in health(service)["models"]["colours"]["error"]
    (config.parent / "bays.csv").unlink()
    with started(config) as service:
        assert wait_for(service.lines)[0]["label"] == "red" and service.lines()[0]["region"] == "bay"
        found = health(service)
        assert found["status"] == 503 and "bays.csv" in found["error"]
        assert found["models"]["colours"]["version"] == version
        assert b'gearshift_model_error{model="colours"} 1.0' in service.get("metrics")[1]

        (config.parent / "bays.csv").write_text("name,x,y,w,h\nbay,0,0,1,1\n")
        shutil.copytree(bundle, own_bundle, dirs_exist_ok=True)
        edit_manifest(own_bundle, lambda manifest: manifest.update(labels=["crimson", "green", "blue"]))
        reload(service)
        wait_for(lambda: service.lines()[-1]["label"] == "crimson" and health(service)["status"] == 200)
        newer = inspect(own_bundle)["version"]
        assert health(service)["models"] == {"colours": {"version": newer}}
        assert b"gearshift_set_up_refused 0.0" in service.get("metrics")[1]
        wait_for(lambda: newer in next(cache.glob("last-good/*.json")).read_text())
        reload(service)  # by now nothing holds the older copy
        wait_for(lambda: not (cache / "last-good/copies" / version).exists())
    config.write_text("fps = ")
    with started(config) as service:
        assert wait_for(service.lines)[0]["label"] == "crimson"
        assert "not valid TOML" in health(service)["error"]
    assert not any(b"s3cret" in file.read_bytes() for file in cache.rglob("*.json"))


def test_a_misplaced_region_and_half_a_bundle_do_not_replace_the_last_good(config, own_bundle, cache):
    text = config.read_text().replace("[models.colours]\nbundle = 'own.bundle'\n", "")
    config.write_text(text)

    def running():
        return Service(own_bundle, "--config", config, "--http=0", CAMERA="s3cret")

    with running():
        [record] = wait_for(lambda: [*cache.glob("last-good/*.json")])
    kept = record.read_bytes()
    (config.parent / "bays.csv").write_text("name,x,y,w,h\nfar,500,500,40,40\n")
    for cause in ("reaches outside", "manifest.json"):
        with running() as service:
            assert wait_for(service.lines)[0]["region"] == "bay"
            assert cause in wait_for(lambda service=service: health(service)["error"])
        assert record.read_bytes() == kept
        (config.parent / "bays.csv").write_text("name,x,y,w,h\nnear,0,0,40,40\n")
        (own_bundle / "manifest.json").unlink(missing_ok=True)


def test_a_misplaced_region_fails_where_nothing_else_fits(own_bundle, tmp_path, cache):
    with mjpeg_camera(film(tmp_path / "view.jpg", picture("red"))) as camera:
        with Service(own_bundle, camera.url):
            wait_for(lambda: [*cache.glob("last-good/*.json")])
        with Service(own_bundle, camera.url, "--region=far=500,500,40,40") as service:
            assert service.process.wait(60) == 1 and "reaches outside" in service.log()


def test_a_first_start_and_a_run_on_files_still_fail(config, own_bundle, photos, tmp_path):
    run(own_bundle, photos / "red", jsonl=str(tmp_path / "out.jsonl"))
    spoil(own_bundle)
    with pytest.raises(GearshiftError, match="checksum"):
        run(own_bundle, photos / "red")
    with started(config) as service:
        assert service.process.wait(60) == 1 and "checksum" in service.log()


@pytest.mark.slow
def test_prometheus_takes_the_manuals_rules_and_dashboard(config, own_bundle, tmp_path):
    subprocess.run(
        [program("promtool"), "check", "rules", FLEET / "alerts.yml"], check=True, capture_output=True
    )
    version = inspect(own_bundle)["version"]
    with started(config, port := free_port()) as service, Prometheus(tmp_path, [port]) as prometheus:
        for panel in json.loads((FLEET / "dashboard.json").read_text())["panels"]:
            wait_for(lambda panel=panel: prometheus.query(panel["targets"][0]["expr"]))
        assert prometheus.query("gearshift_model_info")[0]["version"] == version
        assert not prometheus.query('ALERTS{alertname="GearshiftUpdateRefused"}')
        spoil(own_bundle)
        reload(service)
        wait_for(lambda: prometheus.query('ALERTS{alertname="GearshiftUpdateRefused"}'))
