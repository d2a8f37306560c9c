import gc
import logging
import sys
from importlib.util import find_spec

import numpy as np
import onnxruntime
import pytest
from pilotage.engines import backend
from pilotage.engines.backend import load_engine
from pilotage.engines.errors import InputError
from pilotage.engines.onnx_runtime import OnnxRuntimeEngine, has_cuda_provider

CPU = "ONNX Runtime (CPU)"
MODELS = ["matcher.onnx", "yolov8.onnx", "graph.onnx"]


@pytest.fixture
def model(weights_dir):
    return weights_dir / "graph.onnx"


def random_inputs(model, seed):
    rng = np.random.default_rng(seed)
    shapes = OnnxRuntimeEngine(model, 1).input_shapes
    return {name: rng.random(shape, np.float32) for name, shape in shapes.items()}


def cached_plans(tmp_path):
    return list(tmp_path.rglob("*.plan"))


def test_a_damaged_model_is_bad_input(tmp_path):
    (tmp_path / "broken.onnx").write_bytes(b"not a model")
    with pytest.raises(InputError, match=r"broken\.onnx cannot be loaded"):
        load_engine(tmp_path / "broken.onnx")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("version", "typed_bit"), [("10.3.0", 1), ("11.4.0.106", 0)])
def test_tensorrt_is_chosen_and_named(fake_gpu, weights_dir, caplog, name, version, typed_bit):
    fake_gpu.tensorrt.__version__ = version
    fake_gpu.tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED = typed_bit
    with caplog.at_level(logging.INFO):
        load_engine(weights_dir / name)
    assert caplog.messages[-1] == f"{name} runs on TensorRT {version} (Orin, sm_87, 8 GiB)"
    assert "timing tactics" not in caplog.text


def test_runs_reuse_their_buffers_and_callers_own_the_results(fake_gpu, model):
    engine, reference = load_engine(model), OnnxRuntimeEngine(model, 1)
    allocations = fake_gpu.cuda.allocations
    batches = [random_inputs(model, seed) for seed in (1, 2)]
    results = [engine.run(inputs) for inputs in batches]
    for inputs, result in zip(batches, results, strict=True):
        np.testing.assert_array_equal(result["embeddings"], reference.run(inputs)["embeddings"])
    assert fake_gpu.cuda.allocations == allocations == 4


def test_an_input_of_the_wrong_shape_is_not_broadcast(fake_gpu, model):
    inputs = random_inputs(model, 1)
    with pytest.raises(ValueError, match="windows has shape"):
        load_engine(model).run(inputs | {"windows": inputs["windows"][:1]})


def test_memory_is_freed_with_the_engine(fake_gpu, model):
    engine, cuda = load_engine(model), fake_gpu.cuda
    assert cuda.pinned and cuda.device and cuda.streams
    del engine
    gc.collect()
    assert not (cuda.pinned or cuda.device or cuda.streams)


def test_an_engine_is_compiled_once_for_each_model_version_and_gpu(fake_gpu, model, weights_dir):
    load_engine(model)
    load_engine(model)
    assert fake_gpu.builds == 1
    load_engine(weights_dir / "matcher.onnx")
    fake_gpu.tensorrt.__version__ = "10.7.0"
    load_engine(model)
    fake_gpu.cuda.gpu.totalGlobalMem *= 2
    load_engine(model)
    assert fake_gpu.builds == 4


def test_a_truncated_or_rejected_plan_is_compiled_again(fake_gpu, model, tmp_path):
    load_engine(model)
    (plan,) = cached_plans(tmp_path)
    plan.write_bytes(plan.read_bytes()[:-100])
    assert load_engine(model).backend != CPU
    fake_gpu.plan_header = b"after a system update"
    assert load_engine(model).backend != CPU
    assert fake_gpu.builds == 3


def test_an_unwritable_cache_costs_only_time(fake_gpu, model, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert load_engine(model).backend != CPU
    assert "XDG_CACHE_HOME" in caplog.text


@pytest.mark.parametrize(
    ("stage", "reason"),
    [("parse", "no importer for Unique"), ("build", "no tactic fits"), ("run", "run the engine")],
)
def test_a_tensorrt_failure_falls_back_loudly(fake_gpu, model, caplog, stage, reason):
    fake_gpu.fails = stage
    assert load_engine(model).backend == CPU
    assert "TensorRT cannot run graph.onnx" in caplog.text
    assert reason in caplog.text


def test_a_full_gpu_falls_back_loudly(fake_gpu, model, caplog):
    fake_gpu.cuda.most_allocations = 2
    assert load_engine(model).backend == CPU
    assert "cudaMalloc failed with cudaErrorMemoryAllocation" in caplog.text


def test_an_old_tensorrt_falls_back_loudly(fake_gpu, model, caplog):
    fake_gpu.tensorrt.__version__ = "8.6.2"
    assert load_engine(model).backend == CPU
    assert "older than 10.3" in caplog.text


def test_a_jetson_that_cannot_import_tensorrt_says_so(
    fake_gpu, model, caplog, monkeypatch, tmp_path
):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert load_engine(model).backend == CPU
    assert not caplog.text or backend._JETSON_MARKER.exists()
    monkeypatch.setattr(backend, "_JETSON_MARKER", tmp_path)
    assert load_engine(model).backend == CPU
    assert "docs/install.md" in caplog.text


def with_one_value(output, value):
    output.flat[7] = value
    return output


@pytest.mark.parametrize(
    ("distort", "accepted"),
    [
        (lambda output: output.astype(np.float16), True),
        (lambda output: output * 1.03, False),
        (lambda output: with_one_value(output, np.nan), False),
        (lambda output: with_one_value(output, output.flat[7] + 0.06), False),
    ],
    ids=["rounded", "scaled", "one NaN", "one outlier"],
)
def test_an_engine_must_agree_with_the_cpu(fake_gpu, model, caplog, distort, accepted):
    fake_gpu.distort = distort
    assert (load_engine(model).backend != CPU) == accepted
    assert ("differs from the CPU's" in caplog.text) != accepted


def test_an_engine_that_repeats_its_first_answer_is_refused(fake_gpu, model):
    first = {}
    fake_gpu.distort = lambda output: first.setdefault(output.shape, output)
    assert load_engine(model).backend == CPU


@pytest.mark.parametrize(("loads", "expected"), [(True, "ONNX Runtime (CUDA)"), (False, CPU)])
def test_cuda_comes_next_if_it_loads(fake_gpu, model, monkeypatch, caplog, loads, expected):
    class Session(onnxruntime.InferenceSession):
        def __init__(self, path, options, providers, **settings):
            super().__init__(path, options, ["CPUExecutionProvider"], **settings)
            self.get_providers = lambda: providers if loads else providers[-1:]

    fake_gpu.fails = "parse"
    monkeypatch.setattr(backend, "has_cuda_provider", lambda: True)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    assert load_engine(model).backend == expected
    assert ("CUDA cannot run" in caplog.text) != loads


@pytest.mark.gpu
@pytest.mark.skipif(not find_spec("tensorrt"), reason="TensorRT is not installed")
@pytest.mark.parametrize("name", MODELS)
def test_real_tensorrt_compiles_agrees_and_reloads(weights_dir, name, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert load_engine(weights_dir / name).backend.startswith("TensorRT")
    (plan,) = cached_plans(tmp_path)
    written_ns = plan.stat().st_mtime_ns
    assert load_engine(weights_dir / name).backend.startswith("TensorRT")
    assert plan.stat().st_mtime_ns == written_ns


@pytest.mark.gpu
@pytest.mark.skipif(not has_cuda_provider(), reason="onnxruntime-gpu is not installed")
@pytest.mark.parametrize("name", MODELS)
def test_real_cuda_provider_agrees(weights_dir, name):
    on_cpu, on_gpu = (OnnxRuntimeEngine(weights_dir / name, 1, cuda) for cuda in (False, True))
    backend.require_agreement(on_gpu, on_cpu)
    assert on_gpu.backend == "ONNX Runtime (CUDA)"
