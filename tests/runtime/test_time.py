"""The adapter's clock."""

from pathlib import Path

import pytest
from helpers import picture, write_image
from PIL import ExifTags, Image

from gearshift.devices.vision.timestamps import time_taken
from gearshift.runtime import Classifier

JUST_RED, JUST_GREEN = picture(["red"] * 5 + ["green"] * 4), picture(["red"] * 4 + ["green"] * 5)
NOON = 1706702400  # of 31 January 2024


@pytest.fixture(autouse=True)
def in_london(zone):
    zone("Europe/London")


@pytest.mark.parametrize(
    ("name", "seconds"),
    [
        ("2024-01-31_12_00_07", 7),
        ("IMG_20240131_120007", 7),
        ("PXL_20240131_120007123", 7),
        ("cam2-2024-01-31T12.00.07Z", 7),
        ("Screenshot 2024-01-31 at 12.00.07", 7),
        ("2024-01-31T14.00.07+0200", 7),
        ("20240731-1300", 182 * 86400),
        ("20240731T120000Z", 182 * 86400),
        ("20240131-1205", 300),
        ("door-1706702407.25-x", 7.25),
        ("1706702407250", 7.25),
        ("2024-01-31 12.00.07 AM", 7 - 43200),
        ("2024-01-31 1.00.07 PM", 3607),
        ("IMG-20240131-WA0007", None),
        ("IMG_2024", None),
        ("ILSVRC2012_val_00002138", None),
        ("2024-13-45_12_00_00", None),
    ],
)
def test_a_time_in_a_name(tmp_path, name, seconds):
    assert time_taken(write_image(tmp_path / f"{name}.png", JUST_RED)) == (seconds and NOON + seconds)


@pytest.mark.parametrize(
    ("name", "exif", "label"),
    [
        ("{}", None, "red"),
        ("20240131_12000{}", None, "red"),
        ("20240131_1{}0000", None, "green"),
        ("{}", "2024:01:31 1{}:00:00", "green"),
        ("20240131_1{}0000", "2024:01:31 12:00:0{}", "red"),
    ],
)
def test_photos_are_as_far_apart_as_their_times(bundle, tmp_path, name, exif, label):
    paths = [tmp_path / f"{name.format(at)}.jpg" for at in range(7)]
    for at, (path, image) in enumerate(zip(paths, [JUST_RED] * 6 + [JUST_GREEN], strict=True)):
        tags = Image.Exif()
        tags.get_ifd(ExifTags.IFD.Exif).update(
            {ExifTags.Base.DateTimeOriginal: exif.format(at)} if exif else {}
        )
        tags[ExifTags.IFD.Exif] = tags.get_ifd(ExifTags.IFD.Exif)
        Image.fromarray(image[..., ::-1]).save(path, exif=tags, quality=98)
    with Classifier(bundle, adapt="stream", gear="r64-fp32") as classifier:
        last = list(classifier.stream(*paths))[-1]
        assert last.label == [classifier(path, camera="a") for path in paths][-1].label == label
        assert last.raw_label == "green" and (last.time < NOON + 86400) == (name != "{}" or bool(exif))


@pytest.mark.parametrize("backend", ["cpu", "tensorrt"])
def test_each_crop_of_a_batch_fades_by_its_own_time(bundle, gpu, backend):
    box = (0, 0, 80, 60)
    with Classifier(bundle, backend=backend, gear="r64-fp32") as classifier:
        for track, time in [("long ago", 0)] * 6 + [("just now", 40)] * 6:
            classifier.classify(JUST_RED, [box], camera="a", tracks=[track], time=time)
        old, new = classifier.classify(
            JUST_GREEN, [box] * 2, camera="a", tracks=["long ago", "just now"], time=41
        )
    assert (old.label, new.label) == ("green", "red")
    assert old.score == pytest.approx(old.raw_score, abs=0.02)


def test_a_released_bundle_forgets_after_a_minute():
    released = Path(__file__).parent.parent / "released" / "a1145cc"
    frame = released / "frames" / "00.png"
    for gap, is_fresh in ((1, False), (61, True)):
        with Classifier(released / "colours", gear="r32-fp32") as classifier:
            [last] = [classifier.classify(frame, camera="a", time=gap * at) for at in range(5)][-1]
        assert (last.score == pytest.approx(last.raw_score, abs=1e-4)) == is_fresh
