"""`eval --truth`: a camera's frames in time order."""

import json
import tracemalloc

import numpy as np
import pytest
from helpers import picture, write_image, write_video

from gearshift.calibration import evaluate
from gearshift.runtime import GearshiftError

JUST_RED, JUST_GREEN = ["red"] * 5 + ["green"] * 4, ["red"] * 4 + ["green"] * 5
FIRST = "9 at 2024-01-31_12_00_00"
REGIONS = {"left": (0, 0, 80, 60), "right": (80, 0, 80, 60)}
# What each region shows, and what the truth calls it.
LEFT = [("red", "red")] * 2 + [("red", "blue")] + [("blue", "blue")] * 3
RIGHT = [
    ("green", "green"),
    ("red", "green"),
    ("green", ""),
    ("green", "Green"),
    ("green", "red"),
    ("green", "green"),
]


@pytest.fixture
def site(tmp_path):
    """Names that sort against the order of their times."""
    rows = ["Frame;right;notes;left"]
    for minute, (left, right) in enumerate(zip(LEFT, RIGHT, strict=True)):
        name = f"{9 - minute} at 2024-01-31_12_{5 * minute:02}_00.png"
        write_image(tmp_path / "frames" / name, np.hstack([picture(left[0]), picture(right[0])]))
        rows.append(f"{name};{right[1]};;{left[1]}")
    (tmp_path / "truth.csv").write_text("\r\n".join([*rows, "elsewhere.png;red;;red"]), "utf-8-sig")
    (tmp_path / "regions.csv").write_text("name,x,y,w,h\nleft,0,0,80,60\nright,80,0,80,60")
    return tmp_path


def test_answers_and_events_are_scored(cli, bundle, site):
    flags = "--truth", site / "truth.csv", "--regions", site / "regions.csv", "--gear", "r16-fp32"
    summary = json.loads(cli("eval", bundle, site / "frames", *flags, "--json").out)
    [gear] = summary["gears"]
    assert summary["images"] == 11 and gear["accuracy"] == gear["adapted"]["accuracy"] == 8 / 11
    assert gear["precision"] == {"red": 0.5, "green": 0.75, "blue": 1}
    assert gear["after_a_change"] == {"raw": 1 / 3, "adapted": 1 / 3}
    assert gear["events"] == {"true": 5, "missed": 1, "false": 1, "delay_s": 75, "delay_frames": 0.25}
    assert "mean delay" in cli("eval", bundle, site / "frames", *flags, "--report", site / "a.html").out
    assert "12_05_00.png right" in (site / "a.html").read_text()


def test_a_videos_frames_go_by_number_and_are_adapted(bundle, tmp_path):
    video = write_video(tmp_path / "a.avi", [picture(JUST_RED)] * 20 + [picture(JUST_GREEN)])
    (tmp_path / "truth.csv").write_text("frame,label\n" + "".join(f"{at},red\n" for at in range(21)))
    [gear] = evaluate(bundle, video, truth=tmp_path / "truth.csv", gear="r64-fp32")["gears"]
    assert (gear["accuracy"], gear["adapted"]["accuracy"]) == (20 / 21, 1)
    assert gear["events"]["delay_s"] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,top\na,red", "needs the header frame,left,right"),
        ("frame,left\na,pink", "line 2: 'pink' is no class"),
        (f"frame,left\n{FIRST}.png,red\n{FIRST},red", "each line needs a frame of its own"),
        (f"frame,left\n{FIRST},red\ntypo.png,red", r"1 lines .* match no frame .*line 3 has 'typo.png'"),
        ("frame,left,left\na,red,red", "two columns named 'left'"),
        ("frame,left\na,red", "labels no frame"),
    ],
)
def test_a_bad_truth_file_is_one_message(bundle, site, text, message):
    (site / "truth.csv").write_text(text)
    with pytest.raises(GearshiftError, match=message):
        evaluate(bundle, site / "frames", truth=site / "truth.csv", regions=REGIONS)


@pytest.mark.parametrize("source", ["a.avi", "frames"])
def test_frame_numbers_match_with_or_without_their_zeros(bundle, tmp_path, source):
    write_video(tmp_path / "a.avi", [picture("red")] * 4)
    for number in range(4):
        write_image(tmp_path / f"frames/{number:02}.png", picture("red"))
    (truth := tmp_path / "truth.csv").write_text("frame,label\n0,red\n1.0,red\n002,blue\n003,blue\n")
    summary = evaluate(bundle, tmp_path / source, truth=truth, gear="r16-fp32")
    assert (summary["images"], summary["gears"][0]["accuracy"]) == (4, 0.5)
    truth.write_text("frame,label\n1,red\n2,red\n3,red\n4,red\n")  # counted from 1
    with pytest.raises(GearshiftError, match="match no frame"):
        evaluate(bundle, tmp_path / source, truth=truth, gear="r16-fp32")


@pytest.mark.slow
def test_a_long_truth_file_takes_little_more_memory_than_its_size(bundle, tmp_path):
    video, truth = write_video(tmp_path / "a.avi", [picture("red")] * 2), tmp_path / "truth.csv"
    peaks = []
    for rows in (2, 2, 50_000):
        truth.write_text("frame,label\n" + "".join(f"{frame},red\n" for frame in range(rows)))
        tracemalloc.start()
        evaluate(bundle, video, truth=truth, gear="r16-fp32")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 3 * truth.stat().st_size
