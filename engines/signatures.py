"""Tells a model that was saved under another's name, before it is ever run."""

from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path

from .arrays import Floats
from .errors import InputError

Shapes = Mapping[str, tuple[int, ...]]

# By file name: enough of its inputs and outputs to tell it from all the others.
_SIGNATURES = {
    "matcher*.onnx": ({"image"}, {"descriptors"}),
    "yolov8.onnx": ({"image"}, {"boxes", "scores", "features"}),
    "faster-rcnn.onnx": ({"image"}, {"objectness"}),
    "faster-rcnn-head.onnx": ({"regions"}, {"boxes"}),
    "*-graph.onnx": ({"landmarks"}, {"embeddings"}),
}
_CURE = "Put the right file there, or export it again with this version of Pilotage."


def require_signature(path: Path, inputs: Shapes, outputs: Shapes) -> None:
    for pattern, (takes, gives) in _SIGNATURES.items():
        if fnmatch(path.name, pattern) and not (takes <= set(inputs) and gives <= set(outputs)):
            raise InputError(
                f"{path} is not the model that its name says: it takes {', '.join(inputs)} and "
                f"gives {', '.join(outputs)}, where that one takes {', '.join(sorted(takes))} and "
                f"gives {', '.join(sorted(gives))}. {_CURE}"
            )


def require_fit(path: Path, shapes: Shapes, inputs: Mapping[str, Floats]) -> None:
    """The right kind of model can still be of another size."""
    given = {name: array.shape for name, array in inputs.items()}
    if given != shapes:
        raise InputError(f"{path} takes {dict(shapes)}, and Pilotage gives it {given}. {_CURE}")
