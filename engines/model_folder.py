"""A folder of models that were trained to work together."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .backend import load_engine
from .detector import Detector
from .errors import InputError
from .graph import GraphNetwork
from .matcher import Matcher

FORMAT_VERSION = 1
MANIFEST_NAME = "models.json"
FILE_NAMES = {"matcher": "matcher.onnx", "detector": "yolov8.onnx", "graph": "graph.onnx"}

_CURE = "Name a complete model folder, or none to use the shipped models."


@dataclass(frozen=True)
class ModelFolder:
    """Every call for a network loads a new engine, because each thread needs its own."""

    path: Path
    digests: Mapping[str, str]  # SHA-256 of each role's file

    @classmethod
    def open(cls, path: Path) -> "ModelFolder":
        names = (MANIFEST_NAME, *FILE_NAMES.values())
        if missing := [name for name in names if not (path / name).is_file()]:
            raise InputError(f"{path} is not a model folder: no {', '.join(missing)}. {_CURE}")
        try:
            version = json.loads((path / MANIFEST_NAME).read_bytes())["version"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path / MANIFEST_NAME} is damaged. {_CURE}") from error
        if version != FORMAT_VERSION:
            raise InputError(
                f"The models in {path} have format version {version!r}, and this Pilotage reads "
                f"version {FORMAT_VERSION}. Use the Pilotage that exported them, or export again."
            )
        digests = {
            role: hashlib.sha256((path / name).read_bytes()).hexdigest()
            for role, name in FILE_NAMES.items()
        }
        return cls(path, digests)

    def matcher(self, threads: int = 1) -> Matcher:
        return Matcher(load_engine(self.path / FILE_NAMES["matcher"], threads))

    def detector(self, threads: int = 1) -> Detector:
        return Detector(load_engine(self.path / FILE_NAMES["detector"], threads))

    def graph(self, threads: int = 1) -> GraphNetwork:
        return GraphNetwork(load_engine(self.path / FILE_NAMES["graph"], threads))
