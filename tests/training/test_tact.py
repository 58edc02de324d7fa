"""TACT and TACT-adapt on stripes, where each class had a tint of its own in training."""

import numpy as np
import pytest
from helpers import COLOURS, LABELS, edit_manifest, picture, write_image
from tiny import BACKBONE

from gearshift.devices import vision
from gearshift.export import export
from gearshift.runtime import Classifier, GearshiftError
from gearshift.training import tact_adapt, train


def stripes(seed, misleading):
    random = np.random.default_rng(seed)
    for at in range(90):
        row = 0.6 + 0.4 * np.sin(2 * np.pi * (np.arange(32) / (4, 8, 32)[at % 3] + random.random()))
        tint = 160 + 0.25 * np.array(COLOURS[LABELS[at % 3 if misleading else random.integers(3)]])
        yield (row[:, None] * tint + random.normal(0, 8, (32, 32, 3))).clip(0, 255).astype(np.uint8), at % 3


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("tints")
    for seed, name in enumerate(("photos", "frames")):
        for at, (image, label) in enumerate(stripes(seed, name == "photos")):
            write_image(root / name / str(label) / f"{at}.png", image)
    train(root / "photos", root / "net", backbone=BACKBONE, frozen=True, depths=[1])
    export(root / "net", root / "bundle", fp16=False)
    return root


def accuracy(bundle, **options):
    with Classifier(bundle, **{"adapt": "off"} | options) as classifier:
        return np.mean([classifier(each, camera="a").index == label for each, label in stripes(2, False)])


def test_tact_sees_past_a_tint_that_misleads_and_spares_colours_that_are_the_classes(site, bundle):
    tact = {"adapt": "tact", "augment": "colour", "views": 8}
    assert accuracy(site / "bundle", **tact) > accuracy(site / "bundle") + 0.04
    with Classifier(bundle, gear="r16-fp32", **tact) as classifier:
        assert [classifier(picture(colour), camera="a").label for colour in LABELS] == LABELS


@pytest.mark.slow
@pytest.mark.parametrize(("labelled", "gain"), [(0, 0.04), (tact_adapt.LABELLED, 0.15)])
def test_tact_adapt_needs_one_pass(site, tmp_path, monkeypatch, labelled, gain):
    monkeypatch.setattr(tact_adapt, "LABELLED", labelled)
    options = {"backbone": BACKBONE, "resolutions": [32, 24], "steps": 100, "learning_rate": 3e-3}
    train(site / "photos", tmp_path / "net", target=site / "frames", tact="colour", **options)
    with pytest.raises(GearshiftError, match="picks one class"):
        export(tmp_path / "net", tmp_path / "bundle", multi_label=True)
    assert export(tmp_path / "net", tmp_path / "bundle", fp16=False) == ["r32-fp32", "r24-fp32"]
    assert accuracy(tmp_path / "bundle", gear="r32-fp32") > accuracy(site / "bundle") + gain


def test_an_older_bundle_keeps_its_random_views(own_bundle, monkeypatch):
    add_views, seen = vision.add_views, []
    monkeypatch.setattr(
        vision, "add_views", lambda images, *rest: add_views(images, *rest) or seen.append(bytes(images))
    )
    red = np.full((16, 16, 3), (0, 0, 200), np.uint8)
    for _ in range(2):
        Classifier(own_bundle, gear="r16-fp32", adapt="tact", augment="colour", views=2)(red)
        edit_manifest(own_bundle, lambda manifest: manifest.pop("even_views", None))
    even, random = (np.frombuffer(each, np.uint8).reshape(3, -1, 3)[:, 0].tolist() for each in seen)
    assert even == [[0, 0, 200], [200, 0, 0], [0, 200, 0]]
    assert random == [[0, 0, 200], [101, 0, 136], [62, 65, 54]]  # as the first release made them
