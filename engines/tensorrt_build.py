"""Compiles TensorRT engines on the ground, and keeps only those that give the CPU's answers."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import onnx
import tensorrt

from .agreement import Difference, Tensors, require_agreement
from .errors import InputError
from .half_precision import to_half
from .onnx_runtime import OnnxRuntimeEngine
from .tensorrt_cache import Shelf, read_checked, write_checked
from .tensorrt_engine import LOG, TensorRtEngine, describe_platform, required

logger = logging.getLogger(__name__)

_WORKSPACE_BYTES = 512 << 20  # a Jetson's GPU shares its memory with everything else


@dataclass(frozen=True)
class Attempt:
    precision: str
    difference: Difference | None = None  # of an engine that was accepted
    fault: str | None = None  # of one that was not


def build_engines(
    model_path: Path, samples: Sequence[Tensors], precisions: Sequence[str]
) -> Iterator[Attempt]:
    """Saves an engine in each of these precisions that passes.

    FP32 takes the place of FP16 where that fails or would gain nothing. An engine from an
    earlier run is checked again, and compiled again only if it fails.
    """
    shelf = Shelf.of(model_path, describe_platform())
    _require_writable(shelf.folder)
    reference = OnnxRuntimeEngine(model_path, threads=1)
    expected = [reference.run(sample) for sample in samples]

    def check(plan: bytes, precision: str) -> Difference:
        engine = TensorRtEngine(model_path, plan, precision)
        return require_agreement([engine.run(sample) for sample in samples], expected)

    def attempt(model: onnx.ModelProto, precision: str) -> Attempt:
        path = shelf.plan(precision)
        if plan := read_checked(path):
            with suppress(RuntimeError):
                return Attempt(precision, check(plan, precision))
        path.unlink(missing_ok=True)
        logger.info("Compiling %s in %s. It can take minutes.", model_path.name, precision.upper())
        try:
            plan = compile_plan(model.SerializeToString(), precision, shelf.timings)
            difference = check(plan, precision)
        except RuntimeError as error:
            return Attempt(precision, fault=str(error))
        write_checked(path, plan)
        return Attempt(precision, difference)

    whole, half = onnx.load(model_path), None
    try:
        half = to_half(whole, samples) if "fp16" in precisions else None
    except Exception as error:  # ONNX's and ONNX Runtime's errors share no other base
        yield Attempt("fp16", fault=f"it cannot be converted: {error}")
    if half:
        yield attempt(half, "fp16")
    else:
        shelf.plan("fp16").unlink(missing_ok=True)  # flight would prefer it
    if "fp32" in precisions or "fp16" not in shelf.precisions():
        yield attempt(whole, "fp32")


def compile_plan(model: bytes, precision: str, timings_path: Path) -> bytes:
    tensorrt.init_libnvinfer_plugins(LOG, "")
    builder = tensorrt.Builder(LOG)
    # FP16 comes from the model's own types: version 11 has no other way. FP32 needs no flag, and
    # the parsers of early versions 10 set a LayerNormalization's precision, which the flag forbids.
    typed = 1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = required(builder.create_network(0 if precision == "fp32" else typed), "begin")
    parser = tensorrt.OnnxParser(network, LOG)
    if not parser.parse(model):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise RuntimeError(f"TensorRT could not parse the model: {errors}")
    config = builder.create_builder_config()
    config.set_memory_pool_limit(tensorrt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    config.max_aux_streams = 0  # more would cost memory, and the payload its share of the GPU
    config.clear_flag(tensorrt.BuilderFlag.TF32)  # or what was kept in FP32 is rounded as FP16 is
    for stored in (read_checked(timings_path) or b"", b""):
        timings = config.create_timing_cache(stored)
        if timings is not None and config.set_timing_cache(timings, ignore_mismatch=False):
            break
    plan = required(builder.build_serialized_network(network, config), "compile the model")
    if (timings := config.get_timing_cache()) is not None:
        write_checked(timings_path, bytes(timings.serialize()))
    return bytes(plan)


def _require_writable(folder: Path) -> None:
    """Before minutes of compiling, not after."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(
            f"This user cannot write to {folder}. For the service, run `sudo -u pilotage pilotage "
            "engines build`; otherwise set PILOTAGE_ENGINES to a folder of your own."
        )
