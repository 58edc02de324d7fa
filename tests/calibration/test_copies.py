"""Turned, mirrored and brightened copies of a photo are held back together."""

import random

import cv2
import numpy as np
import pytest
from helpers import write_image

from gearshift.calibration.cross_validation import examples_in, split_by_time
from gearshift.calibration.dataset import Dataset
from gearshift.teaching import teach


def photo(draw):
    blotches = cv2.resize(draw.normal(0, 40, (12, 12, 3)), (96, 96), interpolation=cv2.INTER_CUBIC)
    return blotches + draw.uniform(70, 180, 3)


def changed(picture, draw):
    turn = cv2.getRotationMatrix2D((47.5, 47.5), draw.uniform(-30, 30), 1)
    turned = cv2.warpAffine(picture, turn, (96, 96), borderMode=cv2.BORDER_REFLECT)
    return turned[:, :: draw.choice([-1, 1])] * draw.uniform(0.9, 1.1)


def write(root, pictures, name="{}.png"):
    names = random.Random(0).sample(range(1000, 9999), len(pictures))
    for each, picture in zip(names, pictures, strict=True):
        write_image(root / name.format(each), picture.clip(0, 255).astype(np.uint8))
    return [root / name.format(each) for each in names]


@pytest.fixture
def copies(tmp_path):
    """Of 12 photos for each class, under labels that mean nothing."""
    draw = np.random.default_rng(0)
    for label in "ab":
        pictures = [changed(each, draw) for each in [photo(draw) for _ in range(12)] for _ in range(5)]
        paths = write(tmp_path / "copies" / label, pictures)
    return tmp_path / "copies", [paths[at : at + 5] for at in range(0, 60, 5)]


def test_teach_counts_each_photo_once(bundle, copies, tmp_path):
    report = teach(bundle, copies[0], tmp_path / "b")
    assert report["held_back"] == 24 and report["accuracy"] < 0.75


def test_train_keeps_them_in_one_fold(copies):
    images = Dataset.scan(copies[0])
    examples = examples_in(images, images.class_names())
    fold = dict(zip(images.paths, split_by_time(examples, images.folders()).folds, strict=True))
    assert [len({fold[path] for path in family}) for family in copies[1]] == [1] * 12
    assert len(set(fold.values())) == 5


def test_copies_that_are_only_brighter(tmp_path):
    draw = np.random.default_rng(0)
    write(
        tmp_path / "a", [each * gain for each in [photo(draw) for _ in range(4)] for gain in (0.7, 1, 1, 1.1)]
    )
    assert len(set(Dataset.scan(tmp_path).originals.values())) == 4


def test_a_part_that_lies_at_any_angle_is_no_copy(tmp_path):
    draw = np.random.default_rng(0)
    part = photo(draw)
    write(tmp_path / "good", [changed(part, draw) for _ in range(20)])
    assert len(set(Dataset.scan(tmp_path).originals.values())) == 20


def test_an_exported_sets_names_tell_its_copies(tmp_path):
    draw = np.random.default_rng(0)
    for name in "abc":
        write(tmp_path / "good", [photo(draw) for _ in range(3)], name + "_jpg.rf.{}.png")
    assert len(set(Dataset.scan(tmp_path).originals.values())) == 3
