"""PyTorch writes GELU in an order that ONNX Runtime does not fuse, which costs five passes over memory."""

import onnx_ir as ir

from .builder import made_by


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
