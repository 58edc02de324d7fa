"""A bundle's graph with its weights inside.

onnx's own loader refuses a file that has several hard links, as those of a console's versions have. Here the
bundle vouches for the file: it must be one that the manifest names, with the checksum that it gives.
"""

import onnx

from ...bundle import Bundle, Form


def whole_graph(bundle: Bundle, name: str, form: Form) -> onnx.ModelProto:
    model = onnx.load(bundle.graph_file(name, form).path, load_external_data=False)
    read_weights(model, bundle)
    return model


def read_weights(model: onnx.ModelProto, bundle: Bundle) -> None:
    for tensor in model.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            where = {entry.key: entry.value for entry in tensor.external_data}
            with bundle.path(where["location"]).open("rb") as file:
                file.seek(int(where["offset"]))
                tensor.raw_data = file.read(int(where["length"]))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
