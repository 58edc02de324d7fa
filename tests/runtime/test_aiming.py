"""Regions, rotation and motion."""

import json

import numpy as np
import pytest
from helpers import picture, write_image, write_video

from gearshift.runtime import Classifier, GearshiftError

HALVES = np.hstack([picture("red"), picture("blue")])  # 160 x 60


def test_each_region_has_its_own_answer_and_state(cli, bundle, tmp_path):
    video = write_video(tmp_path / "a.avi", [HALVES] * 8)
    flags = "--region", "left=0,0,80,60", "--region", "right = .5, 0, .5, 1"
    lines = [json.loads(line) for line in cli("run", bundle, video, *flags, "--jsonl", "-").out.splitlines()]
    assert [(line["region"], line["label"]) for line in lines] == [("left", "red"), ("right", "blue")] * 8
    alone = Classifier(bundle, regions={"right": (80, 0, 80, 60)}).stream(video)
    assert [line["score"] for line in lines[1::2]] == [result.score for result in alone]


@pytest.mark.parametrize(("rotate", "label"), [(90, "red"), (270, "blue")])
def test_regions_lie_in_the_turned_frame(bundle, tmp_path, rotate, label):
    classifier = Classifier(bundle, rotate=rotate, regions={"top": (0, 0, 60, 80)})
    assert classifier(HALVES).label == label
    assert next(classifier.stream(write_image(tmp_path / "a.png", HALVES))).label == label


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--region a=100,0,61,60", "reaches outside"),
        ("--region a=0,0,0,5", "above zero"),
        ("--region a=-1,0,5,5", "negative"),
        ("--region a=1,2,3", "X,Y,W,H"),
        ("--region a=0,0,nan,5", "X,Y,W,H"),
        ("--region 0,0,5,5", "NAME=X,Y,W,H"),
        ("--region a=0,0,5,5 --region a=5,5,5,5", "a name of its own"),
        ("--rotate 45", "90, 180 or 270"),
    ],
)
def test_a_bad_aim_is_refused(cli, bundle, tmp_path, flags, message):
    done = cli("run", bundle, write_image(tmp_path / "a.png", HALVES), *flags.split())
    assert (done.code, done.out) == (1, "") and message in done.err


def test_a_call_takes_one_region(bundle):
    with pytest.raises(GearshiftError, match="takes one region"):
        Classifier(bundle, regions={"a": (0, 0, 1, 1), "b": (0, 0, 1, 1)})(HALVES)


def test_motion_skips_noise_but_not_a_small_visitor(bundle, tmp_path):
    random, scene = np.random.default_rng(0), picture("green", size=(240, 320))
    frames = [(scene + random.normal(0, 6, scene.shape)).clip(0, 255).astype(np.uint8) for _ in range(100)]
    for frame in frames[80:]:
        frame[100:116, 20:36] = (0, 0, 255)
    video = write_video(tmp_path / "a.avi", frames, fps=10)
    halves = {"left": (0, 0, 0.5, 1), "right": (0.5, 0, 0.5, 1)}
    results = list(Classifier(bundle, gear="r16-fp32", motion=True, regions=halves).stream(video))
    left, right = ([result.frame for result in results if result.region == name] for name in halves)
    assert right == [*range(11), 60]  # a second to settle, then the recheck
    assert left == [*right, *range(80, 91)]
