"""A PyTorch module as an ONNX graph."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO

import onnx_ir as ir
import torch
from onnxscript import optimizer

from ...bundle import Size
from ...core import GearshiftError, first_line
from ..graphs.builder import BATCH, OPSET


def trace_module(module: torch.nn.Module, size: Size, batched: bool = True) -> ir.Model:
    example = torch.zeros(1 + batched, 3, *size)  # a batch of one would be taken for a constant
    try:
        with _quiet():
            program = torch.onnx.export(
                module,
                (example,),
                dynamo=True,
                opset_version=OPSET,
                dynamic_shapes=({0: torch.export.Dim(BATCH)},) if batched else None,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise GearshiftError(
            f"PyTorch cannot export this model: {first_line(error.__cause__ or error)}. "
            "Its forward pass must not branch on pixel values."
        ) from error
    assert program is not None
    model = program.model
    if model.opset_imports[""] != OPSET:
        raise GearshiftError(f"This model needs ONNX opset {model.opset_imports['']}; bundles use {OPSET}.")

    # Batch norm stays unfolded, hidden from the optimiser, so that gears with different statistics
    # still share their convolutions' weights. Every backend folds it when it loads the graph.
    norms = [node for node in model.graph if node.op_type == "BatchNormalization"]
    for node in norms:
        node.domain = "hidden"
    model.opset_imports["hidden"] = 1
    optimizer.optimize(model)
    for node in norms:
        node.domain = ""
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about its own internals, and on failure it prints the whole graph."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
