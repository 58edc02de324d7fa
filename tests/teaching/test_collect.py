import json
import tracemalloc
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import LABELS, film, picture, strange, write_image, write_photos, write_video
from servers import free_port, mjpeg_camera

from gearshift.runtime import Classifier, GearshiftError
from gearshift.teaching import collect, sample_pool, teach


def test_the_first_picks_are_varied_and_later_ones_copy_nothing(bundle, cli, tmp_path):
    scenes = ["red"] * 60 + ["green"] * 2 + ["red"] * 30 + ["blue"]
    frames = [np.hstack([picture(each, at), picture("red", 999)]) for at, each in enumerate(scenes)]
    video, out = write_video(tmp_path / "a.avi", frames), tmp_path / "e"
    (regions := tmp_path / "r.csv").write_text(
        "name,x,y,w,h,model\n../left,0,0,80,60,\nstill,80,0,80,60,door\n"
    )
    command = "collect", bundle, video, "--out", out, "--regions", regions, "--json"
    first = json.loads(cli(*command, "--count", 4).out)
    assert {scenes[each["frame"]] for each in first if each["region"] == "../left"} == set(LABELS)
    assert sorted(out.glob("[!.]*/*")) == sorted(out / each["file"] for each in first)
    assert {(Path(each["file"]).parent.name, each["source"]) for each in first} == {
        ("_unlabelled", str(video))
    }

    (out / "x").mkdir()
    (out / first[0]["file"]).rename(out / "x/renamed.jpg")
    done = cli(*command, "--count", 200)
    seen = Counter((each["region"], each["frame"]) for each in first + json.loads(done.out))
    assert max(seen.values()) == 1 and len(seen) == len(scenes) + 1 and "Only 90 crops differ" in done.err


def test_once_taught_it_picks_what_is_doubtful_or_unknown(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(sample_pool, "SAMPLED", 20)  # so that they are not in the sample by luck
    examples = write_photos(tmp_path / "e", each=30)
    teach(bundle, examples, tmp_path / "b")
    for seed in range(100, 300):
        write_image(tmp_path / "frames" / f"{seed}.png", picture(LABELS[seed % 3], seed))
    write_image(tmp_path / "frames/150-strange.png", strange())
    write_image(tmp_path / "frames/250-between.png", picture(["red", "blue"]))
    picked = collect(tmp_path / "b", tmp_path / "frames", out=examples, count=10)
    reasons = {Path(each["source"]).stem: each["reason"] for each in picked}
    assert reasons["150-strange"] == "unknown" and reasons["250-between"] != "typical"
    assert list(reasons.values()).count("typical") == 3 and len(reasons) == 10


def test_memory_does_not_grow_with_what_is_watched(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(sample_pool, "SAMPLED", 20)
    monkeypatch.setattr(sample_pool, "HARDEST", 5)
    noise, peaks = np.random.default_rng(0), []
    for count in (40, 40, 400):
        frames = [
            picture("red", seed) + noise.integers(0, 20, (60, 80, 3), np.uint8) for seed in range(count)
        ]
        video = write_video(tmp_path / f"{len(peaks)}.avi", frames)
        tracemalloc.start()
        collect(bundle, video, out=tmp_path / str(len(peaks)), count=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 500_000  # keeping them all would take 2 MB


def test_a_camera_is_watched_for_a_while(bundle, tmp_path):
    with mjpeg_camera(film(tmp_path / "view.jpg", picture("red")), "s3cret") as camera:
        [picked] = collect(bundle, camera.url, out=tmp_path / "e", seconds=0.5)
    assert "s3cret" not in json.dumps(picked) and (tmp_path / "e" / picked["file"]).exists()
    with pytest.raises(GearshiftError, match=r"gave no picture.*refuse"):
        collect(bundle, f"http://127.0.0.1:{free_port()}/", out=tmp_path / "e", seconds=0.5)


def test_both_states_of_a_small_lamp_are_offered_once(bundle, tmp_path):
    noise, scene = np.random.default_rng(0), picture("green", size=(360, 640))
    for at in range(12):
        frame = (scene + noise.normal(0, 3, scene.shape)).clip(0, 255).astype(np.uint8)
        if at in (5, 6, 9):
            frame[100:105, 300:305] = 255
        write_image(tmp_path / f"frames/{at:02}.png", frame)
    assert [each["frame"] for each in collect(bundle, tmp_path / "frames", out=tmp_path / "e")] == [0, 5]
    assert not collect(bundle, tmp_path / "frames", out=tmp_path / "e")


def test_a_lamp_is_offered_from_a_large_frame_with_a_clock(bundle, tmp_path):
    for at in range(16):
        frame = np.full((1080, 1920, 3), 60, np.uint8)
        cv2.putText(frame, f"{at:02}", (20, 40), 0, 0.8, (255, 255, 255), 2)
        frame[500:505, 900:905, 2] = 255 if at == 13 else 60
        write_image(tmp_path / f"frames/{at:02}.jpg", frame)
    assert 13 in [each["frame"] for each in collect(bundle, tmp_path / "frames", out=tmp_path / "e", count=3)]


def test_infrared_is_unknown_and_asked_for_until_it_is_taught(bundle, tmp_path):
    def scene(level, seed, is_night):
        day = np.uint8(picture("red", seed) // 16 + level)
        night = day[..., [1, 1, 1]] + np.uint8([2, 0, 3])
        night[:2, :12] = 0, 255, 255  # the camera's clock
        return night if is_night else day

    def teach_and_try(is_night):
        for label, level in levels.items():
            for seed in range(8):
                write_image(tmp_path / f"e/{label}/{seed}-{is_night}.png", scene(level, seed, is_night))
        teach(bundle, tmp_path / "e", tmp_path / "b", false_alarms=0.001)
        with Classifier(tmp_path / "b") as classifier:
            return [classifier(scene(levels["full"], 99, night)).ood for night in (False, True)]

    levels = {"empty": 40, "full": 180}
    assert teach_and_try(False) == [False, True]
    write_image(tmp_path / "night/a.png", scene(180, 3, True))
    [picked] = collect(tmp_path / "b", tmp_path / "night", out=tmp_path / "e", count=1)
    assert picked["reason"] == "unknown"
    assert teach_and_try(True) == [False, False]
