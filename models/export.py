"""Static-shape ONNX export, the same way for every network."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import torch

OPSET = 18  # inside what TensorRT 10.3 parses


def export_onnx(
    module: torch.nn.Module,
    example_inputs: Mapping[str, torch.Tensor],
    output_names: Sequence[str],
    path: Path,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write `module`, in evaluation mode, as one file that replaces `path` atomically."""
    program = torch.onnx.export(
        module.eval(),
        tuple(example_inputs.values()),
        input_names=list(example_inputs),
        output_names=list(output_names),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # The exporter notes stack traces, and so the trainer's file paths, on every part.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]
    for tensor in graph.initializer:
        del tensor.metadata_props[:]
    onnx.helper.set_model_props(model, dict(metadata or {}))
    onnx.checker.check_model(model)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_bytes(model.SerializeToString())
    partial.replace(path)
