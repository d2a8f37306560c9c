"""The back ends that can be measured, in the order in which a flight prefers them."""

from collections.abc import Mapping
from functools import partial

from ...engines.backend import Loader, expects_tensorrt, load_cpu, load_cuda, load_tensorrt
from ...engines.model_folder import ModelFolder
from ...engines.onnx_runtime import OnnxRuntimeEngine, has_cuda_provider

# A name ends in the lowest precision used. Models that lack it run in FP32, as in flight.
LOADERS: Mapping[str, Loader] = {
    "tensorrt-fp16": load_tensorrt,
    "tensorrt-fp32": partial(load_tensorrt, precisions=["fp32"]),
    "cuda-fp32": load_cuda,
    "cpu-int8": load_cpu,
    "cpu-fp32": OnnxRuntimeEngine,
}


def installed_backends() -> list[str]:
    has = {"tensorrt": expects_tensorrt(), "cuda": has_cuda_provider(), "cpu": True}
    return [name for name in LOADERS if has[name.partition("-")[0]]]


def try_backend(name: str, models: ModelFolder) -> dict[str, str]:
    """What each file runs on. Raises RuntimeError if this back end cannot be had."""
    engines = {}
    for path in models.files.values():
        try:
            engines[path.name] = LOADERS[name](path, 1).backend
        except RuntimeError as error:
            hint = " Add `--precision both` to have both." if name == "tensorrt-fp32" else ""
            raise RuntimeError(f"{path.name}: {error}{hint}") from error
    precision = name.partition("-")[2].upper()
    if not any(engine.endswith(precision) for engine in engines.values()):
        raise RuntimeError(f"no model is there in {precision}.")
    return engines
