"""Streaming LAME and TACT through the Classifier."""

import json

import numpy as np
import pytest
from helpers import LABELS, picture, write_image, write_video
from torch import nn

from gearshift.export import export
from gearshift.runtime import Classifier, GearshiftError, inspect

NEARLY_RED = ["red"] * 4 + ["green"] * 5  # green to the network, but only just
STILL = [picture(["red"] * 5 + ["green"] * 4)] * 6 + [picture(NEARLY_RED)]
MIXED = [picture([LABELS[seed // 4 % 3], LABELS[seed % 3]], seed) for seed in range(24)]


def scores(classifier, frames, camera="a"):
    return [classifier(frame, camera=camera).top for frame in frames]


@pytest.fixture(params=["cpu", "tensorrt"])
def classifier(request, bundle):
    if request.param == "tensorrt":
        request.getfixturevalue("gpu")  # the stand-in
    with Classifier(bundle, backend=request.param, macs=1e7) as classifier:
        yield classifier


def test_auto_adapts_cameras_and_videos_but_not_stills(bundle, classifier, tmp_path):
    assert [classifier(frame).label for frame in STILL][-1] == "green"
    last = [classifier(frame, camera="a") for frame in STILL][-1]
    assert (last.label, last.raw_label, last.source, last.frame) == ("red", "green", "a", 6)
    video = write_video(tmp_path / "a.avi", STILL)
    assert list(classifier.stream(video))[-1].label == "red"
    assert list(Classifier(bundle, backend="cpu", batch=4).stream(video))[-1].label == "red"

    for number, frame in enumerate(STILL):
        write_image(tmp_path / "stills" / f"{number}.png", frame)
    assert list(classifier.stream(tmp_path / "stills"))[-1].label == "green"
    assert (
        list(Classifier(bundle, backend="cpu", adapt="stream").stream(tmp_path / "stills"))[-1].label == "red"
    )


def test_each_video_starts_afresh(classifier, tmp_path):
    first, second = write_video(tmp_path / "a.avi", STILL), write_video(tmp_path / "b.avi", STILL[-1:])
    assert list(classifier.stream(first, second))[-1].label == "green"


def test_a_prefix_gives_a_prefix_and_a_reset_starts_again(classifier):
    whole = scores(classifier, MIXED)
    assert scores(classifier, MIXED[:9]) != whole[:9]
    classifier.reset("a")
    assert scores(classifier, MIXED[:9]) == whole[:9]


def test_interleaved_cameras_get_exactly_their_own_answers(classifier):
    alone = scores(classifier, MIXED, "alone"), scores(classifier, MIXED[::-1], "alone too")
    pairs = [
        (classifier(a, camera="a").top, classifier(b, camera="b").top)
        for a, b in zip(MIXED, MIXED[::-1], strict=True)
    ]
    assert tuple(map(list, zip(*pairs, strict=True))) == alone


def test_black_frames_get_their_own_answer_and_leave_no_trace(classifier):
    black, expected = np.zeros((60, 80, 3), np.uint8), scores(classifier, MIXED, "clean")
    scores(classifier, MIXED[:12])
    assert scores(classifier, [black] * 5) == [classifier(black).top] * 5
    assert scores(classifier, MIXED[12:]) == expected[12:]


def test_a_gear_change_keeps_what_is_known_of_classes(classifier):
    scores(classifier, STILL[:-1])
    classifier.set_budget(macs=1e6)
    result = classifier(STILL[-1], camera="a")
    assert (result.gear, result.raw_label, result.label) == ("r16-fp32", "green", "red")


def test_a_gear_change_clears_what_is_known_of_features(bundle):
    """TACT holds nothing else, so after a change it must answer as on a first frame."""
    with Classifier(bundle, adapt="tact") as changed, Classifier(bundle, adapt="tact", macs=2e6) as fresh:
        scores(changed, MIXED)
        changed.set_budget(macs=2e6)
        first, second = scores(fresh, [MIXED[1], MIXED[2]])
        assert scores(changed, [MIXED[1]]) == [first]
        assert scores(fresh, [MIXED[2]], "another") != [second]  # and the prototypes do run on


@pytest.mark.parametrize("augment", ["light", "colour", "pose"])
def test_tact_answers_each_frame_and_reports_the_raw_label(bundle, gpu, augment):
    options = {"gear": "r64-fp32", "adapt": "tact", "views": 3, "augment": augment}
    with Classifier(bundle, backend="cpu", **options) as cpu, Classifier(bundle, **options) as stand_in:
        plain = Classifier(bundle, backend="cpu", gear="r64-fp32")
        for frame in MIXED[:6]:
            result = cpu(frame)
            assert result.raw_index == plain(frame).index
            assert dict(stand_in(frame).top) == pytest.approx(dict(result.top), abs=1e-4)
        assert any(abs(each.score - each.raw_score) > 1e-3 for each in map(cpu, MIXED))


def test_tacts_views_count_in_the_budget(cli, bundle, cache):
    cli("build", bundle, "--adapt", "tact", "--views", 31)
    plain = max(gear["latency_ms"] for gear in inspect(bundle)["gears"])
    assert max(json.loads(path.read_text())["latency_ms"] for path in cache.glob("*.latency")) > 5 * plain
    macs = {gear["name"]: gear["macs"] for gear in inspect(bundle)["gears"]}["r256-fp32"]
    for views, gear in ((2, "r256-fp32"), (3, "r64-fp32")):
        assert Classifier(bundle, adapt="tact", views=views, macs=3 * macs).gear == gear


def test_tact_needs_a_linear_head(tmp_path):
    export(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), tmp_path / "b", resolutions=[8])
    with pytest.raises(GearshiftError, match="does not end in a linear head"):
        Classifier(tmp_path / "b", adapt="tact")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adapt": "stream", "batch": 4}, "Drop --batch"),
        ({"views": 4}, "Add --adapt tact"),
        ({"adapt": "tact", "views": 0}, "--views must be"),
        ({"adapt": "tact", "augment": "blur"}, "no augmentation 'blur'"),
    ],
)
def test_settings_that_do_not_go_together(bundle, options, message):
    with pytest.raises(GearshiftError, match=message):
        Classifier(bundle, **options)


def test_eval_compares_the_adapters(cli, bundle, tmp_path):
    shades = {"red": [STILL[-1]] * 3 + [STILL[0]] * 9}
    for colour in LABELS:
        for number, shade in enumerate(shades.get(colour, [picture(colour)] * 12)):
            write_image(tmp_path / "photos" / colour / f"{number}.png", shade)
    command = "eval", bundle, tmp_path / "photos", "--gear", "r16-fp32", "--run-length", 12, "--views", 2
    accuracy = {row["name"]: row["accuracy"] for row in json.loads(cli(*command, "--json").out)["adapters"]}
    assert list(accuracy) == ["off", "stream", "lame", "tact"]
    assert min(accuracy["stream"], accuracy["lame"]) > accuracy["off"] + 0.02
    assert "in runs of 12" in cli(*command, "--report", tmp_path / "a.html").out
    assert "Adapters on r16-fp32" in (tmp_path / "a.html").read_text()
