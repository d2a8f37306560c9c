import pytest
from pilotage.engines.errors import InputError
from pilotage.engines.model_folder import DETECTORS, MANIFEST_NAME, ModelFolder, file_names
from pilotage.service.weights import SHIPPED_FOLDER


def folder_of(path, *detectors):
    (path / MANIFEST_NAME).write_text('{"version": 1}')
    for detector in detectors:
        for name in file_names(detector).values():
            (path / name).write_text(name)
    return path


def test_each_detector_has_its_own_files_but_for_the_matcher(tmp_path):
    first = ModelFolder.open(folder_of(tmp_path, *DETECTORS))
    second = first.with_detector("faster-rcnn")
    assert (first.detector_name, second.detector_name) == DETECTORS
    assert (
        list(second.files) == list(second.digests) == ["matcher", "detector", "box-head", "graph"]
    )
    assert dict(first.digests.items() & second.digests.items()).keys() == {"matcher"}


def test_a_folder_may_leave_yolov8_out(tmp_path):
    models = ModelFolder.open(folder_of(tmp_path, "faster-rcnn"))
    assert models.detector_name == "faster-rcnn"
    with pytest.raises(InputError, match=r"no yolov8\.onnx, yolov8-graph\.onnx"):
        models.with_detector("yolov8")
    with pytest.raises(InputError, match="Choose yolov8 or faster-rcnn"):
        models.with_detector("detr")


def test_the_shipped_folder_holds_both_detectors_within_40_mb():
    assert [ModelFolder.open(SHIPPED_FOLDER, name).detector_name for name in DETECTORS] == [
        *DETECTORS
    ]
    assert sum(path.stat().st_size for path in SHIPPED_FOLDER.glob("*.onnx")) <= 40e6
