"""A folder of models that were trained to work together."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .backend import load_engine
from .detector import MIN_SCORE, Detector
from .errors import InputError
from .graph import GraphNetwork
from .matcher import Matcher

FORMAT_VERSION = 1
MANIFEST_NAME = "models.json"
DETECTORS = ("yolov8", "faster-rcnn")

_CURE = "Name a complete model folder, or none to use the shipped models."


def file_names(detector: str) -> dict[str, str]:
    """By role. Each detector has its own graph network, which has learned its features."""
    if detector not in DETECTORS:
        raise InputError(f"There is no detector {detector!r}. Choose {' or '.join(DETECTORS)}.")
    second_stage = {"box-head": "faster-rcnn-head.onnx"} if detector == "faster-rcnn" else {}
    return {
        "matcher": "matcher.onnx",
        "detector": f"{detector}.onnx",
        **second_stage,
        "graph": f"{detector}-graph.onnx",
    }


@dataclass(frozen=True)
class ModelFolder:
    """Every call for a network loads a new engine, because each thread needs its own."""

    path: Path
    detector_name: str
    files: Mapping[str, Path]  # by role, every ONNX file that this detector's pipeline runs
    digests: Mapping[str, str]  # SHA-256 of each role's file

    @classmethod
    def open(cls, path: Path, detector: str | None = None) -> "ModelFolder":
        """With no `detector` named: YOLOv8, unless the folder holds only Faster R-CNN."""
        if detector is None:
            held = (name for name in DETECTORS if (path / file_names(name)["detector"]).is_file())
            detector = next(held, DETECTORS[0])
        files = {role: path / name for role, name in file_names(detector).items()}
        if missing := [p.name for p in (path / MANIFEST_NAME, *files.values()) if not p.is_file()]:
            raise InputError(
                f"{path} is not a model folder for {detector}: no {', '.join(missing)}. {_CURE}"
            )
        try:
            version = json.loads((path / MANIFEST_NAME).read_bytes())["version"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path / MANIFEST_NAME} is damaged. {_CURE}") from error
        if version != FORMAT_VERSION:
            raise InputError(
                f"The models in {path} have format version {version!r}, and this Pilotage reads "
                f"version {FORMAT_VERSION}. Use the Pilotage that exported them, or export again."
            )
        digests = {role: hashlib.sha256(p.read_bytes()).hexdigest() for role, p in files.items()}
        return cls(path, detector, files, digests)

    def with_detector(self, name: str) -> "ModelFolder":
        return self if name == self.detector_name else self.open(self.path, name)

    def matcher(self, threads: int = 1) -> Matcher:
        return Matcher(load_engine(self.files["matcher"], threads))

    def detector(self, threads: int = 1) -> Detector:
        return load_detector(self.path, self.detector_name, threads)

    def graph(self, threads: int = 1) -> GraphNetwork:
        return GraphNetwork(load_engine(self.files["graph"], threads))


def load_detector(
    folder: Path, name: str, threads: int = 1, min_score: float = MIN_SCORE
) -> Detector:
    """The detector alone, from a folder that may not hold its graph network yet."""
    names = file_names(name)
    box_head = load_engine(folder / names["box-head"], threads) if "box-head" in names else None
    return Detector(load_engine(folder / names["detector"], threads), min_score, box_head)
