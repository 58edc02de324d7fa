"""Living in someone else's process, and in little memory."""

import json
import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from boardfs import ZONE, write_board
from helpers import COLOURS, picture, write_image
from PIL import Image
from servers import GEARSHIFT

from gearshift.devices.telemetry import sysfs
from gearshift.runtime import Classifier, GearshiftError, run

FORKING = """
import os, sys, numpy
from gearshift.runtime import Classifier, GearshiftError

blue = numpy.full((60, 80, 3), (200, 30, 30), "uint8")
with Classifier(sys.argv[1], deadline_ms=500) as inherited:
    inherited(blue)
    if os.fork():
        assert os.wait()[1] == 0
        print(inherited(blue).label)
    else:
        try:
            inherited(blue)
        except GearshiftError as error:
            print(error)
        print(Classifier(sys.argv[1])(blue).label)
"""


def test_after_a_fork_the_error_names_it_and_a_new_classifier_works(bundle):
    done = subprocess.run([sys.executable, "-c", FORKING, bundle], capture_output=True, text=True, timeout=30)
    error, *labels = done.stdout.splitlines()
    assert "before a fork" in error and labels == ["blue", "blue"], done.stderr


def test_a_hanging_sensor_costs_one_thread(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(sysfs, "PATIENCE_S", 0.1)
    (sensor := write_board(tmp_path) / (ZONE.format(0) + "temp")).unlink()
    os.mkfifo(sensor)
    with Classifier(bundle, gear="r16-fp32", deadline_ms=500, root=tmp_path) as classifier:
        before = threading.active_count()
        for deadline_ms in range(400, 408):
            classifier.set_budget(deadline_ms=deadline_ms)
        assert threading.active_count() <= before + 3  # some may be between two reads
    os.close(os.open(sensor, os.O_RDWR))  # lets it go


def test_reading_photos_on_many_threads_leaves_warnings_alone(bundle, tmp_path, monkeypatch):
    photo, classifier = write_image(tmp_path / "a.jpg", picture("red")), Classifier(bundle, gear="r16-fp32")
    filters, open_image, seen = warnings.filters, Image.open, []
    monkeypatch.setattr(
        Image, "open", lambda *a, **k: seen.append(warnings.filters is filters) or open_image(*a, **k)
    )
    with ThreadPoolExecutor(4) as threads:
        assert {result.label for result in threads.map(classifier, [photo] * 8, "abcdefgh")} == {"red"}
    assert seen and all(seen)


@pytest.mark.parametrize("suffix", [".jpg", pytest.param(".png", marks=pytest.mark.slow)])
def test_the_largest_photo_needs_less_than_a_gigabyte(bundle, tmp_path, suffix):
    photo = (tmp_path / "large").with_suffix(suffix)
    Image.new("RGB", (11_900, 10_000), COLOURS["green"]).save(photo, compress_level=1)
    command = ["prlimit", "--data=1000000000", GEARSHIFT, "run", bundle, photo, "--jsonl", "-"]
    assert json.loads(subprocess.run(command, capture_output=True).stdout)["label"] == "green"


def test_regions_of_a_large_photo_are_in_its_own_pixels(bundle, tmp_path):
    photo = Image.new("RGB", (6000, 3000), COLOURS["green"])
    photo.paste(COLOURS["blue"][::-1], (5900, 2900, 6000, 3000))
    photo.save(path := tmp_path / "large.jpg")
    [result] = Classifier(bundle, regions={"corner": (5900, 2900, 100, 100)}).stream(path)
    assert result.label == "blue"


@pytest.mark.parametrize("part", ["a", '"a"', " 'a' "])
def test_a_config_of_deep_keys_is_refused_before_it_is_parsed(tmp_path, part):
    (config := tmp_path / "site.toml").write_text(".".join([part] * 20_000) + " = 1")
    with pytest.raises(GearshiftError, match="dotted parts"):
        run(config=config)
