"""timm, torchvision and Hugging Face models with the user's own weights."""

import argparse
import socket
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import timm.data
import tiny
import torch
import torchvision
import transformers
from helpers import LABELS, picture, write_image
from PIL import Image
from skimage import data as samples
from tensorrt_rules import suits_tensorrt
from torch import nn

from gearshift.devices.vision import read_image, resize
from gearshift.export import export
from gearshift.export.models.loader import load_variants
from gearshift.runtime import Classifier, GearshiftError
from gearshift.teaching import teach

IMAGES = np.random.default_rng(0).normal(size=(2, 3, 32, 32)).astype(np.float32)


@pytest.fixture
def photo(tmp_path):
    return write_image(tmp_path / "photo.png", samples.coffee()[::2, ::2, ::-1])


@pytest.fixture
def trained():
    model = timm.create_model("tiny_resnet", pretrained=True, num_classes=4).eval()
    nn.init.normal_(model.fc.weight)
    return model


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def renamed(state, old, new):
    return {key.replace(old, new): value for key, value in state.items()}


def zeroed(state):
    return {key: 0 * value for key, value in state.items()}


@pytest.mark.parametrize(
    "saved",
    [
        lambda state: state,
        lambda state: {"state_dict": prefixed("module.", state), "args": argparse.Namespace(lr=1)},
        lambda state: {"model_ema": zeroed(state), "model": state, "best": np.float64(0.9)},
        lambda state: {"avg_model": zeroed(state), "model": state, "root": Path("a"), "losses": np.ones(2)},
        lambda state: {"state_dict": prefixed("net._orig_mod.", state) | {"loss.weight": torch.ones(4)}},
        lambda state: prefixed("ema.", zeroed(state)) | prefixed("model.", state),
        lambda state: renamed(state, "fc.", "fc.1."),
        lambda state: renamed(prefixed("backbone.", state), "backbone.fc.", "head."),
    ],
)
def test_checkpoints_as_scripts_save_them(trained, tmp_path, saved):
    torch.save(saved(trained.state_dict()), tmp_path / "a.pth")
    [variant] = load_variants(tiny.BACKBONE, [32], tmp_path / "a.pth", None)
    assert variant.scores(IMAGES) == pytest.approx(
        trained(torch.from_numpy(IMAGES)).detach().numpy(), abs=1e-4
    )


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda model: model, r"whole pickled model.*\n.*import export\n.*export\(torch.load"),
        (lambda model: {"epoch": 3}, r"lacks \d+ tensors, such as conv1.0.weight"),
        (lambda model: model.state_dict() | {"layer4.1.conv1.weight": torch.ones(2, 2)}, "more layers"),
        (
            lambda model: prefixed("net.", model.state_dict()) | {"head.weight": torch.ones(2, 4)},
            "more layers",
        ),
        (
            lambda model: (
                renamed(model.state_dict(), "fc.", "fc.1.") | prefixed("fc.0.", nn.LayerNorm(32).state_dict())
            ),
            "more layers",
        ),
        (lambda model: model.state_dict() | {"bn1.bias": torch.ones(2)}, "size mismatch for bn1.bias"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(trained, tmp_path, saved, message):
    torch.save(saved(trained), tmp_path / "a.pt")
    with pytest.raises(GearshiftError, match=message):
        export(tiny.BACKBONE, tmp_path / "b", weights=tmp_path / "a.pt")


def test_a_pickle_is_never_run(tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save(Toucher(), tmp_path / "a.pt")
    with pytest.raises(GearshiftError, match="pickled"):
        export(tmp_path / "a.pt", tmp_path / "b")
    assert not (tmp_path / "touched").exists()


def test_weights_alone_need_an_architecture(trained, tmp_path):
    safetensors.torch.save_file(trained.state_dict(), tmp_path / "a.safetensors")
    with pytest.raises(GearshiftError, match="--weights"):
        export(tmp_path / "a.safetensors", tmp_path / "b")


@pytest.mark.parametrize("suffix", [".onnx", ".pt", ".safetensors", ".bin"])
@pytest.mark.parametrize("content", [b"", np.random.default_rng(0).bytes(5000)], ids=["empty", "random"])
def test_a_file_that_is_no_model(cli, tmp_path, suffix, content):
    (file := tmp_path / f"a{suffix}").write_bytes(content)
    for arguments in ([file], [tiny.BACKBONE, "--weights", file]):
        done = cli("export", *arguments, "--out", tmp_path / "b")
        assert done.code == 1 and file.name in done.err and "again" in done.err


@pytest.mark.slow
def test_torchvision_with_a_new_head_and_no_network(cli, photo, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", None)
    torch.manual_seed(0)
    model = torchvision.models.squeezenet1_1(num_classes=2).eval()
    nn.init.normal_(model.classifier[1].weight, std=0.1)
    safetensors.torch.save_file(model.state_dict(), weights := tmp_path / "a.safetensors")
    (labels := tmp_path / "labels.txt").write_text("ok\ndefect\n")
    flags = "--weights", weights, "--labels", labels, "--resolutions", 224, "--out", tmp_path / "b"
    assert cli("export", "torchvision:squeezenet1_1", *flags).code == 0
    image = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.transforms()(Image.open(photo))
    scores = dict(Classifier(tmp_path / "b")(photo).top)
    assert [scores["ok"], scores["defect"]] == pytest.approx(
        model(image[None]).softmax(1)[0].tolist(), abs=2e-3
    )


def test_torchvisions_own_weights_bring_their_labels_and_crop(monkeypatch):
    state = torchvision.models.mobilenet_v2().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: state)
    for name, scaled in (("mobilenet_v2", 232), ("mobilenet_v2.imagenet1k_v1", 256)):
        [variant] = load_variants(f"torchvision:{name}", [32], None, None)
        card = variant.card
        assert (card.labels[281], card.class_ids[281], int(224 / card.framing.crop)) == (
            "tabby",
            "n02123045",
            scaled,
        )


RESNET = transformers.ResNetConfig(
    embedding_size=8, hidden_sizes=[8], depths=[1], id2label={0: "a", 1: "b, c"}
)
VIT = transformers.ViTConfig(
    hidden_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=8,
    image_size=224,
    id2label=RESNET.id2label,
)


@pytest.mark.parametrize(
    ("config", "processor", "options"),
    [
        (RESNET, "ConvNext", {"size": {"shortest_edge": 224}, "crop_pct": 0.9}),
        (VIT, "ViT", {}),
    ],
)
@pytest.mark.slow
def test_a_hugging_face_folder(photo, tmp_path, caplog, config, processor, options):
    torch.manual_seed(0)
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    processor = getattr(transformers, f"{processor}ImageProcessor")(**options)
    for part in (model, processor):
        part.save_pretrained(tmp_path / "own")
    pixels = processor(Image.open(photo), return_tensors="pt")["pixel_values"]
    export(tmp_path / "own", tmp_path / "b", resolutions=[pixels.shape[-1]])
    scores = dict(Classifier(tmp_path / "b")(photo).top)
    assert [scores["a"], scores["b, c"]] == pytest.approx(
        model(pixels).logits.softmax(1)[0].tolist(), abs=1e-3
    )
    assert "not fully understood" not in caplog.text
    suits_tensorrt(tmp_path / "b")


@pytest.mark.slow
def test_a_bare_backbone_exports_to_be_taught(photos, tmp_path):
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=56
    )
    torch.manual_seed(0)
    transformers.Dinov2Model(config).save_pretrained(backbone := tmp_path / "backbone")
    transformers.ViTImageProcessor().save_pretrained(backbone)
    with pytest.raises(GearshiftError, match=r"without classes.*gearshift teach"):
        export(backbone, tmp_path / "b", resolutions=[28], images=photos)
    export(backbone, tmp_path / "b", resolutions=[28])
    assert Classifier(tmp_path / "b")(picture("red")).label == "untaught"
    teach(tmp_path / "b", photos, tmp_path / "taught")
    assert [Classifier(tmp_path / "taught")(picture(each, 99)).label for each in LABELS] == LABELS
    suits_tensorrt(tmp_path / "taught")
    assert not operators_in(tmp_path / "b") & {"IsNaN", "Where", "Resize"}


def operators_in(bundle):
    graphs = (onnx.load(path, load_external_data=False).graph for path in bundle.glob("r[0-9]*.onnx"))
    return {node.op_type for graph in graphs for node in graph.node}


@pytest.mark.slow
def test_fused_attention_is_exported_plain(tmp_path):
    vit = timm.models.VisionTransformer(32, 16, num_classes=3, embed_dim=32, depth=1, num_heads=2)
    export(vit, tmp_path / "b", resolutions=[32], mean=[0.5], std=[0.5])
    assert operators_in(tmp_path / "b") & {"IsNaN", "Where", "Softmax"} == {"Softmax"}


def test_hugging_face_models_that_are_no_classifiers(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path / "text")
    (tmp_path / "empty").mkdir()
    for name, message in {
        "text": "not an image classifier",
        "empty": "cannot load",
    }.items():
        with pytest.raises(GearshiftError, match=message):
            export(f"hf:{tmp_path / name}", tmp_path / "b")


def test_a_processor_that_is_not_understood_is_not_guessed_at(tmp_path):
    transformers.AutoModelForImageClassification.from_config(RESNET).save_pretrained(tmp_path)
    transformers.MobileViTImageProcessor(size={"shortest_edge": 64}, crop_size=32).save_pretrained(tmp_path)
    with pytest.raises(GearshiftError, match="not known how hf:"):
        export(tmp_path, tmp_path / "b", resolutions=[32])


@pytest.mark.parametrize(
    ("processor", "options"),
    [
        ("EfficientNet", {"size": {"height": 64, "width": 64}, "image_std": [0.47, 0.48, 0.49]}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "do_center_crop": True}),
        ("Levit", {}),
        ("PoolFormer", {}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("MobileViT", {"size": {"shortest_edge": 288}, "crop_size": 256}),
    ],
)
def test_our_pixels_are_the_processors(photo, tmp_path, caplog, processor, options):
    processor = getattr(transformers, f"{processor}ImageProcessor")(**options)
    for part in (transformers.AutoModelForImageClassification.from_config(RESNET), processor):
        part.save_pretrained(tmp_path / "own")
    [variant] = load_variants(tmp_path / "own", [32], None, None)
    card, theirs = variant.card, processor(Image.open(photo), return_tensors="pt")["pixel_values"].numpy()
    ours = card.normalise(resize(read_image(photo), card.size, card.framing)[None])
    assert np.abs(ours - theirs).mean() * card.std[0] < 1.5 / 255
    assert "not fully understood" not in caplog.text


def test_transformers_run_at_other_sizes(tmp_path):
    transformers.AutoModelForImageClassification.from_config(VIT).save_pretrained(tmp_path)
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    vision = torchvision.models.VisionTransformer(64, 16, 1, 2, 16, 8, num_classes=3)
    for model in (tmp_path, vision):
        assert [each.size for each in load_variants(model, [32, 96], None, None)] == [(32, 32), (96, 96)]


@pytest.mark.parametrize(
    ("name", "options", "side"), [("test_resnet", {"in_chans": 1}, 160), ("test_vit", {"img_size": 64}, 64)]
)
def test_a_checkpoint_shows_its_channels_and_size(tmp_path, name, options, side):
    torch.manual_seed(0)
    module = timm.create_model(name, num_classes=3, **options).eval()
    torch.save(module.state_dict(), tmp_path / "own.pth")
    variant = load_variants(f"timm:{name}", None, tmp_path / "own.pth", None)[0]
    grey = np.random.default_rng(0).random((1, 1, side, side), np.float32)
    own = module(torch.from_numpy(grey).repeat(1, options.get("in_chans", 3), 1, 1))
    assert variant.size == (side, side)
    assert variant.scores(grey.repeat(3, 1)) == pytest.approx(own.detach().numpy(), abs=1e-5)
