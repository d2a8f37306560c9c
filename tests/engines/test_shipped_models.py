"""Every shipped model stays within what TensorRT can compile."""

from importlib.resources import files
from pathlib import Path

import onnx
import pytest

WEIGHTS = files("pilotage.models") / "weights"
# An INT8 twin is for the CPU alone.
PATHS = sorted(set(WEIGHTS.glob("*.onnx")) - set(WEIGHTS.glob("*.int8.onnx")))


def read_operators(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    return {name for line in lines if not line.startswith("#") for name in line.split()}


ALLOWED = read_operators(Path(__file__).with_name("tensorrt_operators.txt"))


@pytest.fixture(params=PATHS, ids=lambda path: path.name)
def model(request):
    return onnx.shape_inference.infer_shapes(onnx.load(request.param), data_prop=True)


def test_the_models_are_there():
    assert {"matcher", "yolov8", "yolov8-graph"} <= {path.stem for path in PATHS}


def test_operators_and_opset(model):
    assert {node.op_type for node in model.graph.node} <= ALLOWED
    assert {node.domain for node in model.graph.node} == {""}
    assert all(9 <= opset.version <= 20 for opset in model.opset_import if not opset.domain)


def test_every_shape_is_static(model):
    graph = model.graph
    for value in (*graph.input, *graph.output, *graph.value_info):
        tensor = value.type.tensor_type
        assert tensor.HasField("shape"), value.name
        assert all(dim.HasField("dim_value") for dim in tensor.shape.dim), value.name
        assert tensor.elem_type != onnx.TensorProto.DOUBLE, value.name
    for value in (*graph.input, *graph.output):
        assert value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT, value.name


def test_the_limits_on_single_operators(model):
    constants = {tensor.name for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type.startswith("Reduce") or node.op_type == "TopK":
            assert set(node.input[1:]) <= constants, node.name
        if node.op_type == "Resize":
            assert not [a for a in node.attribute if a.s == b"cubic"], node.name
            assert not [a for a in node.attribute if a.name == "antialias" and a.i], node.name


def test_the_allowed_operators_are_in_the_full_list(data_dir):
    full_list = data_dir.parent / "tensorrt-ops.txt"
    if not full_list.exists():
        pytest.skip("no operator list lies beside the development data")
    assert not ALLOWED - read_operators(full_list)
