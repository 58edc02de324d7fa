"""Events and snapshots, from videos."""

import errno
import json
import os
import re
import time
from itertools import groupby

import cv2
import pytest
from helpers import edit_manifest, film, picture, strange, write_image, write_video
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from servers import Service, mjpeg_camera, wait_for

from gearshift.runtime import inspect, run


def clip(path, *scenes):
    """Scenes of (colour, frames), at 10 frames a second."""
    frames = [strange(1) if name == "?" else picture(name) for name, count in scenes for _ in range(count)]
    return write_video(path / "clip.avi", frames, fps=10)


@pytest.fixture
def events(cli, bundle):
    def of(video, *flags, bundle=bundle):
        done = cli("run", bundle, video, "--gear", "r64-fp32", "--events", "--jsonl", "-", *flags)
        assert done.code == 0, done.err
        return [json.loads(line) for line in done.out.splitlines()]

    return of


def brief(events):
    return [(event["event"], event["label"]) for event in events]


def test_a_label_starts_and_ends_once_through_flicker(events, tmp_path):
    video = clip(tmp_path, ("red", 10), ("green", 2), ("red", 10), ("blue", 10))
    found = events(video, "--adapt", "off")
    assert brief(found) == [("start", "red"), ("end", "red"), ("start", "blue"), ("end", "blue")]
    assert [(event["frame"], event["time"]) for event in found] == [(0, 0), (21, 2.1), (22, 2.2), (31, 3.1)]
    assert found[1]["duration_s"] == 2.1 and "duration_s" not in found[0]
    assert ("start", "green") in brief(events(video, "--adapt", "off", "--debounce", 0))


def test_a_short_visit_survives_the_adapter(events, tmp_path):
    video = clip(tmp_path, ("red", 60), ("green", 8), ("red", 30))
    assert brief(events(video, "--ignore", "red")) == [("start", "green"), ("end", "green")]


def test_motion_changes_no_event(events, tmp_path):
    video, flags = (
        clip(tmp_path, ("red", 30), ("green", 40), ("red", 80)),
        ("--adapt", "off", "--debounce", 2),
    )
    assert events(video, *flags, "--motion") == events(video, *flags) != []


def test_one_photo_is_an_event(cli, bundle, photos):
    done = cli("run", bundle, photos / "red/00.png", photos / "blue/00.png", "--events")
    assert re.findall(r"and 1 more #(\d)  (\w+) started", done.out) == [("0", "red"), ("1", "blue")]


def test_doubtful_answers_make_no_event(events, tmp_path):
    video = clip(tmp_path, (["red", "green", "blue"], 10))
    assert events(video, "--min-score", 0.95) == []
    assert len(events(video, "--min-score", 0.1)) == 2


def test_unknown_is_a_label(events, guarded, tmp_path):
    video = clip(tmp_path, ("?", 10))
    assert brief(events(video, bundle=guarded)) == [("start", "unknown"), ("end", "unknown")]
    assert events(video, "--ignore", "unknown", bundle=guarded) == []


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.sampled_from(["red", "green", "blue"]), st.integers(1, 14)), min_size=1, max_size=6)
)
def test_starts_and_ends_pair_up_and_no_long_scene_is_missed(events, tmp_path, scenes):
    found = events(clip(tmp_path, *scenes), "--adapt", "off", "--ignore", "blue")
    starts, ends = found[::2], found[1::2]
    assert brief(starts) == [("start", event["label"]) for event in ends]
    assert all(start["frame"] <= end["frame"] for start, end in zip(starts, ends, strict=True))
    runs = [(name, sum(count for _, count in same)) for name, same in groupby(scenes, lambda scene: scene[0])]
    assert {name for name, count in runs if count > 7} - {"blue"} <= {event["label"] for event in starts}


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--ignore rde", "no such label"), ("--min-score 50", "0 to 1"), ("--debounce -1", "0 to 3600")],
)
def test_bad_rules_are_refused(cli, bundle, photos, flags, message):
    assert message in cli("run", bundle, photos, "--events", *flags.split()).err


def test_snapshots_are_crops_in_a_folder_that_eval_reads(cli, own_bundle, tmp_path):
    edit_manifest(own_bundle, lambda manifest: manifest.update(labels=["../x", "a/#", "<script>"]))
    video, folder = clip(tmp_path, ("red", 9), ("green", 9), ("blue", 9)), tmp_path / "deep" / "shots"
    run(own_bundle, video, snapshots=folder, regions={"../up": (0, 0, 40, 30)})
    files = list(folder.parent.rglob("*.jpg"))
    assert len(files) == 3 and all(file.parent.parent == folder for file in files)
    assert cv2.imread(str(files[0])).shape == (30, 40, 3)
    write_image(folder / "unknown" / "a.jpg", strange())
    summary = json.loads(cli("eval", own_bundle, folder, "--gear", "r64-fp32", "--json").out)
    assert summary["gears"][0]["accuracy"] == 1


def test_the_cap_drops_the_oldest_snapshots_and_nothing_else(bundle, tmp_path):
    folder = tmp_path / "shots"
    run(bundle, clip(tmp_path, ("red", 9)), snapshots=folder)
    [old] = folder.glob("red/*")
    (mine := folder / "green" / "mine.jpg").parent.mkdir()
    mine.write_bytes(bytes(100_000))
    cap = 2.8 * old.stat().st_size
    run(bundle, clip(tmp_path, *[("green", 9), ("blue", 9)] * 2), snapshots=folder, snapshots_mb=cap / 1e6)
    kept = set(folder.glob("*/*")) - {mine}
    assert mine.exists() and not old.parent.exists()
    assert len(kept) == 2 and sum(file.stat().st_size for file in kept) <= cap


def test_snapshots_that_the_user_sorted_are_never_deleted(bundle, tmp_path):
    folder = tmp_path / "shots"
    run(bundle, clip(tmp_path, ("red", 9), ("blue", 9)), snapshots=folder)
    [wrong], [right] = folder.glob("red/*"), folder.glob("blue/*")
    moved = wrong.rename(right.with_name(wrong.name))
    cap = 2.8 * right.stat().st_size
    run(bundle, clip(tmp_path, *[("green", 9), ("red", 9)] * 2), snapshots=folder, snapshots_mb=cap / 1e6)
    assert moved.exists() and not right.exists()


def test_forty_regions_that_change_at_once_keep_every_picture(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: time.sleep(0.002))
    regions = {f"bay{n}": (n, 0, 40, 30) for n in range(40)}
    options = {"gear": "r16-fp32", "adapt": "off", "debounce": 0, "regions": regions, "realtime": True}
    run(bundle, clip(tmp_path, ("red", 5), ("blue", 3)), snapshots=tmp_path / "shots", **options)
    assert [len(list(tmp_path.glob(f"shots/{label}/*"))) for label in ("red", "blue")] == [40, 40]


def test_a_snapshot_is_there_while_its_event_goes_on_and_gets_better(bundle, tmp_path):
    view, folder = film(tmp_path / "view.jpg", picture(["red", "red", "red", "green"])), tmp_path / "shots"
    flags = "--gear=r64-fp32", "--adapt=off", "--debounce=0", f"--snapshots={folder}"
    with mjpeg_camera(view) as camera, Service(bundle, camera.url, *flags) as service:
        [shot] = wait_for(lambda: list(folder.glob("red/*.jpg")))
        early, score = cv2.imread(str(shot)), service.lines()[0]["score"]
        film(view, picture("red"))
        wait_for(lambda: service.lines()[-1]["score"] > score)
        assert service.stop() == 0
    assert list(folder.glob("*/*")) == [shot]
    assert cv2.imread(str(shot))[..., 2].mean() > early[..., 2].mean() + 20


def test_a_camera_that_is_away_for_a_moment_keeps_its_event(bundle, tmp_path):
    flags = "--gear=r16-fp32", "--events", "--http=0"
    view = film(tmp_path / "view.jpg", picture("red"))
    with mjpeg_camera(view) as camera, Service(bundle, camera.url, *flags) as service:
        wait_for(service.lines)
        camera.kill()
        wait_for(lambda: "is offline" in service.log())
        camera.start()
        wait_for(lambda: "is online" in service.log())
        models = json.loads(service.get("health")[1])["models"]
        assert service.stop() == 0
        start, end = service.lines()
    assert brief([start, end]) == [("start", "red"), ("end", "red")] and start["id"] == end["id"]
    assert (
        models
        == {start["model"]: {"version": inspect(bundle)["version"]}}
        == {"colours": {"version": end["version"]}}
    )


def test_appending_starts_on_a_fresh_line_after_a_power_cut(bundle, tmp_path):
    (out := tmp_path / "out.jsonl").write_text('{"label": "red"}\n{"lab')
    run(bundle, clip(tmp_path, ("blue", 2)), jsonl=out, realtime=True)
    _, torn, *new = out.read_text().splitlines()
    assert torn == '{"lab' and {json.loads(line)["label"] for line in new} == {"blue"}


def test_a_full_disk_stops_the_snapshots_and_not_the_answers(cli, bundle, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    done = cli("run", bundle, clip(tmp_path, ("red", 9), ("blue", 9)), "--snapshots", tmp_path / "shots")
    assert (done.code, len(done.out.splitlines())) == (1, 18)
    assert "error: 2 items did not reach snapshots: No space left" in done.err
    assert not list((tmp_path / "shots").iterdir())


def test_a_file_of_results_is_replaced_only_by_results_and_appended_to_when_live(cli, bundle, tmp_path):
    video, out = clip(tmp_path, ("red", 3)), tmp_path / "out.jsonl"
    (tmp_path / "bad.mp4").write_text("no video")

    def lines_after(*arguments):
        cli("run", bundle, *arguments, "--jsonl", out)
        return len(out.read_text().splitlines())

    assert [lines_after(video), lines_after(video), lines_after(tmp_path / "bad.mp4")] == [3, 3, 3]
    assert lines_after(video, "--realtime") > 3
    assert lines_after(video, "--events") == 0
