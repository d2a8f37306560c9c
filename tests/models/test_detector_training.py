import cv2
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from pilotage.engines.detector import CLASS_NAMES, Landmarks  # noqa: E402
from pilotage.engines.errors import InputError  # noqa: E402
from pilotage.maps.synthetic.world import boxes_around  # noqa: E402
from pilotage.models.detector import crops, labels, train  # noqa: E402
from pilotage.models.detector.evaluate import average_precision  # noqa: E402
from pilotage.models.detector.loss import DetectionLoss  # noqa: E402
from pilotage.models.detector.network import FlightDetector, build_yolov8  # noqa: E402
from pilotage.models.detector.self_label import agree  # noqa: E402
from pilotage.models.detector.taxonomy import BUILDING, class_mask  # noqa: E402

NO_BOXES = np.zeros((0, 4))


def roof(angle_deg=25):
    """A 40x16 px roof, and the upright box around it."""
    corners = cv2.boxPoints(((100, 100), (40, 16), angle_deg))
    bgr = np.full((200, 200, 3), 40, np.uint8)
    cv2.fillConvexPoly(bgr, np.rint((corners - 0.5) * 16).astype(np.int32), (220,) * 3, shift=4)
    return bgr, boxes_around(corners[None])


def test_ultralytics_stays_off_the_network():
    from ultralytics import utils

    assert not utils.ONLINE
    assert not utils.AUTOINSTALL


@pytest.mark.parametrize("angle_deg", [0, 25, 45, 70, 130])
def test_the_outline_of_a_roof_is_recovered_from_its_box(angle_deg):
    outline_px = labels.fit_outlines(*roof(angle_deg))[0]
    sides_px = np.linalg.norm(np.diff(outline_px[:3], axis=0), axis=1)
    assert sorted(sides_px) == pytest.approx([16, 40], abs=3)


@pytest.mark.parametrize("seed", range(8))
def test_a_box_stays_tight_around_its_roof_in_any_crop(seed):
    square = crops.cut(np.random.default_rng(seed), labels.with_buildings(*roof(), NO_BOXES))
    left, top, width, height = cv2.boundingRect((square.pixels[..., 0] > 130).astype(np.uint8))
    expected = [left + width / 2, top + height / 2, width, height]
    assert boxes_around(square.outlines_px)[0] == pytest.approx(expected, abs=3)


def test_pasted_roofs_are_labelled_where_they_land():
    ground = labels.with_nothing(np.zeros((crops.CROP_PX, crops.CROP_PX, 3), np.uint8))
    donor = labels.with_buildings(*roof(), NO_BOXES)
    pasted = crops.paste_roofs(np.random.default_rng(0), ground, [donor])
    x, y = pasted.outlines_px.mean(axis=1).astype(int).T
    assert len(x) == len(pasted.classes) > 0
    assert (pasted.pixels[y, x, 0] > 200).all()
    assert not ground.pixels[..., :3].any()


def test_the_loss_ignores_unlabelled_classes_and_doubtful_ground():
    yolo = build_yolov8().train()
    size = (crops.CROP_PX, crops.CROP_PX)
    batch = [
        crops.Crop(np.zeros(size), np.full(size, trusted), NO_BOXES, np.zeros(0, int), speaks_for)
        for trusted, speaks_for in ((True, class_mask(BUILDING)), (False, labels.EVERY_CLASS))
    ]
    outputs = yolo(torch.randn(2, 1, *size))
    (slopes,) = torch.autograd.grad(DetectionLoss(yolo)(outputs, batch), outputs["scores"])
    assert slopes.abs().sum(dim=2).nonzero().tolist() == [[0, BUILDING]]


@pytest.mark.parametrize(
    ("kind_logit", "expected"), [(5.0, "mid-rise residential"), (0.0, "building")]
)
def test_a_building_takes_a_kind_only_when_that_is_clear(kind_logit, expected):
    yolo = build_yolov8()
    for branch in yolo.model[-1].cv3:
        branch[-1].weight.data.zero_()
        branch[-1].bias.data[[1, BUILDING]] = torch.tensor([kind_logit, 0.0])
    _, scores, features = FlightDetector(yolo)(torch.zeros(1, 1, 64, 64))
    assert CLASS_NAMES[scores[0, :, 0].argmax()] == expected
    assert scores.max().item() == pytest.approx(0.5)
    assert features.shape == (1, 64, scores.shape[2])


def test_only_boxes_that_both_views_are_sure_of_become_labels():
    first = np.array([[20, 20, 10, 10], [60, 20, 10, 10], [100, 20, 10, 10], [140, 20, 10, 10]])
    second = first[:2] + np.array([2, 0, 0, 0])
    sure, doubtful = agree(first, np.array([0.8, 0.15, 0.9, 0.15]), second, np.array([0.5, 0.15]))
    assert sure.tolist() == [[21, 20, 10, 10]]
    assert sorted(doubtful[:, 0]) == [60, 62, 100]


def test_average_precision_counts_a_second_box_on_one_object_as_wrong():
    truth_px = np.array([[10.0, 10, 8, 8], [40, 10, 8, 8], [70, 10, 8, 8]])
    found = Landmarks(
        truth_px[[0, 0, 1]], np.array([0.9, 0.8, 0.7]), np.zeros(3), np.zeros((3, 64))
    )
    assert average_precision([(found, truth_px)]) == pytest.approx((1 + 2 / 3) / 3)
    assert average_precision([(Landmarks.empty(), truth_px)]) == 0


@pytest.fixture
def tiny_data(tmp_path):
    bgr, boxes_px = roof()
    for name in ("estonia-tartu-buildings", "oam-fair-buildings", "dubai-buildings"):
        folder = tmp_path / "landmarks" / name
        for part in ("images", "labels"):
            (folder / part).mkdir(parents=True)
        cv2.imwrite(str(folder / "images" / "a.png"), bgr)
        np.savetxt(folder / "labels" / "a.txt", [[0, *boxes_px[0] / 200]])
    (tmp_path / "train" / "south-tyrol").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "train" / "south-tyrol" / "a.png"), bgr)
    return tmp_path


def test_a_bad_label_file_is_named(tiny_data):
    folder = tiny_data / "landmarks" / "dubai-buildings"
    (folder / "labels" / "a.txt").write_text("0 0.5 0.5 wide")
    with pytest.raises(InputError, match=r"a\.txt"):
        labels.read_yolo_set(folder, 0.6)
    with pytest.raises(InputError, match="holds no images"):
        labels.read_yolo_set(tiny_data, 0.6)


def test_an_interrupted_run_ends_where_an_unbroken_one_does(tiny_data, monkeypatch):
    exported = []
    monkeypatch.setattr(train, "_STEPS_PER_CHECKPOINT", 2)
    monkeypatch.setattr(train, "_CROPS_PER_STEP", 2)
    monkeypatch.setattr(train, "export_detector", lambda yolo, _: exported.append(yolo))
    monkeypatch.setattr(train, "load_engine", lambda _: None)

    def interrupt(step):
        if step == 2:
            raise KeyboardInterrupt

    train.train_detector(tiny_data, tiny_data / "whole", steps=3, generated=0)
    with pytest.raises(KeyboardInterrupt):
        train.train_detector(tiny_data, tiny_data / "cut", steps=3, generated=0, on_step=interrupt)
    steps = []
    train.train_detector(tiny_data, tiny_data / "cut", steps=3, generated=0, on_step=steps.append)
    whole, interrupted, resumed = (exported[i].state_dict() for i in (0, 2, 3))
    assert steps == [3]
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
    assert not all(torch.equal(whole[name], interrupted[name]) for name in whole)
