"""The matcher's twin for the CPU: 8-bit arithmetic, and pictures of any size."""

import hashlib
import tempfile
from pathlib import Path

import onnx
from onnxruntime import quantization

from ...engines.arrays import Floats
from ...engines.matcher import CHANNELS

_QUANTISED = ("Conv", "Relu", "Add", "Resize")


class _Pictures:
    def __init__(self, pictures: Floats) -> None:
        self._left = iter(pictures)

    def get_next(self) -> dict[str, Floats] | None:
        return next(({"image": picture[None]} for picture in self._left), None)


def quantise_matcher(path: Path, pictures: Floats) -> None:
    """Write the twin of `path`, with ranges from (N, 1, H, W) contrast-normalised pictures."""
    model = onnx.load(path)
    graph = model.graph
    del graph.value_info[:]
    free = onnx.helper.make_tensor_value_info
    graph.input[0].CopyFrom(free("image", onnx.TensorProto.FLOAT, (1, 1, "height", "width")))
    graph.output[0].CopyFrom(
        free("descriptors", onnx.TensorProto.FLOAT, (1, "rows", "cols", CHANNELS))
    )
    # The first layer is quicker in floats, and the normalisation after the last needs them.
    convolutions = [place for place, node in enumerate(graph.node) if node.op_type == "Conv"]
    in_floats = [*graph.node[: convolutions[1]], *graph.node[convolutions[-1] + 1 :]]
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder) / path.name
        quantization.quantize_static(
            model,
            partial,
            _Pictures(pictures),
            quantization.QuantFormat.QOperator,
            list(_QUANTISED),
            per_channel=True,
            reduce_range=True,  # 7-bit weights cannot overflow a CPU that lacks VNNI
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=[node.name for node in in_floats],
            extra_options={"CalibMovingAverage": True},
        )
        twin = onnx.load(partial)
        properties = {entry.key: entry.value for entry in model.metadata_props}
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        onnx.helper.set_model_props(twin, {**properties, "source_sha256": digest})
        onnx.save(twin, partial)
        partial.replace(path.with_suffix(".int8.onnx"))
