import pytest
from helpers import LABELS, colour_network, picture
from hypothesis import given
from hypothesis import strategies as st
from tensorrt_rules import suits_tensorrt

from gearshift.export import calibrate, export
from gearshift.export.pooling import pool, read_classes
from gearshift.runtime import Classifier, GearshiftError

MODEL = ["tabby", "tiger cat", "crane", "crane", "béret", "pug"], [f"n{index}" for index in range(6)]
CLEAN = {"cat": [0, 1], "other things": [4, 5], "other": [2, 3]}


def pooled(tmp_path, content, name="classes.txt"):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    pooling = pool(read_classes(path), *MODEL)
    return {
        label: [at for at, owner in pooling.owners.items() if owner == own]
        for own, label in enumerate(pooling.labels)
    }


@pytest.mark.slow
def test_probabilities_are_summed_in_the_graph(bundle, photos, tmp_path):
    classes = {"warm": ["red"], "cool": ["*"]}
    export(colour_network(), out := tmp_path / "b", labels=LABELS, resolutions=[16], classes=classes)
    grey = picture(LABELS)
    own = dict(Classifier(bundle, gear="r16-fp32")(grey).top)
    assert dict(Classifier(out)(grey).top) == pytest.approx(
        {"warm": own["red"], "cool": own["green"] + own["blue"]}, abs=1e-5
    )
    calibrate(out, photos / "green", precision="int8,fp16")
    suits_tensorrt(out)
    for adapt in ("stream", "lame", "tact"):
        assert Classifier(out, gear="r16-int8", adapt=adapt)(picture("green")).label == "cool"


@pytest.mark.slow
def test_what_no_class_names_is_other_unless_it_is_dropped_by_name(bundle, tmp_path):
    classes = {"r": [0], "g": "green"}
    export(colour_network(), tmp_path / "b", labels=LABELS, resolutions=[16], classes=classes)
    assert Classifier(tmp_path / "b")(picture("blue")).label == "other"
    export(colour_network(), tmp_path / "b", labels=LABELS, resolutions=[16], classes=classes | {"-": "*"})
    own = dict(Classifier(bundle, gear="r16-fp32")(picture("blue")).top)
    share = own["red"] / (own["red"] + own["green"])
    assert dict(Classifier(tmp_path / "b")(picture("blue")).top)["r"] == pytest.approx(share, abs=1e-4)


@pytest.mark.parametrize(
    "content",
    [
        "cat: tabby, tiger cat\nother things: béret, pug\n",
        "\ufeff# mine\r\n\r\n cat : Tabby , tiger_cat,\r\nother things: n4, 5",
        "cat: 0-1\nother things: 4 \u2013 5",
        '"cat","tabby",\nCat;tiger cat;\n,,\nother things\tbe\u0301ret\tpug',
    ],
)
def test_files_as_people_and_spreadsheets_write_them(tmp_path, content):
    assert pooled(tmp_path, content) == CLEAN


def test_json(tmp_path):
    assert pooled(tmp_path, '{"cat": ["tabby", 1], "other things": ["4-5"]}', "a.json") == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat: taby\ndog: pug", "line 1: the model has no class 'taby'"),
        ("cat: 0\nbird: crane", r"line 2: several classes are called 'crane'.*\[2, 3\]"),
        ("cat: 0-5\ndog: pug", "line 2: 'pug' is already in 'cat'"),
        ("cat: 0\ndog: 5-6", "no class '5-6'"),
        ("cat\ndog", "line 1: 'cat' is not a class with members"),
        ("cat: 0\n-: *", "at least two"),
        ("cat: 0\ndog: 5".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, content, message):
    with pytest.raises(GearshiftError, match=message):
        pooled(tmp_path, content)


def test_any_text_gives_classes_or_our_error(tmp_path):
    @given(st.lists(st.sampled_from([*'a:,;\n\t"#*- 09', "tabby", "\0", "٣", "\nb: 5\n"])))
    def check(pieces):
        try:
            assert len(pooled(tmp_path, "".join(pieces))) >= 2
        except GearshiftError as error:
            assert "classes" in str(error)

    check()
