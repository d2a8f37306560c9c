"""Does each model run where it should? This only looks: `pilotage engines build` compiles."""

from collections.abc import Iterator
from pathlib import Path

from ...engines.backend import expects_tensorrt, load_engine, load_tensorrt
from ...engines.errors import InputError
from ...engines.model_folder import ModelFolder
from .finding import Finding, Grade


def check_engines(models: ModelFolder) -> Iterator[Finding]:
    return map(_check, models.files.values())


def _check(path: Path) -> Finding:
    try:
        engine = load_tensorrt(path) if expects_tensorrt() else load_engine(path)
    except InputError as error:
        return Finding(Grade.FAILURE, "engines", str(error))
    except (RuntimeError, OSError) as error:
        return Finding(Grade.FAILURE, "engines", f"TensorRT cannot run {path.name}: {error}")
    return Finding(Grade.OK, "engines", f"{path.name} runs on {engine.backend}.")
