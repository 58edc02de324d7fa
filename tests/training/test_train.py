import json
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import tiny
import torch
import transformers
from helpers import picture, write_image
from tensorrt_rules import suits_tensorrt
from tiny import BACKBONE, GRID, write_domain

from gearshift.calibration import evaluate
from gearshift.calibration.dataset import Dataset
from gearshift.export import calibrate, export
from gearshift.runtime import GearshiftError, inspect
from gearshift.training import train
from gearshift.training.anyda import ladder, outside_teacher
from gearshift.training.anyda.step import AnyDA

UNTAUGHT = {"backbone": BACKBONE, "teacher": "none"}
QUICK = UNTAUGHT | {"widths": [1, 0.5], "depths": [1], "resolutions": [32], "steps": 7}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("source"), shifted=False)


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("target"), shifted=True)


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(ladder, "STATISTICS_IMAGES", 32)


def accuracies(net, images, figure="accuracy"):
    export(net, bundle := net.with_suffix(".bundle"))
    return {gear["name"]: gear[figure] for gear in evaluate(bundle, images)["gears"]}


@pytest.fixture(scope="module")
def source_only(source, target, tmp_path_factory):
    net = tmp_path_factory.mktemp("nets") / "source-only.safetensors"
    train(source, net, **QUICK | {"widths": [1], "steps": 40})
    [accuracy] = accuracies(net, target).values()
    return accuracy


@pytest.mark.slow
def test_adaptation_helps_every_gear_and_gears_are_physically_smaller(source, target, source_only, tmp_path):
    net = tmp_path / "net.safetensors"
    train(source, net, target=target, steps=50, **UNTAUGHT | GRID)
    assert min(accuracies(net, target).values()) > source_only + 0.1

    bundle = net.with_suffix(".bundle")
    macs = {gear["name"]: gear["macs"] for gear in inspect(bundle)["gears"] if gear["runs_here"]}
    assert sorted(macs, key=macs.get) == [f"w{w}-d{d}-r32-fp32" for w in (0.5, 1.0) for d in (0.5, 1.0)]
    narrow, wide = (
        path.stat().st_size for path in sorted(bundle.glob("w*fp32*.weights"))
    )  # one for each width
    assert narrow < wide / 2
    assert len(calibrate(bundle, target, precision="int8,fp16", max_drop=100)) == 8
    suits_tensorrt(bundle)
    with pytest.raises(GearshiftError, match="no subnets at resolution 64"):
        export(net, bundle, resolutions=[64])


@pytest.mark.slow
def test_a_lopsided_target_does_no_harm(source, target, source_only, tmp_path):
    lopsided = write_domain(tmp_path / "lopsided", shifted=True, counts=(42, 9, 9))
    train(
        source, net := tmp_path / "net.safetensors", target=lopsided, **QUICK | {"widths": [1], "steps": 40}
    )
    assert min(accuracies(net, target, "mean_recall").values()) >= source_only


def stop_at(monkeypatch, last, outcome):
    step = AnyDA.step
    monkeypatch.setattr(
        AnyDA, "step", lambda self, at, *rest: outcome() if at == last else step(self, at, *rest)
    )


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.slow
def test_a_resumed_run_gives_the_same_file_without_reading_target_labels(
    source, target, tmp_path, monkeypatch, preset
):
    monkeypatch.setattr(ladder, "ROUND_STEPS", 2)
    train(source, tmp_path / "unbroken", target=target, preset=preset, **QUICK)

    flat = tmp_path / "flat"  # the same images in the same order, with no class folders
    flat.mkdir()
    for number, path in enumerate(sorted(target.glob("*/*"))):
        shutil.copy(path, flat / f"{number:03}.png")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 6, interrupt)
        train(source, tmp_path / "resumed", target=flat, preset=preset, **QUICK)
    with pytest.raises(GearshiftError, match="other images or settings"):
        train(source, tmp_path / "resumed", target=flat, preset=preset, seed=1, **QUICK)
    stop_at(monkeypatch, 4, interrupt)  # a run that started again would stop here
    train(source, tmp_path / "resumed", target=flat, preset=preset, **QUICK)

    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert not list(tmp_path.glob("*.checkpoint"))


@pytest.fixture
def teacher(tmp_path):
    """A small transformer with random weights, as `save_pretrained` leaves it."""
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=12, num_hidden_layers=1, num_attention_heads=1, patch_size=56
    )
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "teacher")
    transformers.BitImageProcessor().save_pretrained(tmp_path / "teacher")
    return f"hf:{tmp_path / 'teacher'}"


@pytest.mark.slow
def test_the_default_teacher_labels_the_target_and_is_not_needed_to_resume(
    source, target, teacher, tmp_path, monkeypatch
):
    options, catch_up, caught_up = QUICK | {"target": target, "teacher": None}, AnyDA.catch_up, []
    monkeypatch.setattr(outside_teacher, "DEFAULT", teacher)
    monkeypatch.setattr(ladder, "ROUND_STEPS", 2)
    monkeypatch.setattr(AnyDA, "catch_up", lambda *all: caught_up.append(all[1]) or catch_up(*all))
    train(source, tmp_path / "unbroken", **options)
    assert caught_up == sorted([*range(7)] * 2)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 4, interrupt)
        train(source, tmp_path / "resumed", **options)
    _, features = torch.load(tmp_path / "resumed.checkpoint", weights_only=True)["frozen_opinion"]
    assert features.shape == (60, 24)  # the teacher's class token and mean patch
    shutil.rmtree(tmp_path / "teacher")
    with pytest.raises(GearshiftError, match="other images or settings"):
        train(source, tmp_path / "resumed", **options | {"teacher": "none"})
    train(source, tmp_path / "resumed", **options | {"teacher": teacher.removeprefix("hf:")})
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()


def test_a_lopsided_target_is_pointed_out_with_a_teacher_too(source, teacher, tmp_path, caplog):
    target = write_domain(tmp_path / "target", shifted=False, counts=(40, 1, 1))
    with caplog.at_level("INFO"):
        train(source, tmp_path / "net", **QUICK | {"target": target, "teacher": teacher, "steps": 1})
    assert "looks lopsided" in caplog.text


def test_training_says_when_it_goes_on_without_the_default_teacher(
    source, target, tmp_path, monkeypatch, caplog
):
    options = QUICK | {"target": target, "steps": 2}
    train(source, tmp_path / "without", **options)
    assert "teacher" not in caplog.text
    monkeypatch.setattr(outside_teacher, "DEFAULT", f"hf:{tmp_path}")
    train(source, tmp_path / "failed", **options | {"teacher": None})
    assert "Training without the teacher" in caplog.text
    assert (tmp_path / "failed").read_bytes() == (tmp_path / "without").read_bytes()


def test_a_nan_loss_keeps_the_last_checkpoint(source, tmp_path, monkeypatch):
    monkeypatch.setattr(ladder, "ROUND_STEPS", 1)
    with pytest.raises(GearshiftError, match=r"NaN at step \d.*net\.checkpoint is kept"):
        train(source, tmp_path / "net", learning_rate=1e30, **QUICK)
    state = torch.load(tmp_path / "net.checkpoint", weights_only=True)
    assert all(tensor.isfinite().all() for tensor in state["student"].values())
    assert not (tmp_path / "net").exists()


@pytest.mark.slow
def test_two_processes_under_torchrun(source, target, tmp_path):
    flags = f"--backbone {BACKBONE} --widths 1,0.5 --depths 1 --resolutions 32 --steps 7 --teacher none"
    launch = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = [*launch.split(), "--local-addr", "127.0.0.1", tiny.__file__, "train", source, *flags.split()]
    done = subprocess.run(
        [sys.executable, *command, "--target", target, "--out", tmp_path / "two"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    train(source, tmp_path / "one", target=target, **QUICK)
    one, two = (
        safetensors.torch.load_file(tmp_path / name)["shells.0.fc.shared.weight"] for name in ("one", "two")
    )
    assert 1e-3 < (one - two).abs().max() < 0.05  # the same start, and the second process's images counted


@pytest.mark.slow
def test_subnets_get_temperatures_from_images_that_training_never_draws(tmp_path, monkeypatch):
    source, drawn = write_domain(tmp_path / "source", shifted=False, counts=(70, 70, 70)), set()
    draw = Dataset.draw_evenly
    monkeypatch.setattr(
        Dataset, "draw_evenly", lambda self, *rest: drawn.update(self.paths) or draw(self, *rest)
    )
    train(source, tmp_path / "net", **QUICK)
    export(tmp_path / "net", tmp_path / "b")
    assert len(drawn) == 189
    assert len({gear["temperature"] for gear in inspect(tmp_path / "b")["gears"]} - {None}) == 2


@pytest.mark.slow
def test_a_frozen_head_from_the_command_line(cli, photos, tmp_path):
    images = shutil.copytree(photos, tmp_path / "photos")
    (images / "red" / "broken.jpg").write_text("not a picture")
    done = cli("train", images, "--frozen", "--backbone", BACKBONE, "--out", tmp_path / "net")
    assert done.code == 0 and "broken.jpg" in done.err
    assert accuracies(tmp_path / "net", photos) == {"r32-fp32": 1, "d0.5-r32-fp32": 1}


def test_a_newer_or_foreign_network_file_is_refused(tmp_path):
    safetensors.torch.save_file({}, tmp_path / "newer", {"gearshift": json.dumps({"format": 4})})
    (tmp_path / "foreign").write_bytes(b"weights")
    for name, message in (
        ("newer", "newer network format 4"),
        ("foreign", "neither a model nor a checkpoint"),
    ):
        with pytest.raises(GearshiftError, match=message):
            export(tmp_path / name, tmp_path / "bundle")


def test_bad_input_is_refused_before_training(source, tmp_path):
    write_image(tmp_path / "one" / "cat" / "a.png", picture("red"))
    (shutil.copytree(source, tmp_path / "gap") / "spots").mkdir()
    (tmp_path / "empty").mkdir()
    (tmp_path / "thesis.txt").write_text("mine")
    for options, message in [
        ({"images": tmp_path / "one"}, "only one class"),
        ({"images": tmp_path / "one" / "cat"}, "no class folders"),
        ({"images": tmp_path / "gap"}, "class 'spots' .* has no usable images"),
        ({"target": tmp_path / "empty"}, "no usable images"),
        ({"out": tmp_path / "thesis.txt"}, "left alone"),
        ({"widths": [1.5]}, "grid is not valid"),
        ({"steps": 0}, "--steps"),
        ({"frozen": True, "target": source}, "--frozen fits only heads"),
        ({"teacher": BACKBONE}, "--teacher labels a --target"),
        ({"target": source, "teacher": "timm:nothing"}, "no pretrained model 'nothing'"),
        ({"tact": "colour"}, "needs a --target"),
        ({"target": source, "tact": "blur"}, "no augmentation 'blur'"),
        ({"backbone": "timm:mobilenetv3_small_050"}, "Add --frozen"),
        ({"backbone": "timm:seresnet33ts"}, "Add --frozen"),
        ({"backbone": "timm:resnext50_32x4d"}, "Add --frozen"),
    ]:
        with pytest.raises(GearshiftError, match=message):
            train(**{"images": source, "out": tmp_path / "net", "backbone": BACKBONE} | options)
