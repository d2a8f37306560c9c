"""Shows on a CPU what FP16 does to a model. ONNX Runtime alone would quietly compute in FP32."""

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, numpy_helper

from .half_precision import cast, tensors_of_type, with_graph


def simulate_half(model: ModelProto) -> ModelProto:
    """An FP32 model that rounds, and overflows, after every node that is FP16 in this one.

    A GPU rounds less often, as it fuses nodes, but may also sum within a layer in FP16.
    """
    model = onnx.shape_inference.infer_shapes(model)
    halves = tensors_of_type(model, TensorProto.FLOAT16)
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        for slot, name in enumerate(node.output):
            if name in halves:
                if node.op_type == "Cast":
                    node.op_type = "Identity"
                    del node.attribute[:]
                node.output[slot] = f"{name}:exact"
                nodes.append(cast(f"{name}:exact", f"{name}:rounded", TensorProto.FLOAT16))
                nodes.append(cast(f"{name}:rounded", name, TensorProto.FLOAT))
    weights = [
        numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name)
        if tensor.name in halves
        else tensor
        for tensor in model.graph.initializer
    ]
    return with_graph(model, nodes, weights)
