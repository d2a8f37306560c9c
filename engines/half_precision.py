"""Rewrites an FP32 ONNX model to compute in FP16 where that pays and is safe.

TensorRT 11 takes precision from the model's own types and from nothing else. The convolutions
and large dense layers become FP16, and so does what merely joins them. Inputs, outputs, norms,
softmax, box decoding and anything that comes near FP16's range stay FP32.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from .agreement import Tensors
from .arrays import Floats

MAX_MAGNITUDE = float(np.finfo(np.float16).max) / 16  # the rest is for inputs unlike the samples

_LEAST_DENSE_WEIGHTS = 1 << 19  # below this, the casts around a layer cost more than they save
_JOINING = {
    *("Add", "Mul", "Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "MaxPool"),
    *("Concat", "Split", "Slice", "Resize", "Reshape", "Flatten", "Transpose"),
}


def to_half(model: ModelProto, samples: Sequence[Tensors]) -> ModelProto | None:
    """None if no part of it is worth converting. The samples show how large its values get."""
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    graph = model.graph
    chosen = _worthwhile(model)
    if not chosen:
        return None
    weights = {tensor.name: tensor for tensor in graph.initializer}
    floats = tensors_of_type(model, TensorProto.FLOAT)
    touched = {index: floats.intersection(_data(graph.node[index])) for index in chosen}
    peaks = peak_magnitudes(model, set().union(*touched.values()), samples)
    chosen = {
        i for i in chosen if touched[i] and max(map(peaks.__getitem__, touched[i])) <= MAX_MAGNITUDE
    }
    if not chosen:
        return None

    nodes: list[NodeProto] = []
    halves: set[str] = set()  # the tensors that have an FP16 twin by now
    wanted_whole = {output.name for output in graph.output}
    for index, node in enumerate(graph.node):
        wanted_whole.update(node.input[_data_inputs(node) if index in chosen else 0 :])
    for index, original in enumerate(graph.node):
        node = NodeProto()
        node.CopyFrom(original)
        casts_back = []
        if index in chosen:
            for slot, name in enumerate(node.input[: _data_inputs(node)]):
                if name not in floats:
                    continue
                if name in weights and name not in halves:
                    values = numpy_helper.to_array(weights[name]).astype(np.float16)
                    graph.initializer.append(numpy_helper.from_array(values, _half(name)))
                elif name not in halves:
                    nodes.append(cast(name, _half(name), TensorProto.FLOAT16))
                halves.add(name)
                node.input[slot] = _half(name)
            for slot, name in enumerate(node.output):
                if name in floats:
                    halves.add(name)
                    node.output[slot] = _half(name)
                    if name in wanted_whole:
                        casts_back.append(cast(_half(name), name, TensorProto.FLOAT))
        nodes += [node, *casts_back]
    kept = [t for t in graph.initializer if t.name in wanted_whole or t.name not in weights]
    half = with_graph(model, nodes, kept)
    onnx.checker.check_model(half, full_check=True)  # as strict about types as TensorRT is
    return half


def peak_magnitudes(
    model: ModelProto, names: set[str], samples: Sequence[Tensors]
) -> dict[str, float]:
    """The largest absolute value that each of these FP32 tensors takes. NaN counts as infinite."""
    arrays = {
        t.name: [numpy_helper.to_array(t)] for t in model.graph.initializer if t.name in names
    }
    arrays |= {name: [sample[name] for sample in samples] for name in names & samples[0].keys()}
    peaks = {name: max(map(_peak, values)) for name, values in arrays.items()}
    computed = sorted(names - peaks.keys())
    probe = with_graph(model, model.graph.node, model.graph.initializer)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in computed)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3  # it remarks on each weight that the probed part does not use
    session = onnxruntime.InferenceSession(
        probe.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    for sample in samples:
        for name, values in zip(computed, session.run(computed, dict(sample)), strict=True):
            peaks[name] = max(peaks.get(name, 0.0), _peak(values))
    return peaks


def tensors_of_type(inferred: ModelProto, element_type: int) -> set[str]:
    graph = inferred.graph
    values = (*graph.input, *graph.output, *graph.value_info)
    return {value.name for value in values if value.type.tensor_type.elem_type == element_type} | {
        tensor.name for tensor in graph.initializer if tensor.data_type == element_type
    }


def with_graph(
    model: ModelProto, nodes: Iterable[NodeProto], weights: Iterable[TensorProto]
) -> ModelProto:
    """The same inputs and outputs around another graph."""
    old = model.graph
    graph = helper.make_graph(list(nodes), old.name, old.input, old.output, list(weights))
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def cast(source: str, target: str, element_type: int) -> NodeProto:
    return helper.make_node("Cast", [source], [target], to=element_type)


def _worthwhile(model: ModelProto) -> set[int]:
    """The indices of the heavy nodes, and of those that join one straight to another."""
    nodes = list(enumerate(model.graph.node))
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
    # YOLOv8 takes the mean of each edge's distribution with a convolution. That is decoding.
    shares = {node.output[0] for _, node in nodes if node.op_type == "Softmax"}
    heavy = {
        index
        for index, node in nodes
        if (node.op_type in ("Conv", "ConvTranspose") and node.input[0] not in shares)
        or (
            node.op_type in ("Gemm", "MatMul")
            and sizes.get(node.input[1], 0) >= _LEAST_DENSE_WEIGHTS
        )
    }

    def reached(forward: bool) -> set[int]:
        indices, tensors = set(), set[str]()
        for index, node in nodes if forward else reversed(nodes):
            near, far = (node.input, node.output) if forward else (node.output, node.input)
            if index in heavy or (node.op_type in _JOINING and tensors.intersection(near)):
                indices.add(index)
                tensors.update(far)
        return indices

    return reached(forward=True) & reached(forward=False)


def _data_inputs(node: NodeProto) -> int:
    """How many of its inputs share its type. Resize's scales are FP32 whatever it resizes."""
    return 1 if node.op_type == "Resize" else len(node.input)


def _data(node: NodeProto) -> list[str]:
    return [*node.input[: _data_inputs(node)], *node.output]


def _half(name: str) -> str:
    return f"{name}:fp16"


def _peak(values: Floats) -> float:
    peak = float(np.abs(values).max(initial=0.0))
    return math.inf if math.isnan(peak) else peak
