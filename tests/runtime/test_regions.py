"""Regions, rotation and motion."""

import json
import os
import subprocess

import numpy as np
import pytest
from helpers import picture, write_image, write_video
from servers import GEARSHIFT

from gearshift.devices.regions import regions_of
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
def test_a_bad_view_is_refused(cli, bundle, tmp_path, flags, message):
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


CLEAN = "name,x,y,w,h\nleft,0,0,80,60\nright bay,0.5,0,0.5,1\n"


@pytest.fixture
def run_with(cli, bundle, tmp_path):
    def run(text, *flags):
        (path := tmp_path / "bays.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        image = write_image(tmp_path / "a.png", HALVES)
        return cli("run", bundle, image, "--gear", "r16-fp32", "--regions", path, "--jsonl", "-", *flags)

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,,\r\n\r\n",
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        'X, Y, Width, Height, Name, note\n0, 0, 80.0, 60, "left", a\n.5, 0, .5, 1, right bay',
    ],
)
def test_a_file_of_regions_as_people_save_it(run_with, text):
    lines = map(json.loads, run_with(text).out.splitlines())
    assert [(line["region"], line["label"]) for line in lines] == [("left", "red"), ("right bay", "blue")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.partition("\n")[2], "needs the header name,x,y,w,h"),
        (CLEAN.partition("\n")[0], "has no regions"),
        (CLEAN + "left,1,1,5,5", "line 4: there is already a region 'left'"),
        (CLEAN + "a,1,one,5,5", "line 4: y is 'one'"),
        (CLEAN + "a,1,1,5", "line 4: h is ''"),
        (CLEAN + "a,0,5,0,5,0,1,0,1", "more cells than headings"),
        (CLEAN + 'a,"1,024",0,5,5', "could be 1024"),
        (CLEAN + "a,1,1,0,5", "above zero"),
        (CLEAN + "a,150,1,50,5", "reaches outside"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        pytest.param(CLEAN + "".join(f"{at},0,0,9,9\n" for at in range(255)), "up to 256", id="257"),
    ],
)
def test_a_mistake_in_the_file_is_named(run_with, text, message):
    done = run_with(text)
    assert (done.code, done.out) == (1, "") and message in done.err


def test_a_camera_takes_256_regions(run_with):
    assert len(run_with(CLEAN + "".join(f"{at},0,0,9,9\n" for at in range(254))).out.splitlines()) == 256


def test_more_states_than_the_limit_are_refused_before_any_frame(bundle, tmp_path):
    videos = [write_video(tmp_path / f"{at}.avi", [HALVES]) for at in range(17)]
    classifier = Classifier(bundle, realtime=True, regions={str(at): (0, 0, 9, 9) for at in range(256)})
    with pytest.raises(GearshiftError, match=r"4,352 regions in all.*at most 4,096"):
        next(classifier.stream(*videos))


def test_names_stay_utf8_whatever_the_terminal(bundle, tmp_path):
    image = write_image(tmp_path / "a.png", picture("red"))
    plain = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONUNBUFFERED": "1"}
    command = [GEARSHIFT, "run", bundle, image, "--region", "Zoë=0,0,9,9", "--jsonl", "-"]
    assert json.loads(subprocess.run(command, env=plain, capture_output=True).stdout)["region"] == "Zoë"


def test_a_region_or_a_box_is_seen_whole_though_the_model_crops_a_whole_picture(bundle):
    edges = picture("red", size=(40, 80))
    frame = np.hstack([edges, picture("blue", size=(40, 40)), edges])
    with Classifier(bundle) as whole, Classifier(bundle, regions={"all": (0, 0, 1, 1)}) as in_regions:
        assert whole(frame).label == "blue"
        assert in_regions(frame).label == whole.classify(frame, [(0, 0, 200, 40)])[0].label == "red"


@pytest.mark.parametrize(
    ("rows", "read"),
    [
        ("a,0,0,40,60\nb,40,0,40,60\nTotal,40,0,80,120", {"a": (0, 0, 40, 60), "b": (40, 0, 40, 60)}),
        ("a,0,0,40,60\nb,0,0,40,60\nc,0,0,40,60\nSumme,0,0,120,180", dict.fromkeys("abc", (0, 0, 40, 60))),
        (
            "a,0,0,.5,.5\nb,0,0,.5,.5\nwhole,0,0,1,1",
            dict.fromkeys("ab", (0, 0, 0.5, 0.5)) | {"whole": (0, 0, 1, 1)},
        ),
        ("a,0,0,40,60\nTOTAL,,,40,60", {"a": (0, 0, 40, 60)}),
        ("a,-0.005,0.2,1.01,0.5", {"a": (0, 0.2, 1, 0.5)}),
        ("a,0.000,0.000,1.000,1.000", {"a": (0, 0, 1, 1)}),
        ("a,1.200,20.500,300.000,40.000", {"a": (1.2, 20.5, 300, 40)}),
        ("a,1.200,20,300,40", "could be 1200 or 1.2"),
        ("a,0,0,1.200,1.000", "could be 1200|reaches outside"),
        ("a,0.1,0.2,300,0.5", "mixes pixels and fractions"),
        ("a,0.5,0,0.8,1", "reaches outside"),
        ("a,0,0,40,60\nTotal,0,0,80,60", "may be a sum"),
    ],
)
def test_a_spreadsheets_numbers_are_read_as_meant_or_refused(tmp_path, rows, read):
    (file := tmp_path / "regions.csv").write_text(f"name,x,y,w,h\n{rows}")
    if isinstance(read, str):
        with pytest.raises(GearshiftError, match=read):
            regions_of(file)
    else:
        assert {name: region.box for name, region in regions_of(file).items()} == read


def test_a_detectors_fractions_may_overhang_the_frame(bundle):
    [result] = Classifier(bundle).classify(picture("red", size=(100, 200)), [(-0.005, 0.2, 1.01, 0.5)])
    assert result.box == (0, 20, 200, 50)
