import hashlib
import json
import shutil

import pytest
from helpers import edit_manifest, picture
from hypothesis import given
from hypothesis import strategies as st

from gearshift.runtime import Classifier, GearshiftError, inspect


def test_a_bundle_can_be_moved(own_bundle, tmp_path):
    moved = own_bundle.rename(tmp_path / "déjà vu")
    (tmp_path / "current").symlink_to(moved)
    assert Classifier(tmp_path / "current")(picture("red")).label == "red"


@pytest.mark.parametrize("pattern", ["*.weights", "r256*.onnx", "top*.probe"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut off"),
        (lambda path: path.write_bytes(path.read_bytes()[::-1]), "altered"),
    ],
)
def test_a_damaged_file_is_named(own_bundle, pattern, damage, message):
    [path] = own_bundle.glob(pattern)
    damage(path)
    for use in (Classifier, inspect):
        with pytest.raises(GearshiftError, match=f"{path.name}.* {message}"):
            use(own_bundle)


def test_a_newer_format_is_refused_whatever_it_holds(own_bundle):
    (own_bundle / "manifest.json").write_text('{"format": 4, "gears": {}}')
    with pytest.raises(GearshiftError, match=r"format 4.*Upgrade"):
        Classifier(own_bundle)


@pytest.mark.parametrize("outside", ["../top.onnx", "/etc/hostname", "..\\top.onnx", ".."])
def test_a_manifest_cannot_name_a_file_outside(own_bundle, outside):
    [top] = own_bundle.glob("top*.onnx")
    shutil.copy(top, own_bundle.parent / "top.onnx")
    manifest = own_bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace(f'"{top.name}"', json.dumps(outside)))
    with pytest.raises(GearshiftError, match=r"manifest\.json.*damaged"):
        Classifier(own_bundle)


def test_a_link_cannot_lead_outside(own_bundle):
    [top] = own_bundle.glob("top*.onnx")
    top.symlink_to(top.rename(own_bundle.parent / "top.onnx"))
    with pytest.raises(GearshiftError, match="links outside"):
        Classifier(own_bundle)


def test_an_engine_that_misses_the_probes_is_refused(own_bundle):
    [weights] = own_bundle.glob("*.weights")
    weights.write_bytes(bytes(weights.stat().st_size))
    checksum = hashlib.sha256(weights.read_bytes()).hexdigest()
    edit_manifest(own_bundle, lambda manifest: manifest["files"][weights.name].update(sha256=checksum))
    with pytest.raises(GearshiftError, match="r256-fp32 gives wrong results"):
        Classifier(own_bundle)


def test_a_wrong_number_of_labels_is_refused(own_bundle):
    edit_manifest(own_bundle, lambda manifest: manifest["labels"].pop())
    with pytest.raises(GearshiftError, match="2 labels"):
        Classifier(own_bundle)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def test_any_damage_to_a_manifest_gives_our_error_or_an_answer(own_bundle):
    original = (own_bundle / "manifest.json").read_text()

    @given(
        st.randoms(use_true_random=False), st.sampled_from([None, -1, 0, 3, 1e30, "", "top", "gear", [], {}])
    )
    def check(random, value):
        manifest = json.loads(original)
        node, key = random.choice(list(places(manifest)))
        node[key] = value
        (own_bundle / "manifest.json").write_text(json.dumps(manifest))
        try:
            assert Classifier(own_bundle, adapt="lame")(picture("red")).index == 0
        except GearshiftError as error:
            assert str(own_bundle) in str(error) or "probe" in str(error)

    check()
