import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import picture, write_image, write_video

from gearshift.export.samples import sample_photos

GEARSHIFT = Path(sys.executable).with_name("gearshift")
FIELDS = {
    "source",
    "frame",
    "time",
    "label",
    "index",
    "score",
    "raw_label",
    "raw_index",
    "gear",
    "latency_ms",
}


def test_run_prints_a_line_a_frame(cli, bundle, photos):
    done = cli("run", bundle, photos / "green", "--macs", "10M")
    assert done.code == 0
    assert len(done.out.splitlines()) == 12
    assert all("  green " in line and "r64-fp32" in line for line in done.out.splitlines())


def test_json_lines(cli, bundle, photos, tmp_path):
    lines = [json.loads(line) for line in cli("run", bundle, photos, "--jsonl", "-").out.splitlines()]
    assert len(lines) == 36
    assert all(set(line) >= FIELDS and line["label"] == Path(line["source"]).parent.name for line in lines)
    assert cli("run", bundle, photos, "--jsonl", tmp_path / "out.jsonl").out == ""
    assert cli("run", bundle, "typo.mp4", "--jsonl", tmp_path / "out.jsonl").code == 1
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 36


def test_an_unreadable_image_fails_the_run_at_the_end(cli, bundle, tmp_path):
    (tmp_path / "a.jpg").write_text("not a picture")
    write_image(tmp_path / "b.jpg", picture("red"))
    done = cli("run", bundle, tmp_path)
    assert done.code == 1 and "a.jpg" in done.err and "b.jpg #1  red" in done.out


def test_build_then_inspect(cli, calibrated):
    assert "ms on cpu" in cli("build", calibrated).out
    report = json.loads(cli("inspect", calibrated, "--json").out)
    assert report["labels"] == ["red", "green", "blue"]
    assert all(gear["latency_ms"] > 0 for gear in report["gears"] if gear["precision"] != "fp16")
    assert {graph["role"] for graph in report["graphs"]} == {"gear", "adapter", "top"}
    assert all(
        (calibrated / graph["files"][form]).is_file() for graph in report["graphs"] for form in ("cpu", "gpu")
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run {bundle} {photos} --gear r99", "no gear 'r99'. Its gears are: r256-fp32"),
        ("run {bundle} {photos} --macs lots", "--macs takes a number"),
        ("run {bundle} {photos} --adapt magic", "no adapter 'magic'"),
        ("run {bundle} {photos} --backend tpu", "no backend 'tpu'"),
        ("run {bundle} {photos} --batch 0", "--batch must be"),
        ("run {bundle} {photos} --fps 30 --deadline-ms 5", "Give one of them"),
        ("run {bundle} {photos} --jsonl {bundle}/no/such/file", "No such file"),
        ("run {bundle} {bundle}", "no images in"),
        ("run {bundle} {bundle}/manifest.json", "not a video"),
        ("run {photos} {photos}", "is not a bundle"),
        ("calibrate {bundle}/typo --images {photos}", "does not exist"),
        ("export timm:resnet18 --out {photos}", "left alone"),
        ("export timm:resnet18 --out {bundle}/x --mean a", "--mean takes numbers"),
    ],
)
def test_a_mistake_is_one_message(cli, bundle, photos, command, message):
    done = cli(*command.format(bundle=bundle, photos=photos).split())
    assert (done.code, done.out) == (1, "")
    assert message in done.err.splitlines()[-1] and done.err.count("error:") == 1


@pytest.mark.parametrize(
    "stop", [lambda run: run.send_signal(signal.SIGTERM), lambda run: run.stdout.close()]
)
def test_a_stopped_run_ends_without_a_traceback(bundle, tmp_path, stop):
    video = write_video(tmp_path / "a.avi", [picture("red")] * 200)
    command = [GEARSHIFT, "run", bundle, *[video] * 100, "--jsonl", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        assert json.loads(run.stdout.readline())["label"] == "red"
        stop(run)
        if not run.stdout.closed:
            assert all(json.loads(line) for line in run.stdout)
            assert run.wait() == 0
        assert "Error" not in run.stderr.read()


@pytest.mark.slow
def test_the_demo_counts_free_bays_or_names_what_your_video_shows(cli, cache, tmp_path, monkeypatch):
    monkeypatch.setattr("gearshift.cli.demo.RESOLUTIONS", (128, 96))  # for speed
    monkeypatch.setattr("gearshift.cli.demo.PHASE_S", 1)
    done = cli("demo")
    assert done.code == 0 and "7 of 16 bays are free" in done.out
    right, answers = re.search(r"(\d+) of (\d+) answers were right", done.out.replace(",", "")).groups()
    assert int(right) > 0.9 * int(answers)

    done = cli("demo", write_video(tmp_path / "cat.avi", sample_photos(["chelsea.png"]) * 60))
    assert done.code == 0 and "with LAME" in done.out
    assert {*re.findall(r"\| (.*) \d+%", done.out)} & {"Egyptian cat", "tabby", "tiger cat"}
    report = json.loads(cli("inspect", cache / "demo.bundle", "--json").out)
    assert (report["labels"][281], report["gears"][0]["macs"]) == ("tabby", 592_695_296)
    assert report["card"]["licence"] == "apache-2.0"


def test_a_forgotten_jsonl_name_does_not_overwrite_a_photo(cli, bundle, tmp_path):
    first, second = (write_image(tmp_path / name, picture("red")) for name in ("a.png", "b.png"))
    assert "left alone" in cli("run", bundle, "--jsonl", first, second).err
    assert first.read_bytes() == second.read_bytes()
