"""`pilotage engines build` and the doctor's check, on every shipped model."""

import re
import shutil
from importlib.util import find_spec

import pytest
from pilotage.engines import backend
from pilotage.engines.agreement import require_agreement
from pilotage.engines.errors import InputError
from pilotage.engines.onnx_runtime import OnnxRuntimeEngine, has_cuda_provider
from pilotage.maps.build import build_pack
from pilotage.maps.geodesy import distance_m
from pilotage.maps.pack import MapPack
from pilotage.service.bench.backends import installed_backends, try_backend
from pilotage.service.cli.main import app
from pilotage.service.doctor.engines import check_engines
from pilotage.service.doctor.finding import Grade
from pilotage.service.engine_samples import every_detector, sample_inputs
from pilotage.service.flightlog.folder import read_flight
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.records import Status
from pilotage.service.weights import open_models
from typer.testing import CliRunner


def build(*options):
    return CliRunner().invoke(app, ["engines", "build", *options], catch_exceptions=False)


def require_every_engine_to_pass(weights_dir):
    def findings():
        return [one for each in every_detector(open_models(None)) for one in check_engines(each)]

    for finding in findings():
        assert finding.grade is Grade.FAILURE and "pilotage engines build" in finding.text
    result = build()
    assert result.exit_code == 0 and "refused" not in result.stdout, result.stdout
    built = dict(re.findall(r"(?m)^(\S+\.onnx) +(FP\d\d) ok", result.stdout))
    shipped = [path.name for path in weights_dir.glob("*.onnx") if "int8" not in path.name]
    assert built == {name: "FP32" if "graph" in name else "FP16" for name in shipped}
    for finding in findings():
        assert finding.grade is Grade.OK and "runs on TensorRT" in finding.text
    assert installed_backends()[:2] == ["tensorrt-fp16", "tensorrt-fp32"]
    assert try_backend("tensorrt-fp16", open_models(None))["matcher.onnx"].endswith("FP16")
    with pytest.raises(RuntimeError, match=r"only engine is in FP16.*--precision both"):
        try_backend("tensorrt-fp32", open_models(None))


def test_every_shipped_model_passes_with_fp16_really_rounded(fake_gpu, weights_dir):
    require_every_engine_to_pass(weights_dir)


def test_fp16_gives_the_same_fixes_on_real_frames(fake_gpu, data_dir, tmp_path):
    models, flight = open_models(None), read_flight(data_dir / "flights/arroio")
    from pilotage.engines.tensorrt_build import build_engines

    for path, samples in sample_inputs(models).items():
        assert all(each.fault is None for each in build_engines(path, samples, ["fp16"]))
    with backend.imposing(backend.load_cpu):
        build_pack([flight.path / "map.tif"], tmp_path / "a.pack", models, threads=1)
    observations = [row.observation() for row in flight.rows[100:106]]
    places = []
    with MapPack.open(tmp_path / "a.pack") as pack:
        for loader in (OnnxRuntimeEngine, backend.load_tensorrt):
            with backend.imposing(loader):
                localizer = Localizer(pack, flight.camera, models)
            estimates = list(map(localizer.process, observations))
            places.append([each.place for each in estimates if each.status is Status.FIX])
    gaps_m = [
        distance_m(whole.lat_deg, whole.lon_deg, half.lat_deg, half.lon_deg)
        for whole, half in zip(*places, strict=True)
    ]
    assert len(gaps_m) >= 5 and 0 < max(gaps_m) < 0.3


@pytest.mark.parametrize(("fault", "text"), [("parse", "No engine for"), ("old", "older than")])
def test_a_model_without_an_engine_fails_the_command(fake_gpu, monkeypatch, fault, text):
    fake_gpu.fails = fault
    fake_gpu.tensorrt.__version__ = "8.6.2" if fault == "old" else "10.3.0"
    monkeypatch.setattr(
        "pilotage.service.engine_samples.sample_inputs", lambda each: {each.files["graph"]: []}
    )
    result = build("--precision", "fp32")
    assert result.exit_code == 1 and text in result.output


def test_a_wrong_file_is_refused_without_a_gpu_too(weights_dir, tmp_path):
    folder = shutil.copytree(weights_dir, tmp_path / "models")
    shutil.copy(folder / "yolov8.onnx", folder / "matcher.onnx")
    with pytest.raises(InputError, match=r"matcher\.onnx is not the model"):
        build("--models", str(folder))


@pytest.mark.gpu
@pytest.mark.skipif(not find_spec("tensorrt"), reason="TensorRT is not installed")
def test_real_tensorrt_compiles_agrees_and_captures(weights_dir, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("PILOTAGE_ENGINES", str(tmp_path))
    require_every_engine_to_pass(weights_dir)
    assert "without a CUDA graph" not in caplog.text
    written_ns = {plan: plan.stat().st_mtime_ns for plan in tmp_path.glob("*.plan")}
    assert build().exit_code == 0
    assert written_ns == {plan: plan.stat().st_mtime_ns for plan in tmp_path.glob("*.plan")}


@pytest.mark.gpu
@pytest.mark.skipif(not has_cuda_provider(), reason="onnxruntime-gpu is not installed")
def test_real_cuda_provider_agrees():
    for folder in every_detector(open_models(None)):
        for path, samples in sample_inputs(folder).items():
            engines = backend.load_cuda(path), OnnxRuntimeEngine(path, 1)
            require_agreement(*(list(map(engine.run, samples)) for engine in engines))
