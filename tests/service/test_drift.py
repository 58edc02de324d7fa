"""The warning that a model is worth a check, and the spot checks that show how right it is."""

import json
from collections import Counter
from contextlib import closing
from datetime import datetime
from itertools import count

import pytest
from helpers import archive, film, picture, strange
from servers import Service, broker, mjpeg_camera, retained, wait_for

from gearshift.bundle import Bundle
from gearshift.core import Cache
from gearshift.devices.sources import Frame
from gearshift.runtime import Classifier, GearshiftError, inspect, run
from gearshift.runtime.inference.adapters import Adapter
from gearshift.runtime.model import Model
from gearshift.runtime.types import Crop, FrameResult, Place
from gearshift.service.drift.monitor import DriftMonitor
from gearshift.service.spot_check import read_spot_check
from gearshift.teaching import spot_checks, teach

MONDAY = datetime(2025, 3, 10)
DAY = 144  # photos, ten minutes apart


def warnings(bundle, folder, scenes, caplog, **options):
    archive(folder / "photos", MONDAY, scenes, minutes=10)
    run(bundle, folder / "photos", moving=True, jsonl=str(folder / "out.jsonl"), **options)
    return caplog.text.count("worth a check")


def test_a_change_for_good_gives_one_warning(taught, tmp_path, caplog):
    assert warnings(taught, tmp_path, "r" * 20 + "?" * 200, caplog) == 1


def test_nights_that_it_does_not_know_give_none(taught, tmp_path, caplog):
    assert warnings(taught, tmp_path, ("?" * 96 + "r" * 48) * 3, caplog) == 0


def test_a_day_without_frames_and_one_night_give_none(taught, tmp_path, caplog):
    archive(tmp_path / "photos", datetime(2025, 3, 11, 18), "?" * 185, minutes=4.6)
    assert warnings(taught, tmp_path, "r" * 100, caplog) == 0


def test_nothing_is_watched_if_asked(taught, tmp_path, caplog):
    assert warnings(taught, tmp_path, "?" * 200, caplog, drift_hours=0) == 0


@pytest.mark.slow
@pytest.mark.parametrize("agrees", [True, False])
def test_gears_that_come_to_disagree_are_worth_a_check(taught, cache, agrees):
    with Classifier(taught) as classifier:
        result = classifier(picture("red"))
    model = Model(Bundle(taught), Adapter(), None, "cpu", Cache())
    monitor = DriftMonitor(processor_s=count(step=1000).__next__)
    monitor.set_up({None: model}, 24, True, cache)
    frame = picture("red" if agrees else "blue")
    with closing(model):
        for look in range(200):
            record = Frame(frame, "a", look, 600 * look, 600 * look)
            monitor.see(FrameResult("a", record, [Crop(record, Place(), frame, None)], [result], []))
            if look % 100 == 99:
                wait_for(lambda: monitor.tick() or monitor.is_asking)
                wait_for(lambda: monitor.tick() or not monitor.is_asking, 600)
    [watch] = monitor.watches.values()
    assert len(watch.disagreement.looks) >= 180
    assert (monitor.reason("a", None) is None) == agrees


def test_no_second_opinion_is_asked_before_its_time_is_earned(taught, cache):
    with Classifier(taught) as classifier:
        result = classifier(frame := picture("red"))
    monitor = DriftMonitor(processor_s=lambda: 100)
    with closing(Model(Bundle(taught), Adapter(), None, "cpu", Cache())) as model:
        monitor.set_up({None: model}, 24, True, cache)
        for look in range(50):
            record = Frame(frame, "a", look, 600 * look, 600 * look)
            monitor.see(FrameResult("a", record, [Crop(record, Place(), frame, None)], [result], []))
            monitor.tick()
    assert not monitor.is_asking


@pytest.mark.slow
def test_the_warning_is_told_everywhere_and_outlasts_a_restart(taught, tmp_path):
    with mjpeg_camera(film(tmp_path / "view.jpg", strange())) as camera, broker(tmp_path) as mosquitto:
        flags = camera.url, "--camera=yard", "--http=0", f"--mqtt=127.0.0.1:{mosquitto.port}/t"

        def doubts(service):
            return json.loads(service.get("health")[1])["models"].get("taught", {}).get("worth_a_check")

        with Service(taught, *flags, "--drift-hours=0.0005") as service:
            assert "unknown" in wait_for(lambda: doubts(service), 120)["yard"]
            assert service.get("health")[0] == 200
            assert b'gearshift_worth_a_check{camera="yard",model="taught"} 1.0' in service.get("metrics")[1]
            told = wait_for(
                lambda: (
                    (told := json.loads(retained(mosquitto.port)["t/yard/models"]))["worth_a_check"] and told
                )
            )
            assert told["versions"] == {"taught": inspect(taught)["version"]}
            assert service.stop() == 0
        with Service(taught, *flags) as service:
            wait_for(lambda: doubts(service))


def drawn(bundle, folder, scenes):
    archive(folder / "photos", MONDAY, scenes, minutes=10)
    run(
        bundle,
        folder / "photos",
        moving=True,
        spot_checks=str(folder / "checks"),
        jsonl=str(folder / "out.jsonl"),
    )
    return {path: read_spot_check(path) for path in (folder / "checks/_unlabelled").iterdir()}


def test_ten_crops_a_day_are_drawn_from_all_of_it_and_a_restart_adds_none(bundle, tmp_path):
    drawn(bundle, tmp_path, "r" * 3 * DAY)
    times = [datetime.fromtimestamp(check.time) for check in drawn(bundle, tmp_path, "").values()]
    assert Counter(each.day for each in times) == {10: 10, 11: 10, 12: 10}
    assert {each.hour // 12 for each in times} == {0, 1}


def test_a_sites_own_bundle_gets_a_folder_beside_its_models(bundle, tmp_path):
    photos = archive(tmp_path / "photos", MONDAY, "r" * 20)
    (tmp_path / "site.toml").write_text(
        f"bundle = '{bundle}'\nspot_checks = 'checks'\nmoving = true\n[models.bins]\nbundle = '{bundle}'\n"
        f"[cameras.a]\nsource = '{photos}'\nregions.all = [0, 0, 1, 1]\n"
        "regions.bin = { box = [0, 0, 1, 1], model = 'bins' }\n"
    )
    run(config=tmp_path / "site.toml", jsonl=str(tmp_path / "out.jsonl"))
    for name in ("colours", "bins"):
        assert spot_checks(tmp_path / "checks" / name) == {"waiting": 10, "periods": []}


def test_those_that_wait_are_bounded(bundle, tmp_path):
    archive(tmp_path / "photos", MONDAY, "r" * 340, minutes=144)
    times = [check.time for check in drawn(bundle, tmp_path, "").values()]
    assert len(times) == 300 and min(times) == datetime(2025, 3, 14).timestamp()


def test_labels_give_the_accuracy_of_the_version_that_answered_and_teach_the_next(bundle, tmp_path, cli):
    checks = drawn(bundle, tmp_path, "rrrrrbbbbb")
    folder = tmp_path / "checks"
    for number, path in enumerate(sorted(checks)[:9]):
        (label := folder / ("Red" if number < 6 else "blue")).mkdir(
            exist_ok=True
        )  # the sixth was called blue
        path.rename(label / path.name)
    report = json.loads(cli("spot-checks", folder, "--json").out)
    [week] = report["periods"]
    assert (report["waiting"], week["period"], week["version"]) == (
        1,
        "2025-03-10",
        inspect(bundle)["version"],
    )
    assert week["accuracy"] == pytest.approx(8 / 9, abs=1e-3)
    assert week["range"] == pytest.approx([0.5175, 0.9972], abs=1e-3)
    assert "89% (51 to 100)" in cli("spot-checks", folder).out
    assert teach(bundle, folder, tmp_path / "next.bundle")["examples"] == {"Red": 6, "blue": 3}
    assert spot_checks(folder) == report
    with pytest.raises(GearshiftError, match="no spot checks"):
        spot_checks(tmp_path / "photos")
