"""TFLite files from TensorFlow's converter, through the real tf2onnx and LiteRT."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from nearest_colour import NAMES, SIGNED, layer, write_colours
from tensorrt_rules import suits_tensorrt

from gearshift.export import calibrate, export
from gearshift.export.models import tflite
from gearshift.runtime import Classifier, GearshiftError, inspect
from gearshift.teaching import teach

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tflite")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tflite")
    np.savez(folder / "layer.npz", *layer(SIGNED))
    subprocess.run([sys.executable, Path(__file__).parents[2] / "tflite_files.py", folder], check=True)
    write_colours(folder / "colours")
    return folder


def answers(bundle, files, **options):
    return [result.label for result in Classifier(bundle, **options).stream(files / "colours")][::4]


def with_metadata(source, path, mean, std, labels):
    """As TFLite's metadata writer lays it out, with an input of another name."""
    builder = flatbuffers.Builder()

    def table(**fields):
        """Named kind_slot."""
        builder.StartObject(8)
        for field, value in fields.items():
            kind, slot = field.split("_")
            add = builder.PrependUint8Slot if kind == "byte" else builder.PrependUOffsetTRelativeSlot
            add(int(slot), value, 0)
        return builder.EndObject()

    def vector(*tables):
        builder.StartVector(4, len(tables), 4)
        for each in reversed(tables):
            builder.PrependUOffsetTRelative(each)
        return builder.EndVector()

    text, floats = builder.CreateString, lambda value: builder.CreateNumpyVector(np.float32([value]))
    step = table(byte_0=1, table_1=table(list_0=floats(mean), list_1=floats(std)))
    named = [table(text_0=text(f"{each}.txt"), byte_2=2, text_3=text(each)) for each in labels]
    graph = table(list_2=vector(table(list_4=vector(step))), list_3=vector(table(list_6=vector(*named))))
    builder.Finish(table(list_3=vector(graph)), b"M001")

    model = schema.ModelT.InitFromPackedBuf(source.read_bytes())
    model.subgraphs[0].tensors[model.subgraphs[0].inputs[0]].name = b"input"
    model.buffers.append(buffer := schema.BufferT())
    model.metadata.append(entry := schema.MetadataT())
    buffer.data, entry.name, entry.buffer = list(builder.Output()), "TFLITE_METADATA", len(model.buffers) - 1
    whole = flatbuffers.Builder()
    whole.Finish(model.Pack(whole), b"TFL3")
    path.write_bytes(whole.Output())
    with zipfile.ZipFile(path, "a") as archive:
        for locale, names in labels.items():
            archive.writestr(f"{locale}.txt", "\n".join(names))
    return path


def test_teachable_machines_quantised_zip_serves_every_later_step(files, tmp_path, caplog):
    with zipfile.ZipFile(download := tmp_path / "converted_tflite_quantized.zip", "w") as archive:
        archive.write(files / "uint8.tflite", "model.tflite")
        archive.writestr("labels.txt", "".join(f"{at} {name}\n" for at, name in enumerate(NAMES)))
    export(download, bundle := tmp_path / "b")
    assert answers(bundle, files) == answers(bundle, files, adapt="lame", batch=4) == NAMES
    assert "this is a guess" not in caplog.text
    gear = onnx.load(next(bundle.glob("r224-fp32*.onnx"))).graph
    assert not any("uantize" in node.op_type for node in gear.node)
    assert [side.dim_value for side in gear.output[1].type.tensor_type.shape.dim] == [0, 3]
    assert calibrate(bundle, files / "colours") == ["r224-int8"]
    suits_tensorrt(bundle)
    teach(bundle, files / "colours", tmp_path / "taught")
    assert answers(tmp_path / "taught", files) == NAMES


def test_embedded_labels_and_normalisation(files, tmp_path):
    labels = {"la": ["niger", "caeruleus", "viridis", "canus", "ruber"], "en": ["None", *NAMES[1:]]}
    export(with_metadata(files / "float.tflite", tmp_path / "m.tflite", 127.5, 127.5, labels), tmp_path / "b")
    assert answers(tmp_path / "b", files) == inspect(tmp_path / "b")["labels"] == ["background", *NAMES[1:]]


def test_a_conversion_that_changes_the_answers_is_refused(files, tmp_path, monkeypatch):
    converted = tflite._converted(files / "int8.tflite")
    monkeypatch.setattr(tflite, "_converted", lambda _: converted)
    export(files / "int8.tflite", tmp_path / "b", labels=NAMES)
    assert answers(tmp_path / "b", files) == NAMES
    weight = next(each for each in converted.graph.initializer if sorted(each.dims) == [3, 5])
    weight.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), weight.name))
    with pytest.raises(GearshiftError, match="away from its own"):
        export(files / "int8.tflite", tmp_path / "b")


def test_googles_bird_model_answers_and_scores_as_litert_does(data, tmp_path):
    export((birds := data.parent / "cases/birds") / "model.tflite", tmp_path / "b", fp16=False)
    with Classifier(tmp_path / "b") as classifier:
        for photo, index in json.loads((birds / "expected.json").read_text())["photos"].items():
            result = classifier(data / photo)
            assert result.index == index and result.score > 0.6


def test_a_dense_layer_that_flattens_its_own_input_keeps_its_bias(files, tmp_path):
    """Older converters left the flattening to the layer."""
    model = schema.ModelT.InitFromPackedBuf((files / "float.tflite").read_bytes(), 0)
    [graph] = model.subgraphs
    mean = next(each for each in graph.operators if isinstance(each.builtinOptions, schema.ReducerOptionsT))
    mean.builtinOptions.keepDims, pooled = True, graph.tensors[mean.outputs[0]]
    pooled.shape, pooled.shapeSignature = [1, 1, 1, 3], None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (tmp_path / "m.tflite").write_bytes(builder.Output())
    export(tmp_path / "m.tflite", tmp_path / "b", labels=NAMES)
    assert answers(tmp_path / "b", files) == NAMES


def test_a_file_that_is_cut_off(files, tmp_path):
    (tmp_path / "m.tflite").write_bytes((files / "float.tflite").read_bytes()[:900])
    with pytest.raises(GearshiftError, match="not a whole TFLite model"):
        export(tmp_path / "m.tflite", tmp_path / "b")
