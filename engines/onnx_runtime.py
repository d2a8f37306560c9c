"""The ONNX Runtime back end."""

from collections.abc import Mapping
from pathlib import Path

import onnxruntime

from .arrays import Floats


class OnnxRuntimeEngine:
    def __init__(self, model_path: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Spinning workers would take the cores from OpenCV and FAISS between runs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            str(model_path), options, providers=["CPUExecutionProvider"]
        )
        self._output_names = [output.name for output in self._session.get_outputs()]
        self.backend = "ONNX Runtime (CPU)"

    def run(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        outputs = self._session.run(self._output_names, dict(inputs))
        return dict(zip(self._output_names, outputs, strict=True))
