"""A camera costs only the decoding that its answers need."""

from itertools import islice, pairwise

import numpy as np
import pytest
from helpers import film, picture
from servers import mjpeg_camera, rtsp_camera

from gearshift.devices import vision
from gearshift.runtime import Classifier


@pytest.fixture
def sizes_resized(monkeypatch):
    resize_into, sizes = vision.resize_into, []

    def noting(target, pictures, *rest):
        sizes.extend(each.shape[:2] for each in pictures)
        resize_into(target, pictures, *rest)

    monkeypatch.setattr(vision, "resize_into", noting)
    return sizes


@pytest.mark.parametrize(("side", "decoded"), [(1200, 300), (800, 400), (400, 400)])
def test_a_jpeg_is_decoded_as_small_as_its_regions_allow(bundle, tmp_path, sizes_resized, side, decoded):
    frame = picture("red", size=(1440, 2560))
    frame[:side, -side:] = picture("blue", size=(side, side))
    with (
        mjpeg_camera(film(tmp_path / "view.jpg", frame)) as camera,
        Classifier(bundle, regions={"corner": (2560 - side, 0, side, side)}) as classifier,
    ):
        [result] = islice(classifier.stream(camera.url), 1)
    assert result.label == "blue" and sizes_resized == [(decoded, decoded)]


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["h264", "h265"])
def test_key_frames_alone_are_decoded_for_as_long_as_they_keep_the_rate(bundle, encoder):
    with (
        rtsp_camera("red", encoder=encoder) as camera,
        Classifier(bundle, fps=2, gear="r16-fp32") as classifier,
    ):
        results = classifier.stream(camera.url)
        slow = list(islice(results, 16))[6:]
        assert {each.label for each in slow} == {"red"}
        assert len({each.frame % 10 for each in slow}) == 1
        assert np.mean([b.frame - a.frame for a, b in pairwise(slow)]) == pytest.approx(12.5, abs=1.5)

        classifier.set_budget(fps=12)
        fast = list(islice(results, 20))[10:]
        assert len({each.frame % 10 for each in fast}) > 2


@pytest.mark.slow
def test_a_gradual_refresh_is_never_taken_for_a_whole_picture(bundle):
    with (
        rtsp_camera("red", encoder="gradual") as camera,
        Classifier(bundle, fps=2, gear="r16-fp32") as classifier,
    ):
        scores = [
            (each.label, round(each.raw_score, 2)) for each in islice(classifier.stream(camera.url), 10)
        ]
    assert set(scores) == {("red", scores[0][1])}
