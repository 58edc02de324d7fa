import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import timm
import timm.data
import torch
from helpers import LABELS, colour_network, contents, picture, write_image
from PIL import Image
from skimage import data as samples
from tensorrt_rules import suits_tensorrt
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from gearshift.export import calibrate, export
from gearshift.runtime import Classifier, GearshiftError, inspect


def pooled(*head):
    torch.manual_seed(0)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head)


@pytest.mark.parametrize(
    ("name", "options", "side"),
    [
        ("resnet26", {"layers": (1, 1, 1, 1), "channels": (8, 8, 16, 16)}, 64),
        ("mobilenetv3_small_050", {}, 64),
        ("test_vit", {"depth": 2}, 96),  # not its own size, so the position embedding is resampled
    ],
)
@pytest.mark.slow
def test_timm_architectures_agree_with_timm_from_file_to_scores(photos, tmp_path, name, options, side):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=5, **options).eval()
    export(model, tmp_path / "b", resolutions=[side])
    photo = write_image(tmp_path / "photo.png", samples.coffee()[::8, ::8, ::-1])

    if hasattr(model, "set_input_size"):
        model.set_input_size(img_size=side)
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, side, side)}
    image = timm.data.create_transform(**config)(Image.open(photo))[None]
    with FlopCounterMode(display=False) as flops, nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        expected = model(image).softmax(1)[0].tolist()
    with Classifier(tmp_path / "b") as classifier:
        assert dict(classifier(photo).top) == pytest.approx(
            dict(zip("01234", expected, strict=True)), abs=1e-3
        )
    assert inspect(tmp_path / "b")["gears"][0]["macs"] == flops.get_total_flops() // 2

    assert len(calibrate(tmp_path / "b", photos / "red", precision="int8,fp16", max_drop=100)) == 2
    suits_tensorrt(tmp_path / "b")
    half = onnx.shape_inference.infer_shapes(onnx.load(next(tmp_path.glob("b/*fp16*.onnx")))).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*half.value_info, *half.output)}
    for op_types, wanted in ((["Softmax", "LayerNormalization"], "FLOAT"), (["Conv", "MatMul"], "FLOAT16")):
        found = {types[node.output[0]] for node in half.node if node.op_type in op_types}
        assert found == {getattr(onnx.TensorProto, wanted)}


@pytest.mark.slow
def test_the_same_inputs_give_the_same_bytes(bundle, tmp_path):
    export(colour_network(), tmp_path / "again", labels=LABELS, resolutions=[256, 64, 16], fp16=False)
    assert contents(tmp_path / "again") == contents(bundle)


def test_a_bundle_is_flat_portable_and_readable_by_tensorrt_10(calibrated):
    assert all(path.is_file() for path in calibrated.iterdir())
    assert len(list(calibrated.glob("*.weights"))) == 2  # one for FP32, one for FP16
    for name, content in contents(calibrated).items():
        assert b".py" not in content and os.fsencode(calibrated.parent) not in content, name
    for path in calibrated.glob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)
        model = onnx.load(path)
        assert (model.ir_version, [(each.domain, each.version) for each in model.opset_import]) == (
            8,
            [("", 18)],
        )


def test_the_module_is_left_as_it_was(tmp_path):
    module = pooled(nn.Dropout(), nn.Linear(3, 2)).double()
    export(module, tmp_path / "b", resolutions=["8x24"])
    assert module.training and module[3].weight.dtype == torch.float64
    assert inspect(tmp_path / "b")["gears"][0]["name"] == "r8x24-fp32"


@pytest.mark.parametrize(
    ("outputs", "ending", "to_scores"),
    [
        (2, [nn.Softmax(1)], lambda y: y),
        (2, [nn.LogSoftmax(1)], torch.exp),
        (1, [], lambda y: torch.cat([1 - y.sigmoid(), y.sigmoid()])),
        (1, [nn.Sigmoid()], lambda y: torch.cat([1 - y, y])),
    ],
)
def test_scores_are_the_models_own(tmp_path, outputs, ending, to_scores):
    module = pooled(nn.Linear(3, outputs), *ending)
    export(module, tmp_path / "b", resolutions=[8], mean=0.5, std=(0.5, 0.25, 0.125))
    rgb = torch.tensor([1.0, -2.0, -4.0]).reshape(1, 3, 1, 1)
    with Classifier(tmp_path / "b") as classifier:
        scores = dict(classifier(np.full((8, 8, 3), (0, 0, 255), np.uint8)).top)
    assert [scores["0"], scores["1"]] == pytest.approx(to_scores(module(rgb)[0]).tolist(), abs=1e-5)


@pytest.mark.slow
def test_several_modules_are_the_gears_of_one_bundle(photos, tmp_path):
    small = pooled(nn.Linear(3, 3))
    small[2].weight.data = torch.eye(3)
    models = {"large": colour_network(), "small": small}
    assert export(models, tmp_path / "b", labels=LABELS, resolutions=[16]) == [
        "large-r16-fp32",
        "small-r16-fp32",
    ]
    with Classifier(tmp_path / "b") as classifier:
        before = classifier(picture("red"), camera="a")
        classifier.set_budget(macs=1000)
        after = classifier(picture("red"), camera="a")
    assert [(each.gear, each.label) for each in (before, after)] == [
        ("large-r16-fp32", "red"),
        ("small-r16-fp32", "red"),
    ]
    with Classifier(tmp_path / "b", adapt="tact", views=1) as classifier:  # each with its own head
        for macs in (1e9, 2000):
            classifier.set_budget(macs=macs)
            assert classifier(picture("red"), camera="a").label == "red"


def test_a_module_written_for_one_image_still_takes_batches(photos, tmp_path):
    class Viewing(nn.Linear):
        def forward(self, images):
            return super().forward(images.mean((2, 3)).view(1, -1))

    export(Viewing(3, 4), tmp_path / "b", resolutions=[8])
    alone, together = ([r.score for r in Classifier(tmp_path / "b", batch=n).stream(photos)] for n in (1, 5))
    assert together == pytest.approx(alone, abs=1e-5)


def test_squash_keeps_what_a_crop_cuts_off(bundle, tmp_path):
    wide = np.hstack([picture("red", size=(60, 200)), picture("blue"), picture("red", size=(60, 200))])
    export(colour_network(), tmp_path / "b", labels=LABELS, resolutions=[32], fit="squash")
    assert (Classifier(bundle)(wide).label, Classifier(tmp_path / "b")(wide).label) == ("blue", "red")


def test_images_rank_gears_by_accuracy_or_agreement(photos, tmp_path, cli):
    mislabelled = shutil.copytree(photos, tmp_path / "photos")
    for seed in range(4):
        write_image(mislabelled / "red" / f"wrong{seed}.png", picture("blue", seed))
    for folder, expected in ((mislabelled, (0.9, None)), (photos / "red", (None, 1.0))):
        export(colour_network(), tmp_path / "b", labels=LABELS, resolutions=[16], images=folder)
        gears = inspect(tmp_path / "b")["gears"]  # FP32 and FP16
        assert [(gear["accuracy"], gear["agreement"]) for gear in gears] == [expected] * 2
        assert ("near ties" in cli("inspect", tmp_path / "b").out) == (expected[0] is None)


class Noisy(nn.Module):
    def forward(self, images):
        return images.mean((2, 3)) * (1 if torch.compiler.is_exporting() else 3)


class Branching(nn.Module):
    def forward(self, images):
        return images.mean((2, 3)) if images.sum() > 0 else images.amax((2, 3))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("timm:resnet81", {}, "no pretrained model 'resnet81'. Did you mean"),
        ("resnet18", {}, "timm:NAME"),
        (pooled(), {"labels": ["a", "b"]}, "3 classes, but there are 2 labels"),
        (pooled(), {"resolutions": ["big"]}, "'big' is not a resolution"),
        (pooled(), {"resolutions": [0]}, "'0' is not a resolution"),
        (pooled(), {"mean": (123, 116, 103)}, "Divide 0-255"),
        (pooled(), {"std": 0}, "--std must be above zero"),
        (pooled(), {"fit": "zoom"}, "no fit 'zoom'"),
        (pooled(), {"images": "nowhere"}, "nowhere is not a folder"),
        (nn.Sequential(nn.Flatten(), nn.Linear(48, 2)), {}, "at resolution 8"),
        (nn.Conv2d(3, 4, 1), {}, r"returns shape \(1, 4, 8, 8\)"),
        (Noisy(), {}, "differs from the original"),
        (Branching(), {}, "must not branch"),
        ([pooled(), pooled(nn.Linear(3, 2))], {}, "the same classes"),
        ({"../x": pooled()}, {}, "names of letters"),
        ("torchvision:resnet81", {}, "no classifier 'resnet81'. Did you mean"),
        ("torchvision:resnet18.V9", {}, "Choose IMAGENET1K_V1"),
        (pooled(), {"weights": "a.pt"}, "--weights goes with"),
    ],
)
def test_a_refused_export_leaves_nothing(tmp_path, model, options, message):
    with pytest.raises(GearshiftError, match=message):
        export(model, tmp_path / "b", **{"resolutions": [8]} | options)
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize("name", ["holiday.jpg", "birds-202412251030.onnx", "manifest.json"])
def test_a_folder_that_is_not_a_bundle_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"name": "an app"}')
    with pytest.raises(GearshiftError, match="not a bundle"):
        export(pooled(), tmp_path, resolutions=[8])
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_exporting_again_replaces_the_bundle_and_keeps_the_users_notes(own_bundle):
    (own_bundle / "notes.txt").write_text("mine")
    export(pooled(), own_bundle, resolutions=[8])
    assert [gear["name"] for gear in inspect(own_bundle)["gears"]] == ["r8-fp32", "r8-fp16"]
    assert not list(own_bundle.glob("r64*")) and (own_bundle / "notes.txt").exists()


@pytest.mark.slow
def test_a_writer_killed_at_the_last_moment_leaves_the_old_bundle(own_bundle, photos):
    before = inspect(own_bundle)
    script = (
        "import os, sys; from gearshift.export import calibrate\n"
        "def die(event, arguments):\n"
        "    if event == 'os.rename' and str(arguments[1]).endswith('.bundle/manifest.json'):\n"
        "        os.kill(os.getpid(), 9)\n"
        "sys.addaudithook(die); calibrate(*sys.argv[1:])"
    )
    assert subprocess.run([sys.executable, "-c", script, own_bundle, photos]).returncode == -9
    assert inspect(own_bundle) == before
    export(pooled(), own_bundle, resolutions=[8])  # and the next writer clears up after it
    assert not [path for path in own_bundle.iterdir() if "int8" in path.name or path.name.startswith(".")]
