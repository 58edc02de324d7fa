"""GELUs and attention, rewritten into equal forms for which ONNX Runtime has fast kernels."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from .builder import extend, made_by


def order_gelus(graph: ir.Graph) -> None:
    """x * (0.5 * (1 + erf)) becomes (x * (1 + erf)) * 0.5."""
    for last in graph:
        if last.op_type != "Mul":
            continue
        x, halved = last.inputs
        first = made_by(halved, "Mul")
        if not (first and halved and len(halved.uses()) == 1):
            continue
        half, shifted = first.inputs
        add = made_by(shifted, "Add")
        if add and made_by(add.inputs[0], "Erf") and half and half.is_initializer():
            first.replace_input_with(0, x)
            last.replace_input_with(0, halved)
            last.replace_input_with(1, half)


def batch_heads(graph: ir.Graph, shapes: Mapping[ir.Value, Sequence[int]]) -> None:
    """A general transpose of the keys is slow. With the heads in the batch, the product turns them itself."""
    products = [
        (node, keys)
        for node in graph
        if node.op_type == "MatMul" and (keys := made_by(node.inputs[1], "Transpose"))
        if list(keys.attributes.get_ints("perm", ())) == [0, 2, 3, 1]
    ]
    if not products:
        return
    op = extend(graph, "heads").op
    for product, keys in products:
        queries, scores = product.inputs[0], product.outputs[0]
        if queries is None or not shapes.keys() >= {queries, scores}:
            continue
        if shapes[queries][:2] != shapes[keys.outputs[0]][:2]:
            continue
        *_, tokens, width = shapes[queries]
        others = shapes[scores][-1]
        rows = op.Reshape(op.Transpose(keys.inputs[0], perm=[0, 2, 1, 3]), [-1, others, width])
        flat = op.MatMul(op.Reshape(queries, [-1, tokens, width]), op.Transpose(rows, perm=[0, 2, 1]))
        scores.replace_all_uses_with(op.Reshape(flat, [-1, *shapes[scores][1:]]))
    graph.sort()
