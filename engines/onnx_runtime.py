"""The ONNX Runtime back end, on the CPU or on CUDA."""

from collections.abc import Mapping
from pathlib import Path

import onnxruntime

from .arrays import Floats
from .errors import InputError

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"


def has_cuda_provider() -> bool:
    """Whether the installed build is onnxruntime-gpu. It may still find no GPU."""
    return _CUDA in onnxruntime.get_available_providers()


class OnnxRuntimeEngine:
    def __init__(self, model_path: Path, threads: int, cuda: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Spinning workers would take the cores from OpenCV and FAISS between runs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if cuda:
            onnxruntime.preload_dlls()  # finds CUDA and cuDNN where pip installed them
        try:
            self._session = onnxruntime.InferenceSession(
                str(model_path), options, [_CUDA, _CPU] if cuda else [_CPU], enable_fallback=0
            )
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(
                f"{model_path} cannot be loaded ({error}). Reinstall it or export it again."
            ) from error
        if cuda and _CUDA not in self._session.get_providers():
            raise RuntimeError("CUDA or cuDNN did not load")
        self._output_names = [output.name for output in self._session.get_outputs()]
        self.input_shapes = {put.name: tuple(put.shape) for put in self._session.get_inputs()}
        self.backend = f"ONNX Runtime ({'CUDA' if cuda else 'CPU'})"

    def run(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        outputs = self._session.run(self._output_names, dict(inputs))
        return dict(zip(self._output_names, outputs, strict=True))
