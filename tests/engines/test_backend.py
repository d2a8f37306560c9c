import gc
import hashlib
import logging
import shutil
import sys
from itertools import permutations

import numpy as np
import onnx
import onnxruntime
import pytest
from pilotage.engines import backend, tensorrt_cache
from pilotage.engines.agreement import noise_inputs
from pilotage.engines.backend import load_engine
from pilotage.engines.errors import InputError
from pilotage.engines.onnx_runtime import OnnxRuntimeEngine

CPU = "ONNX Runtime (CPU) in FP32"
SAMPLES = noise_inputs({"image": (1, 1, 16, 16)})


@pytest.fixture
def model(small_model):
    return small_model()


def build(model, precisions=("fp16",)):
    """Each precision that was tried, with its fault."""
    from pilotage.engines.tensorrt_build import build_engines

    return {each.precision: each.fault for each in build_engines(model, SAMPLES, precisions)}


def plans(tmp_path):
    return sorted(tmp_path.rglob("*.plan"))


def test_a_damaged_model_is_bad_input(tmp_path):
    (tmp_path / "broken.onnx").write_bytes(b"not a model")
    with pytest.raises(InputError, match=r"broken\.onnx cannot be loaded"):
        load_engine(tmp_path / "broken.onnx")


def test_a_model_under_anothers_name_is_bad_input(weights_dir, tmp_path):
    names = [path.name for path in weights_dir.glob("*.onnx")]
    kinds = [n for n in names if "int8" not in n and n != "faster-rcnn-graph.onnx"]
    for source, target in permutations(kinds, 2):
        shutil.copy(weights_dir / source, tmp_path / target)
        with pytest.raises(InputError, match="is not the model that its name says"):
            OnnxRuntimeEngine(tmp_path / target, 1)


def test_an_input_of_another_size_is_refused_by_both_back_ends(fake_gpu, model):
    build(model)
    for engine in (load_engine(model), OnnxRuntimeEngine(model, 1)):
        with pytest.raises(InputError, match=r"takes .*16, 16.* gives it .*1, 16"):
            engine.run({"image": SAMPLES[0]["image"][:, :, :1]})


def test_the_cpu_takes_an_int8_twin_only_if_it_is_of_these_weights(small_model):
    model = small_model()
    twin = onnx.load(model)
    twin.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "height"
    digest = hashlib.sha256(model.read_bytes()).hexdigest()
    onnx.helper.set_model_props(twin, {"source_sha256": digest})
    onnx.save(twin, model.with_name("small.int8.onnx"))
    engine = backend.load_cpu(model)
    assert (engine.backend, engine.any_size) == ("ONNX Runtime (CPU) in INT8", True)
    engine = backend.load_cpu(small_model(seed=1))
    assert (engine.backend, engine.any_size) == (CPU, False)


@pytest.mark.parametrize(("version", "typed_bit"), [("10.3.0", 1), ("11.4.0.106", 0)])
def test_a_built_engine_is_chosen_and_named(fake_gpu, model, caplog, version, typed_bit):
    fake_gpu.tensorrt.__version__ = version
    fake_gpu.tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED = typed_bit
    with caplog.at_level(logging.INFO):
        assert build(model) == {"fp16": None}
        load_engine(model)
    said = f"small.onnx runs on TensorRT {version} (Orin, sm_87, 8 SMs, 8 GiB) in FP16"
    assert caplog.messages[-1] == said and "timing tactics" not in caplog.text


def test_nothing_compiles_at_start_up(fake_gpu, model, caplog, tmp_path):
    assert load_engine(model).backend == CPU
    assert "has no engine" in caplog.text and "pilotage engines build" in caplog.text
    assert not fake_gpu.builds and not (tmp_path / "engines").exists()


@pytest.mark.parametrize("captured", [True, False])
def test_runs_allocate_nothing_and_callers_own_the_results(fake_gpu, model, caplog, captured):
    fake_gpu.fails = None if captured else "capture"
    build(model, ["fp32"])
    engine, reference, cuda = load_engine(model), OnnxRuntimeEngine(model, 1), fake_gpu.cuda
    before = cuda.allocations, cuda.launches, fake_gpu.enqueues
    for inputs, result in zip(SAMPLES, list(map(engine.run, SAMPLES)), strict=True):
        np.testing.assert_array_equal(result["descriptors"], reference.run(inputs)["descriptors"])
    added = np.subtract((cuda.allocations, cuda.launches, fake_gpu.enqueues), before)
    assert added.tolist() == ([0, 2, 0] if captured else [0, 0, 2])
    assert ("without a CUDA graph" in caplog.text) != captured


def test_memory_is_freed_with_the_engine(fake_gpu, model):
    build(model)
    engine, cuda = load_engine(model), fake_gpu.cuda
    assert cuda.pinned and cuda.device and cuda.streams and cuda.handles
    del engine
    gc.collect()
    assert not (cuda.pinned or cuda.device or cuda.streams or cuda.handles)


@pytest.mark.parametrize("change", ["weights", "version", "memory", "power mode"])
def test_an_engine_is_tied_to_its_model_version_and_gpu(fake_gpu, small_model, caplog, change):
    model = small_model()
    build(model)
    build(model)
    assert fake_gpu.builds == 1
    small_model(seed=int(change == "weights"))
    fake_gpu.tensorrt.__version__ = "10.7.0" if change == "version" else "10.3.0"
    fake_gpu.cuda.gpu.totalGlobalMem *= 2 if change == "memory" else 1.02
    fake_gpu.cuda.gpu.multiProcessorCount = 4 if change == "power mode" else 8
    assert load_engine(model).backend == CPU and "is stale" in caplog.text
    assert ("other weights" in caplog.text) == (change == "weights")
    build(model)
    assert load_engine(model).backend != CPU and fake_gpu.builds == 2


def test_a_truncated_or_rejected_plan_falls_back_until_rebuilt(fake_gpu, model, tmp_path, caplog):
    build(model)
    (plan,) = plans(tmp_path)
    plan.write_bytes(plan.read_bytes()[:-100])
    assert load_engine(model).backend == CPU and "damaged" in caplog.text
    build(model)
    fake_gpu.plan_header = b"after a system update"
    assert load_engine(model).backend == CPU and "could not load the engine" in caplog.text
    build(model)
    assert load_engine(model).backend != CPU
    # The second build had the first's timings. The third was offered some that no longer held.
    assert fake_gpu.timings_given == [b"", b"plan+", b""]


def test_every_user_finds_the_services_engines(monkeypatch, tmp_path):
    monkeypatch.delenv("PILOTAGE_ENGINES", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tensorrt_cache, "SERVICE_FOLDER", tmp_path / "service")
    assert tensorrt_cache.engines_folder() == tmp_path / "pilotage" / "engines"
    (tmp_path / "service").mkdir()
    assert tensorrt_cache.engines_folder() == tmp_path / "service"


def test_an_unwritable_folder_is_refused_before_compiling(fake_gpu, model, tmp_path):
    (tmp_path / "engines").write_text("a file, where a folder should be")
    with pytest.raises(InputError, match="PILOTAGE_ENGINES"):
        build(model)
    assert not fake_gpu.builds


@pytest.mark.parametrize(
    ("stage", "reason"),
    [("parse", "no importer for Unique"), ("build", "no tactic fits"), ("run", "run the engine")],
)
def test_a_tensorrt_failure_is_explained(fake_gpu, model, caplog, tmp_path, stage, reason):
    fake_gpu.fails = stage
    faults = build(model)
    assert faults["fp16"] and reason in faults["fp32"] + caplog.text
    assert not plans(tmp_path)


def test_a_full_gpu_falls_back_loudly(fake_gpu, model, caplog):
    build(model)
    fake_gpu.cuda.most_allocations = fake_gpu.cuda.allocations + 1
    assert load_engine(model).backend == CPU
    assert "cudaMalloc failed with cudaErrorMemoryAllocation" in caplog.text


def test_an_old_tensorrt_falls_back_loudly(fake_gpu, model, caplog):
    fake_gpu.tensorrt.__version__ = "8.6.2"
    assert load_engine(model).backend == CPU
    assert "older than 10.3" in caplog.text


def test_only_a_jetson_misses_tensorrt(fake_gpu, model, caplog, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(backend, "JETSON_MARKER", tmp_path / "absent")
    assert load_engine(model).backend == CPU and "TensorRT" not in caplog.text
    monkeypatch.setattr(backend, "JETSON_MARKER", tmp_path)
    assert load_engine(model).backend == CPU and "docs/install.md" in caplog.text


def with_one_value(output, value):
    output.flat[7] = value
    return output


@pytest.mark.parametrize(
    "distort",
    [
        lambda output, first: output * 1.03,
        lambda output, first: with_one_value(output, np.nan),
        lambda output, first: with_one_value(output, output.flat[7] + 0.06),
        lambda output, first: first,
    ],
    ids=["scaled", "one NaN", "one outlier", "repeated"],
)
def test_fp32_takes_over_from_an_fp16_engine_that_disagrees(fake_gpu, model, distort):
    assert build(model) == {"fp16": None}
    first = OnnxRuntimeEngine(model, 1).run(SAMPLES[0])["descriptors"]
    fake_gpu.distort = lambda output, is_half: distort(output, first) if is_half else output
    faults = build(model)
    assert "differs from the CPU's" in faults["fp16"] and faults["fp32"] is None
    assert load_engine(model).backend.endswith("GiB) in FP32")


def test_a_model_that_cannot_be_converted_is_built_in_fp32(fake_gpu, model, monkeypatch):
    def refuse(*arguments, **options):
        raise onnx.checker.ValidationError("an unknown operator")

    monkeypatch.setattr(onnx.checker, "check_model", refuse)
    assert build(model) == {"fp16": "it cannot be converted: an unknown operator", "fp32": None}


def test_asking_for_fp32_takes_fp16_out_of_flight(fake_gpu, model):
    assert build(model, ["fp16", "fp32"]) == {"fp16": None, "fp32": None}
    assert load_engine(model).backend.endswith("FP16")
    assert backend.load_tensorrt(model, precisions=["fp32"]).backend.endswith("FP32")
    build(model, ["fp32"])
    assert load_engine(model).backend.endswith("GiB) in FP32") and fake_gpu.builds == 2


@pytest.mark.parametrize("loads", [True, False])
def test_cuda_comes_next_if_it_loads(fake_gpu, model, monkeypatch, caplog, loads):
    class Session(onnxruntime.InferenceSession):
        def __init__(self, path, options, providers, **settings):
            super().__init__(path, options, ["CPUExecutionProvider"], **settings)
            self.get_providers = lambda: [name for name, _ in providers[0 if loads else -1 :]]

    monkeypatch.setattr(backend, "has_cuda_provider", lambda: True)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    assert load_engine(model).backend == ("ONNX Runtime (CUDA) in FP32" if loads else CPU)
    assert ("CUDA cannot run" in caplog.text) != loads
