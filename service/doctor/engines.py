"""Does each model run where it should? Loading one compiles it, if that has not been done."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from ...engines.backend import load_engine
from ...engines.errors import InputError
from ...engines.model_folder import FILE_NAMES, ModelFolder
from ...engines.tensorrt_cache import plan_path, read_plan
from .finding import Finding, Grade
from .machine import is_jetson


def check_engines(models: ModelFolder) -> Iterator[Finding]:
    for name in FILE_NAMES.values():
        try:
            yield _check(models.path / name)
        except InputError as error:
            yield Finding(Grade.FAILURE, "engines", str(error))


def _check(path: Path) -> Finding:
    backend = load_engine(path).backend
    text = f"{path.name} runs on {backend}."
    if backend.startswith("TensorRT"):
        plan = plan_path(path.read_bytes(), backend)
        if read_plan(plan) is None:
            cure = f"Every start would compile it again: let this user write to {plan.parent}."
            return Finding(Grade.FAILURE, "engines", f"{text} {cure}")
    elif is_jetson() or find_spec("tensorrt"):
        cure = (
            "TensorRT failed, for the reason in the warning above. It needs python3-libnvinfer, "
            "cuda-bindings, and a user in the groups video and render."
        )
        return Finding(Grade.FAILURE, "engines", f"{text} {cure}")
    return Finding(Grade.OK, "engines", text)
