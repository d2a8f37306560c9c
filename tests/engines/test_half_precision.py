import numpy as np
import onnx
import pytest
from pilotage.engines.agreement import noise_inputs, worst_difference
from pilotage.engines.half_precision import tensors_of_type, to_half
from pilotage.engines.half_simulation import simulate_half
from pilotage.engines.onnx_runtime import OnnxRuntimeEngine

SAMPLES = noise_inputs({"image": (1, 1, 16, 16)})


def half_operators(model):
    halves = tensors_of_type(onnx.shape_inference.infer_shapes(model), onnx.TensorProto.FLOAT16)
    return [node.op_type for node in model.graph.node if node.output[0] in halves]


def difference(path, half, samples):
    onnx.save(simulate_half(half), path.with_name("simulated.onnx"))
    engines = (OnnxRuntimeEngine(path.with_name(name), 1) for name in ("simulated.onnx", path.name))
    return worst_difference(*(list(map(engine.run, samples)) for engine in engines))


def test_convolutions_and_what_joins_them_become_fp16(small_model):
    path = small_model()
    half = to_half(onnx.load(path), SAMPLES)
    assert half_operators(half) == ["Cast", "Conv", "Relu", "Conv"]
    assert 1e-5 < difference(path, half, SAMPLES).rms < 2e-3


def test_what_fp16_cannot_hold_stays_fp32(small_model):
    assert to_half(onnx.load(small_model(gain=5e3)), SAMPLES) is None


@pytest.mark.parametrize(("factor", "overflows"), [(10, False), (1000, True)])
def test_the_simulation_overflows_past_the_headroom(small_model, factor, overflows):
    path = small_model(gain=500)
    half = to_half(onnx.load(path), SAMPLES)
    larger = [{"image": factor * sample["image"]} for sample in SAMPLES]
    assert np.isinf(difference(path, half, larger).rms) == overflows
