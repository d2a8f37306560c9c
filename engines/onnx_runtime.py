"""The ONNX Runtime back end, on the CPU or on CUDA."""

from collections.abc import Mapping
from pathlib import Path

import onnxruntime

from .arrays import Floats
from .errors import InputError
from .signatures import require_fit, require_signature

INT8_SUFFIX = ".int8.onnx"

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
# The defaults would round FP32 to 10 bits, and time every kind of convolution at the first frame.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


def has_cuda_provider() -> bool:
    """Whether the installed build is onnxruntime-gpu. It may still find no GPU."""
    return _CUDA in onnxruntime.get_available_providers()


class OnnxRuntimeEngine:
    def __init__(self, model_path: Path, threads: int, cuda: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Spinning workers would take the cores from OpenCV and FAISS between runs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers = [(_CUDA, _CUDA_OPTIONS), (_CPU, {})] if cuda else [(_CPU, {})]
        if cuda:
            onnxruntime.preload_dlls()  # finds CUDA and cuDNN where pip installed them
        try:
            self._session = onnxruntime.InferenceSession(
                str(model_path), options, providers, enable_fallback=0
            )
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(
                f"{model_path} cannot be loaded ({error}). Reinstall it or export it again."
            ) from error
        if cuda and _CUDA not in self._session.get_providers():
            raise RuntimeError("CUDA or cuDNN did not load")
        self._path = model_path
        self.input_shapes = {put.name: tuple(put.shape) for put in self._session.get_inputs()}
        self._outputs = {put.name: tuple(put.shape) for put in self._session.get_outputs()}
        require_signature(model_path, self.input_shapes, self._outputs)
        sides = [side for shape in self.input_shapes.values() for side in shape]
        self.any_size = not all(isinstance(side, int) for side in sides)
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        precision = "INT8" if model_path.name.endswith(INT8_SUFFIX) else "FP32"
        self.backend = f"ONNX Runtime ({'CUDA' if cuda else 'CPU'}) in {precision}"

    def run(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        try:
            outputs = self._session.run(None, dict(inputs))
        except Exception:
            require_fit(self._path, self.input_shapes, inputs)
            raise
        return dict(zip(self._outputs, outputs, strict=True))
