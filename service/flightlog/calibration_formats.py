"""Camera files as OpenCV, ROS and Kalibr write them, put into the keys of `camera.json`.

Everything here raises ValueError, with a sentence for the user.
"""

import json
import re
import reprlib
from collections.abc import Iterable
from typing import Any
from xml.etree import ElementTree

Keys = dict[str, object]

_MATRIX_KEYS = ("camera_matrix", "cameramatrix", "k", "mtx")
_COEFFICIENT_KEYS = (
    *("distortion_coefficients", "distortion_coeffs", "dist_coeffs", "distcoeffs"),
    *("dist_coeff", "d", "dist", "distortion"),
)
_SIZE_KEYS = ("resolution", "cameraresolution", "image_size", "imagesize")
_LENS_MODELS = {
    **dict.fromkeys(("plumb_bob", "rational_polynomial", "radtan", "none", ""), "pinhole"),
    **dict.fromkeys(("equidistant", "equi", "fisheye"), "fisheye"),
}


def parse_keys(text: str, suffix: str) -> Keys:
    """The keys of a JSON, YAML or XML camera file, whoever wrote it."""
    text = text.lstrip()
    if text.startswith("<"):
        keys = _from_xml(text)
    elif text.startswith("%YAML") or suffix.lower() in (".yaml", ".yml"):
        keys = _from_yaml(text)
    else:
        keys = _from_json(text)
    if "cam0" in keys:  # Kalibr's chain of cameras
        if "cam1" in keys:
            raise ValueError('it holds several cameras. Keep only the one that you fly, as "cam0".')
        keys = _mapping(keys["cam0"])
    is_ours = "fx" in keys or ("hfov_deg" in keys and "camera_matrix" not in keys)
    return keys if is_ours or not {"intrinsics", *_MATRIX_KEYS} & set(keys) else _translated(keys)


def _from_json(text: str) -> Keys:
    try:
        return _mapping(json.loads(text, object_pairs_hook=_lowered))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(
            f"it is not valid JSON: {error}. Use straight double quotes, decimal points and "
            "forward slashes, with no comment, title or trailing comma."
        ) from error


def _from_yaml(text: str) -> Keys:
    import yaml

    # OpenCV's "%YAML:1.0" is not YAML. The base loader ignores its tags, and builds no objects.
    text = re.sub(r"\A%.*", "", text)
    try:
        return _mapping(next(filter(None, yaml.load_all(text, yaml.BaseLoader)), None))
    except (yaml.YAMLError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise ValueError(f"it is not valid YAML: {problem}. Save the calibration again.") from error


def _from_xml(text: str) -> Keys:
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not valid XML: {error}. Save the calibration again.") from error
    if root.tag != "opencv_storage":
        raise ValueError("its XML is not OpenCV's. Export the calibration in OpenCV's format.")
    return _lowered((node.tag, node.findtext("data", node.text)) for node in root)


def _mapping(document: object) -> Keys:
    if not isinstance(document, dict):
        raise ValueError('it must hold one set of keys, such as "width", "height" and "hfov_deg".')
    return _lowered(document.items())


def _lowered(pairs: Iterable[tuple[str, object]]) -> Keys:
    keys: Keys = {}
    for written, value in pairs:
        name = re.sub(r"[\s-]+", "_", written.strip().lower())
        if isinstance(value, int | float) and name in keys and keys[name] != value:
            raise ValueError(f'"{name}" is there twice, with different values. Remove one.')
        if value is not None:
            keys[name] = value
    return keys


def _translated(keys: Keys) -> Keys:
    model, distortion = _lens_model(keys), _numbers(keys, _COEFFICIENT_KEYS)
    if model is None and len(distortion) == 4 and any(distortion):
        raise ValueError(
            "it has four distortion coefficients, as OpenCV's fisheye model has, but does not name "
            'its model. Add "model": "fisheye" or "pinhole".'
        )

    if matrix := _numbers(keys, _MATRIX_KEYS):
        if len(matrix) != 9 or any(matrix[6:8]):
            raise ValueError("its camera matrix is not fx, 0, cx, 0, fy, cy, 0, 0, 1, row by row.")
        intrinsics = [matrix[index] for index in (0, 4, 2, 5)]
    elif len(intrinsics := _numbers(keys, ["intrinsics"])) != 4:
        raise ValueError("it has neither a camera matrix nor four intrinsics. Calibrate again.")

    size_px = _numbers(keys, _SIZE_KEYS) or [
        *_numbers(keys, ["image_width", "width"]),
        *_numbers(keys, ["image_height", "height"]),
    ]
    if len(size_px) != 2:
        raise ValueError(
            "it does not say what size its pictures were. Add image_width and image_height."
        )
    return {
        **dict(zip(("width", "height"), size_px, strict=True)),
        **dict(zip(("fx", "fy", "cx", "cy"), intrinsics, strict=True)),
        "model": model or "pinhole",
        "distortion": distortion,
    }


def _lens_model(keys: Keys) -> object | None:
    """None if the file does not say."""
    model = str(keys.get("distortion_model", "")).strip().lower()
    if model not in _LENS_MODELS or keys.get("camera_model", "pinhole") != "pinhole":
        name = model if model not in _LENS_MODELS else reprlib.repr(keys["camera_model"])
        raise ValueError(f"the lens model {name} is not supported. Fit plumb_bob or equidistant.")
    flags = _numbers(keys, ["fisheye_model"])
    if _LENS_MODELS[model] == "fisheye" or any(flags):
        return "fisheye"
    return keys.get("model", "pinhole" if model or flags else None)


def _numbers(keys: Keys, names: Iterable[str]) -> list[float]:
    """Of the first name that is there: a number, a list, rows of them, or a matrix's `data`."""
    name = next((name for name in names if name in keys), None)
    if name is None:
        return []
    value = keys[name]
    if isinstance(value, dict):
        value = _mapping(value).get("data")
    if isinstance(value, str):
        value = value.split()
    rows: list[Any] = value if isinstance(value, list) else [value]
    try:
        return [float(cell) for row in rows for cell in (row if isinstance(row, list) else [row])]
    except (TypeError, ValueError, OverflowError):
        raise ValueError(
            f'"{name}" is {reprlib.repr(value)}. Write plain numbers, with decimal points.'
        ) from None
