"""A model repository, read with Triton's own schema. No Triton server runs."""

import json

import numpy as np
import onnxruntime
import pytest
from google.protobuf import text_format
from helpers import LABELS, edit_manifest, picture
from tritonclient.grpc import model_config_pb2 as schema

from gearshift.runtime import inspect


def config_of(folder):
    return text_format.Parse((folder / "config.pbtxt").read_text(), schema.ModelConfig())


@pytest.mark.parametrize("backend", ["tensorrt", "cpu"])
def test_each_gear_is_a_model_that_its_config_describes(cli, calibrated, tmp_path, backend):
    assert cli("extract", calibrated, "--triton", tmp_path / "models", "--backend", backend).code == 0
    gears = [
        each["name"]
        for each in inspect(calibrated)["gears"]
        if backend != "cpu" or "fp16" not in each["name"]
    ]
    assert {path.name for path in (tmp_path / "models").iterdir()} == {f"calibrated-{gear}" for gear in gears}
    for folder in (tmp_path / "models").iterdir():
        config, session = config_of(folder), onnxruntime.InferenceSession(folder / "1/model.onnx")
        [image], [probs] = config.input, config.output
        assert (config.name, config.platform) == (folder.name, "onnxruntime_onnx")
        assert config.max_batch_size > 1 and config.HasField("dynamic_batching")
        assert (image.data_type, probs.data_type) == (schema.TYPE_UINT8, schema.TYPE_FP32)
        assert "crop" in json.loads(config.parameters["framing"].string_value)
        assert bool(config.optimization.execution_accelerators.gpu_execution_accelerator) == (
            backend != "cpu"
        )
        for tensorrt in config.optimization.execution_accelerators.gpu_execution_accelerator:
            settings, shape = tensorrt.parameters, "x".join(map(str, image.dims))
            assert settings["trt_profile_min_shapes"] == f"image:1x{shape}"
            assert settings["trt_profile_max_shapes"] == f"image:{config.max_batch_size}x{shape}"
            assert (
                settings["trt_engine_cache_enable"] == "1"
                and folder.name in settings["trt_engine_cache_path"]
            )
        batch = np.stack([picture(colour, size=tuple(image.dims[:2])) for colour in LABELS])
        [scores] = session.run(None, {image.name: batch})
        assert [each.name for each in session.get_outputs()] == [probs.name] and scores.shape[1:] == tuple(
            probs.dims
        )
        assert [
            (folder / probs.label_filename).read_text().splitlines()[at] for at in scores.argmax(1)
        ] == LABELS


def test_a_repository_keeps_what_is_not_ours(cli, own_bundle, tmp_path):
    edit_manifest(own_bundle, lambda manifest: manifest.update(labels=["two\nlines", "b", "c"]))
    bundle, models = own_bundle.rename(tmp_path / 'my "birds"'), tmp_path / "models"
    (theirs := models / "my_birds_-r64-fp32").mkdir(parents=True)
    assert "nothing was written" in cli("extract", bundle, "--triton", models).err
    assert list(models.iterdir()) == [theirs]
    for _ in range(2):
        assert cli("extract", bundle, "--triton", models, "--gear", "r16-fp32").code == 0
    [ours] = set(models.iterdir()) - {theirs}
    assert config_of(ours).name == ours.name and (ours / "labels.txt").read_text() == "two lines\nb\nc\n"
    assert "outside the bundle" in cli("extract", bundle, "--triton", bundle / "models").err
    assert "--triton DIR" in cli("extract", bundle).err
