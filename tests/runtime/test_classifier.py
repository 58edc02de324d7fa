import os
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from helpers import LABELS, picture, write_image, write_video
from PIL import Image

from gearshift.runtime import Classifier, GearshiftError


@pytest.fixture
def classifier(bundle):
    with Classifier(bundle, gear="r64-fp32") as classifier:
        yield classifier


@pytest.mark.parametrize("colour", ["red", "blue"])
def test_every_way_to_give_a_picture_gives_one_answer(classifier, tmp_path, colour):
    image = picture(colour)
    path = write_image(tmp_path / "a.png", image)
    strided = np.repeat(image, 2, 1)[:, ::2]
    results = [
        classifier(each)
        for each in (
            image,
            strided,
            path,
            str(path),
            Image.open(path),
            cv2.cvtColor(image, cv2.COLOR_BGR2BGRA),
        )
    ]
    assert {(result.label, result.score) for result in results} == {(colour, results[0].score)}
    [frame] = classifier.stream(write_video(tmp_path / "a.avi", [image]))
    assert (frame.label, frame.score) == (colour, pytest.approx(results[0].score, abs=0.01))


@pytest.mark.parametrize("batch", [1, 3, 36, 256])
def test_batches_match_single_calls(bundle, classifier, photos, batch):
    with Classifier(bundle, gear="r64-fp32", batch=batch) as batched:
        results = list(batched.stream(photos))
    assert [result.source for result in results] == sorted(map(str, photos.glob("*/*")))
    for result in results:
        alone = classifier(result.source)
        assert (result.index, result.score) == (alone.index, pytest.approx(alone.score, abs=1e-5))


def test_old_results_do_not_change(classifier):
    first = classifier(picture("red"))
    before = first.to_json()
    assert classifier(picture("green")).label == "green"
    assert first.to_json() == before


def test_threads_can_share_a_classifier(classifier):
    colours = LABELS * 20
    with ThreadPoolExecutor(4) as pool:
        assert [result.label for result in pool.map(classifier, map(picture, colours))] == colours


DOUBTFUL = ["red"] * 4 + ["green"] * 5  # green, but only just


def test_lame_corrects_a_doubtful_frame_even_in_a_short_last_batch(bundle, tmp_path):
    frames = [picture("blue", seed) for seed in range(8)] + [
        picture("red"),
        picture(DOUBTFUL),
        picture("red", 1),
    ]
    video = write_video(tmp_path / "a.avi", frames)
    with Classifier(bundle, adapt="lame", batch=8) as classifier:
        results = list(classifier.stream(video))
        assert classifier(picture(DOUBTFUL)).label == "green"  # a single call is a batch of one
    assert [result.frame for result in results] == list(range(11))
    assert [result.time for result in results] == pytest.approx(np.arange(11) / 30, abs=1e-3)
    assert [result.label for result in results] == ["blue"] * 8 + ["red"] * 3
    assert (results[9].raw_label, results[9].raw_index, results[9].index) == ("green", 1, 0)


def test_a_batch_never_spans_two_videos(bundle, tmp_path):
    red = write_video(tmp_path / "a.avi", [picture("red")] * 5)
    doubtful = write_video(tmp_path / "b.avi", [picture(DOUBTFUL)])
    assert list(Classifier(bundle, adapt="lame").stream(red, doubtful))[-1].label == "green"


def test_an_unreadable_image_does_not_stop_the_rest(bundle, tmp_path, caplog):
    for name in "ac":
        write_image(tmp_path / f"{name}.jpg", picture("red"))
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:700])
    results = []
    with pytest.raises(GearshiftError, match="1 of 3 files"):
        results.extend(Classifier(bundle, batch=16).stream(tmp_path))
    assert [result.frame for result in results] == [0, 2]
    assert "b.jpg" in caplog.text


def test_a_cut_off_video_gives_its_frames_then_says_so(classifier, tmp_path):
    video = write_video(tmp_path / "a.avi", [picture("red", seed) for seed in range(60)])
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    results = []
    with pytest.raises(GearshiftError, match=r"cut off after \d+ of 60"):
        results.extend(classifier.stream(video))
    assert len(results) > 20


def test_a_file_name_that_is_not_unicode(classifier, tmp_path):
    write_image(tmp_path / os.fsdecode(b"caf\xe9.png"), picture("red"))
    assert "caf?.png" in next(classifier.stream(tmp_path)).to_json()


@pytest.mark.parametrize(
    "image",
    [None, np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8), "no.jpg"],
)
def test_what_is_not_a_picture_is_refused(classifier, image):
    with pytest.raises(GearshiftError):
        classifier(image)


def test_a_closed_classifier_says_so(classifier):
    classifier.close()
    with pytest.raises(GearshiftError, match="closed"):
        classifier(picture("red"))


def test_text_is_no_video_and_an_undecodable_name_is_no_crash(classifier, tmp_path):
    (tmp_path / "notes.txt").write_text("These are my notes.\n" * 200)
    odd = write_video(tmp_path / "a.avi", [picture("red")]).rename(tmp_path / os.fsdecode(b"caf\xe9.avi"))
    with pytest.raises(GearshiftError, match="not a video"):
        next(classifier.stream(tmp_path / "notes.txt"))
    assert next(classifier.stream(odd)).label == "red"
