"""tf2onnx's command, with one fault mended. It runs by its path, since TensorFlow must not meet PyTorch."""

from typing import Any

import numpy as np
from tf2onnx.convert import main
from tf2onnx.handler import tfl_op
from tf2onnx.tflite_handlers.tfl_math import TflFullyConnectedOp


@tfl_op(["TFL_FULLY_CONNECTED"])
class FullyConnected:
    @classmethod
    def to_tf(cls, graph: Any, node: Any, **options: Any) -> None:
        """tf2onnx 1.17 loses the bias where it flattens the input itself, as for Google's bird model."""
        if not node.attr["keep_num_dims"].i and graph.get_rank(node.input[0]) != 2:
            shape = [-1, graph.get_shape(node.input[1])[1]]
            wanted = graph.make_const(f"{node.name}/flat_shape", np.array(shape, np.int64))
            dtypes = [graph.get_dtype(node.input[0])]
            flat = graph.make_node(
                "Reshape", [node.input[0], wanted.output[0]], shapes=[shape], dtypes=dtypes
            )
            graph.replace_input(node, node.input[0], flat.output[0], 0)
        TflFullyConnectedOp.to_tf(graph, node, **options)


if __name__ == "__main__":
    main()
