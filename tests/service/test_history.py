"""The history, from the command that writes it to the one that reads it."""

import csv
import io
import json
import os
import shutil
import sqlite3
import time
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest
from helpers import archive, edit_manifest, film, picture, write_image, write_video
from PIL import ExifTags, Image
from servers import Service, mjpeg_camera, wait_for

from gearshift.bundle import UNTAUGHT
from gearshift.runtime import GearshiftError, history, run
from gearshift.service.history import upkeep, writer
from gearshift.service.history.reader import open_history

MORNING = datetime(2024, 5, 1, 8)
SMALL = "--gear", "r16-fp32"


def record(bundle, file, *sources, **options):
    run(bundle, *sources, history=str(file), gear="r16-fp32", jsonl=os.devnull, **options)
    return file


def brief(entries, *keys):
    return [tuple(each[key] for key in keys) for each in entries]


def test_an_archive_keeps_its_own_times_and_a_day_adds_up(bundle, tmp_path, cli):
    archive(tmp_path / "a", MORNING, "rrrggb.....bb")
    file = record(bundle, tmp_path / "h.db", tmp_path / "a", camera="gate")
    events = json.loads(cli("history", file, "--json").out)
    began = MORNING.timestamp()
    assert [(each["label"], (each["start"] - began) / 60, each["duration_s"] / 60) for each in events] == [
        ("red", 0, 15),
        ("green", 15, 10),
        ("blue", 25, 5),
        ("blue", 55, 10),
    ]
    assert set(brief(events, "camera", "region", "model")) == {("gate", None, "colours")}
    assert brief(history(file, by="day"), "period", "label", "count", "seconds") == [
        ("2024-05-01", "blue", 2, 900),
        ("2024-05-01", "green", 1, 600),
        ("2024-05-01", "red", 1, 900),
        ("2024-05-01", None, 0, 86400 - 2400),
    ]
    assert brief(history(file, by="hour", label="blue"), "count", "seconds") == [(2, 600), (0, 300)]
    assert brief(history(file, gaps=True), "start", "duration_s") == [(began + 1800, 1500)]
    assert brief(history(file, start="2024-05-01 08:20", end="2024-05-01T08:26"), "label") == [
        ("green",),
        ("blue",),
    ]
    assert history(file, start="2024-05-01", end="2024-05-01") == events and not history(file, start="7d")
    assert history(file, newest=2) == events[:1:-1]
    with open_history(file) as opened:
        assert Image.open(io.BytesIO(opened.picture(events[0]["id"]))).getpixel((9, 9))[0] > 150
    shown = cli("history", file, "--by", "day").out
    assert "(no answer)" in shown and "0:15:00" in shown


def test_running_it_again_doubles_nothing_and_a_part_replaces_only_its_time(bundle, tmp_path, monkeypatch):
    archive(tmp_path / "a", MORNING, "rrrggb.....bb")
    file = record(bundle, tmp_path / "h.db", tmp_path / "a")
    once = history(file), history(file, by="hour")
    assert (history(record(bundle, file, tmp_path / "a")), history(file, by="hour")) == once
    monkeypatch.chdir(tmp_path)
    record(bundle, file, "a")
    assert brief(history(file), "camera", "label") == [("a", each["label"]) for each in once[0]]
    assert brief(history(file, by="hour"), "label", "seconds") == brief(once[1], "label", "seconds")
    record(bundle, file, archive(tmp_path / "b", MORNING + timedelta(minutes=5), "gg.g"), camera="a")
    totals = dict(brief(history(file, by="day"), "label", "seconds"))
    assert totals == {"red": 300, "green": 1200, "blue": 900, None: 86400 - 2400}


def test_a_recording_leaves_alone_all_that_is_not_its_own(bundle, tmp_path, zone):
    file = tmp_path / "h.db"
    first = archive(tmp_path / "a", MORNING, "rrrr")
    for photos in (first, archive(tmp_path / "b", MORNING + timedelta(minutes=20), "g" * 9), first):
        record(bundle, file, photos, camera="gate")
    record(bundle, file, first, camera="weather")
    zone("Pacific/Auckland")
    record(
        bundle,
        file,
        archive(tmp_path / "c", datetime.fromtimestamp(history(file)[0]["start"] + 1800), "bb"),
        camera="gate",
    )
    zone(None)
    assert brief(history(file, camera="gate"), "label", "duration_s") == [
        ("red", 1200),
        ("green", 600),
        ("blue", 600),
        ("green", 1500),
    ]
    assert brief(history(file, camera="weather"), "label", "duration_s") == [("red", 1200)]
    with open_history(file) as opened:
        assert str(opened.zone) != "Pacific/Auckland" and all(
            opened.picture(each["id"]) for each in history(file)
        )


def test_a_model_that_is_not_taught_leaves_an_empty_history(own_bundle, tmp_path, cli):
    edit_manifest(own_bundle, lambda manifest: manifest.update(labels=[UNTAUGHT] * 3))
    file = record(own_bundle, tmp_path / "h.db", archive(tmp_path / "a", MORNING, "rg"))
    for flags in ([], ["--gaps"], ["--by", "day"]):
        assert cli("history", file, *flags).out == "Nothing was recorded for that.\n"


def test_photos_go_by_their_exif_times_and_a_video_by_its_start(bundle, tmp_path):
    for name, minute, colour in (("a", 2, "blue"), ("b", 0, "red"), ("c", 1, "red")):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif).update({36867: f"2024:05:01 10:0{minute}:00", 36881: "+02:00"})
        (tmp_path / "p").mkdir(exist_ok=True)
        Image.fromarray(picture(colour)[..., ::-1]).save(tmp_path / f"p/{name}.jpg", exif=exif)
    began = MORNING.replace(tzinfo=timezone.utc).timestamp()
    wanted = [("red", began, 120), ("blue", began + 120, 60)]
    assert (
        brief(history(record(bundle, tmp_path / "p.db", tmp_path / "p")), "label", "start", "duration_s")
        == wanted
    )

    frames = [picture("red")] * 240 + [picture("blue")] * 120
    video = write_video(tmp_path / "v.avi", frames, fps=2)
    record(bundle, tmp_path / "v.db", video, start="2024-05-01T08:00Z", adapt="off")
    assert brief(history(tmp_path / "v.db"), "label", "start", "duration_s") == wanted
    parts = [
        write_video(tmp_path / f"20240501T080{at}00Z.avi", frames[120 * at :][:120], 2) for at in range(3)
    ]
    record(bundle, tmp_path / "parts.db", *parts[::-1], parts[1], camera="gate", adapt="off")
    assert brief(history(tmp_path / "parts.db"), "label", "start", "duration_s") == wanted
    with pytest.raises(GearshiftError, match="--start is for one video"):
        record(bundle, tmp_path / "parts.db", *parts, start="today")


@pytest.mark.parametrize(("day", "hours"), [("2024-03-31", 23), ("2024-10-27", 25)])
def test_days_are_the_sites_own_through_a_change_of_the_clocks(bundle, tmp_path, zone, day, hours):
    zone("Europe/London")
    midnight = datetime.fromisoformat(day).timestamp()
    for hour in range(-1, hours + 1):
        write_image(tmp_path / "a" / f"{int(midnight) + 3600 * hour}.png", picture("red"))
    file = record(bundle, tmp_path / "h.db", tmp_path / "a")
    zone(None)  # another machine reads it
    assert brief(history(file, by="day", start=day, end=day), "period", "label", "seconds") == [
        (day, "red", 3600 * hours)
    ]
    hourly = history(file, by="hour", start=day, end=day)
    assert len({each["period"] for each in hourly}) == hours and {each["seconds"] for each in hourly} == {
        3600
    }


def test_a_spreadsheet_keeps_names_as_text(bundle, tmp_path, cli):
    names = ["=1+1", "@x", "007", "1-2", "7", 'é,"\n']
    record(
        bundle,
        tmp_path / "h.db",
        archive(tmp_path / "a", MORNING, "rr"),
        regions=dict.fromkeys(names, (0, 0, 1, 1)),
    )
    printed = cli("history", tmp_path / "h.db", "--csv").out
    rows = list(csv.DictReader(io.StringIO(printed.removeprefix("\ufeff"))))
    assert printed.startswith("\ufeff") and {row["start"] for row in rows} == {"2024-05-01 08:00:00"}
    assert {row["region"] for row in rows} == {"'=1+1", "'@x", "'007", "'1-2", "7", 'é,"\n'}


def test_a_mistaken_question_is_named(bundle, tmp_path, cli):
    file = record(bundle, tmp_path / "h.db", archive(tmp_path / "a", MORNING, "r"), camera="gate")
    for flags, message in (
        (["--from", "01/05/2024"], "--from takes a time such as"),
        (["--from", "today", "--to", "yesterday"], "must be before"),
        (["--camera", "gaet"], "no camera 'gaet'. It has gate"),
        (["--by", "week"], "hour or day"),
    ):
        assert message in cli("history", file, *flags).err
    assert "no history at" in cli("history", tmp_path / "none.db").err and not (tmp_path / "none.db").exists()


def test_a_file_that_is_not_ours_or_is_damaged_or_newer_is_left_alone(bundle, tmp_path, cli):
    photos = archive(tmp_path / "a", MORNING, "rg")
    good = record(bundle, tmp_path / "good.db", photos).read_bytes()
    (tmp_path / "notes").write_text("My thesis. " * 99)
    (tmp_path / "torn").write_bytes(good[:8192] + b"\xff" * (len(good) - 8192))
    for name, statement in (("other", "CREATE TABLE mine (x)"), ("good.db", "PRAGMA user_version = 2")):
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.execute(statement)
    for name, message in (
        ("notes", "damaged"),
        ("torn", "damaged"),
        ("other", "another program's"),
        ("good.db", "newer history format 2"),
    ):
        before = (tmp_path / name).read_bytes()
        done = cli("run", bundle, photos, *SMALL, "--history", tmp_path / name)
        assert (done.code, len(done.out.splitlines())) == (1, 2) and message in done.err
        assert (tmp_path / name).read_bytes() == before and cli("history", tmp_path / name).code == 1


def test_pictures_go_first_and_totals_last(bundle, tmp_path, monkeypatch):
    regions = {f"r{at}": (0, 0, 1, 1) for at in range(40)}
    photos = archive(tmp_path / "a", MORNING, "rg" * 20)
    whole = record(bundle, tmp_path / "h.db", photos, regions=regions, adapt="off")
    events, totals = history(whole), history(whole, by="hour")

    def left(megabytes=1000.0, days_later=0):
        file = shutil.copyfile(whole, tmp_path / "copy.db")
        with closing(sqlite3.connect(file)) as connection, connection:
            upkeep.drop_the_old(connection, round(1000 * time.time()) + days_later * 86_400_000, 400)
            upkeep.shed_beyond(connection, 1e6 * megabytes)
        assert file.stat().st_size <= 1e6 * megabytes
        with open_history(file) as opened:
            pictures = sum(bool(opened.picture(each["id"])) for each in events)
        return pictures, len(history(file)), history(file, by="hour")

    assert left(days_later=29) == (1600, 1600, totals)
    assert left(days_later=31) == (0, 1600, totals) and left(days_later=401) == (0, 0, totals)
    assert 0 < left(1)[0] < 1600 and left(1)[1:] == (1600, totals)
    assert left(0.25)[0] == 0 < left(0.25)[1] < 1600 and left(0.25)[2] == totals
    _, _, latest = left(0.09)
    assert (
        latest[-80:] == totals[-80:]
        and len(latest) < len(totals)
        and "none" not in {e["label"] for e in latest}
    )
    assert record(bundle, tmp_path / "small.db", photos, regions=regions, history_mb=1).stat().st_size <= 1e6


def test_a_kill_loses_at_most_a_second_and_the_next_start_closes_what_was_open(bundle, tmp_path):
    file, view = tmp_path / "h.db", film(tmp_path / "view.jpg", picture("red"))
    with mjpeg_camera(view) as camera:
        command = bundle, camera.url, *SMALL, "--history", file, "--events", "--http", 0, "--debounce", 0.1
        with Service(*command) as service:
            wait_for(service.lines)
            film(view, picture("blue"))
            wait_for(
                lambda: service.get("history")[0] == 200 and len(json.loads(service.get("history")[1])) == 2
            )
            red, blue = wait_for(lambda: (found := history(file))[1]["duration_s"] > 1 and found)
            assert (red["end"], blue["end"]) == (blue["start"], None)
            assert [red["id"], red["id"], blue["id"]] == [line["id"] for line in service.lines()]
            assert service.get("history?format=csv&by=day&label=red")[1].count(b",red,1,") == 1
            assert service.get("history?from=soon")[0] == 400 and not history(file, gaps=True)
            with pytest.raises(GearshiftError, match="a service is recording"):
                record(
                    bundle, file, write_image(tmp_path / "now.png", picture("green")), camera=red["camera"]
                )
            last_seen = history(file)[1]["start"] + history(file)[1]["duration_s"]
        killed = time.time()
        assert last_seen - 0.002 <= history(file)[1]["end"] <= killed
        with Service(*command) as service:
            wait_for(lambda: len(history(file)) == 3)
            assert service.get(f"picture?event={red['id']}")[1][:2] == b"\xff\xd8"
            assert service.stop() == 0
    _, closed, again = history(file)
    assert last_seen - 0.002 <= closed["end"] <= killed < again["start"] <= again["end"]
    gaps = [(closed["end"], again["start"]), (again["end"], None)]
    assert brief(history(file, gaps=True), "start", "end") == [pytest.approx(gap, abs=0.3) for gap in gaps]
    assert {each["reason"] for each in history(file, gaps=True)} == {"gearshift was not running."}
    assert sorted(path.name for path in tmp_path.glob("h.db-*")) == []


def test_a_locked_file_shows_in_health_and_loses_nothing(bundle, tmp_path):
    file, view = tmp_path / "h.db", film(tmp_path / "view.jpg", picture("red"))
    with (
        mjpeg_camera(view) as camera,
        Service(bundle, camera.url, *SMALL, "--history", file, "--events", "--http", 0) as service,
    ):
        wait_for(lambda: service.lines() and history(file))
        with closing(sqlite3.connect(file, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            film(view, picture("blue"))
            wait_for(lambda: len(service.lines()) == 3 and b"locked" in service.get("health")[1])
            assert service.get("health")[0] == 503 and len(history(file)) == 1
        wait_for(lambda: service.get("health")[0] == 200)
        assert brief(history(file), "label") == [("red",), ("blue",)]
        for path in tmp_path.glob("h.db*"):
            path.unlink()
        wait_for(lambda: file.exists() and file.stat().st_size and b"blue" in service.get("history")[1])


def test_a_full_disk_costs_no_answer_and_what_waited_is_written_later(bundle, tmp_path, monkeypatch, cli):
    photos = archive(tmp_path / "a", MORNING, "rg" * 20)
    put_rows, tries = upkeep.put_rows, Counter()

    def filling(connection, rows):
        tries["all"] += 1
        connection.execute(f"PRAGMA max_page_count = {1 if tries['all'] <= tries['failing'] else 9999}")
        put_rows(connection, [*rows, upkeep.Setting("ballast", "x" * 9999)])

    monkeypatch.setattr(upkeep, "put_rows", filling)
    tries["failing"] = 99
    done = cli("run", bundle, photos, *SMALL, "--history", tmp_path / "h.db")
    assert (done.code, len(done.out.splitlines())) == (1, 40) and "disk is full" in done.err

    tries.update(all=-tries["all"], failing=-98)
    monkeypatch.setattr(writer, "BEAT_S", 0.001)
    done = cli("run", bundle, photos, *SMALL, "--history", tmp_path / "h.db")
    assert done.code == 0 and "disk is full" in done.err and len(history(tmp_path / "h.db")) == 40


@pytest.mark.slow
def test_a_second_service_records_only_once_the_first_has_stopped(bundle, tmp_path):
    file = tmp_path / "h.db"
    with mjpeg_camera(film(tmp_path / "view.jpg", picture("red"))) as camera:
        command = bundle, camera.url, *SMALL, "--history", file, "--events", "--http", 0
        with Service(*command) as first:
            wait_for(lambda: first.lines() and history(file))
            with Service(*command) as second:
                wait_for(lambda: second.lines() and b"another service" in second.get("health")[1])
                assert first.stop() == 0
                wait_for(lambda: len(history(file)) == 2)
                assert second.stop() == 0
    earlier, later = history(file)
    assert earlier["end"] <= later["start"]
