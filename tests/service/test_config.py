import json

import numpy as np
import pytest
from helpers import edit_manifest, picture, write_image
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

CLEAN = """format = 1
bundle = "${BUNDLE}"
gear = "r16-fp32"
jsonl = "-"
regions = { left = [0, 0, 0.5, 1] }

[cameras.feeder]
source = "a.png"

[cameras."gate 2"]
source = "a.png"
rotate = 180
"""


@pytest.fixture
def run_with(cli, bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("BUNDLE", str(bundle))
    write_image(tmp_path / "a.png", np.hstack([picture("red"), picture("blue")]))

    def run(text, *flags):
        (tmp_path / "site.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("run", "--config", tmp_path / "site.toml", *flags)

    return run


def answers(done):
    assert done.code == 0, done.err
    return [(line["label"], line["gear"]) for line in map(json.loads, done.out.splitlines())]


@pytest.mark.parametrize(
    "text", [CLEAN, "\ufeff" + CLEAN.replace("\n", "\r\n"), "macs = '1G'\n" + CLEAN.replace("180", '"180"')]
)
def test_cameras_follow_the_top_level_unless_they_differ(run_with, text):
    assert answers(run_with(text)) == [("red", "r16-fp32"), ("blue", "r16-fp32")]


def test_flags_override_the_file(run_with):
    assert answers(run_with(CLEAN, "--gear", "r64-fp32")) == [("red", "r64-fp32"), ("blue", "r64-fp32")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("deadline-ms = 3\n" + CLEAN, "`deadline-ms`. Did you mean `deadline_ms`?"),
        (
            CLEAN + "rotat = 90",
            "[cameras.gate 2]: Object contains unknown field `rotat`. Did you mean `rotate`?",
        ),
        (CLEAN + "fps = 5", "Move it above"),
        (CLEAN.replace("format = 1", "format = 4\nnew = 1"), "newer config format 4"),
        (CLEAN.replace("BUNDLE", "UNSET_NAME"), "environment variable UNSET_NAME"),
        (CLEAN.replace('"-"', "\u201c-\u201d"), "straight quotes"),
        (CLEAN.replace("180", "true"), "rotate"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (CLEAN.partition("[cam")[0], "nothing to classify"),
        ("", "no bundle"),
        pytest.param("#" * 2_000_000, "over 1 MB", id="huge"),
    ],
)
def test_a_mistake_is_named(run_with, text, message):
    done = run_with(text)
    assert (done.code, done.out) == (1, "") and message in done.err


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 6),
    st.sampled_from(['"', "[", "]", "=", "\n", "-1", "nan", "\0", ""]),
)
def test_a_damaged_file_runs_or_gives_one_message(run_with, at, cut, junk):
    done = run_with(CLEAN[:at] + junk + CLEAN[at + cut :])
    assert done.err.count("error:") == done.code and bool(done.out) != bool(done.code)


def test_a_flag_can_switch_off_what_the_file_sets(run_with):
    text = "events = true\nmqtt = 'mqtt://${UNSET_NAME}'\n" + CLEAN
    done = run_with(text, "--no-events", "--no-mqtt", "--no-gear", "--no-rotate")
    assert answers(done) == [("red", "r256-fp32")] * 2


def test_a_flag_at_its_default_still_overrides_the_file(run_with):
    assert run_with("backend = 'none'\n" + CLEAN).code == 1
    assert run_with("backend = 'none'\n" + CLEAN, "--backend", "auto").code == 0


@pytest.mark.parametrize(
    ("key", "flags"), [("deadline_ms = 1e-6", "--fps 0.01"), ("fps = 1e9", "--deadline-ms 1e5")]
)
def test_a_rate_and_a_deadline_replace_each_other(run_with, key, flags):
    def late(*flags):
        return {json.loads(line)["late"] for line in run_with(f"{key}\n{CLEAN}", *flags).out.splitlines()}

    assert (late(), late(*flags.split())) == ({True}, {False})


SEVERAL = """jsonl = "-"
deadline_ms = 60000

[models.colours]
bundle = "${BUNDLE}"

[models.gate]
bundle = "own.bundle"
gear = "r16-fp32"

[cameras.drive]
source = "a.png"
model = "colours"
regions = { left = [0, 0, 0.5, 1], right = { box = [0.5, 0, 0.5, 1], model = "gate" } }

[cameras.yard]
source = "a.png"
regions = "yard.csv"
"""


@pytest.fixture
def gate(own_bundle, tmp_path):
    edit_manifest(own_bundle, lambda manifest: manifest.update(labels=["open", "ajar", "shut"]))
    (tmp_path / "yard.csv").write_text("name,x,y,w,h,model\nwicket,0,0,80,60,gate\n")


def test_each_camera_or_region_picks_a_model(run_with, gate):
    lines = map(json.loads, run_with(SEVERAL, "--ignore", "shut").out.splitlines())
    assert [(line["region"], line["model"], line["label"], line["gear"]) for line in lines] == [
        ("left", "colours", "red", "r256-fp32"),
        ("right", "gate", "shut", "r16-fp32"),
        ("wicket", "gate", "open", "r16-fp32"),
    ]


@pytest.mark.parametrize(
    ("instead", "message"),
    [("", "drive picks no model"), ('model = "color"', "'color', which the config does not name")],
)
def test_a_missing_model_is_named(run_with, gate, instead, message):
    done = run_with(SEVERAL.replace('model = "colours"', instead))
    assert (done.code, done.out) == (1, "") and message in done.err and "colours, gate" in done.err
