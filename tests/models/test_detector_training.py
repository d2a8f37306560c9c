from dataclasses import replace

import cv2
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from pilotage.engines.detector import CLASS_NAMES, Landmarks  # noqa: E402
from pilotage.engines.errors import InputError  # noqa: E402
from pilotage.engines.model_folder import DETECTORS, load_detector  # noqa: E402
from pilotage.maps.synthetic import World  # noqa: E402
from pilotage.maps.synthetic.world import boxes_around  # noqa: E402
from pilotage.models.detector import crops, labels, train  # noqa: E402
from pilotage.models.detector.data import OPEN_SETS, OpenData, OwnData  # noqa: E402
from pilotage.models.detector.evaluate import ap50_by_class, average_precision  # noqa: E402
from pilotage.models.detector.network import ReportedScores, as_detector  # noqa: E402
from pilotage.models.detector.restore import can_restore, restore  # noqa: E402
from pilotage.models.detector.self_label import agree  # noqa: E402
from pilotage.models.detector.taxonomy import BUILDING, class_mask  # noqa: E402
from pilotage.models.detector.yolov8_loss import DetectionLoss  # noqa: E402
from pilotage.service.weights import SHIPPED_FOLDER  # noqa: E402

CPU = torch.device("cpu")
TANK = CLASS_NAMES.index("storage tank")
NO_BOXES = np.zeros((0, 4))


def roof(angle_deg=25):
    """A 40x16 px roof, and the upright box around it."""
    corners = cv2.boxPoints(((100, 100), (40, 16), angle_deg))
    bgr = np.full((200, 200, 3), 40, np.uint8)
    cv2.fillConvexPoly(bgr, np.rint((corners - 0.5) * 16).astype(np.int32), (220,) * 3, shift=4)
    return bgr, boxes_around(corners[None])


def labelled_roof(index=BUILDING):
    return labels.with_boxes(*roof(), np.array([index]), class_mask(index))


@pytest.mark.parametrize("angle_deg", [0, 25, 45, 70, 130])
def test_the_outline_of_a_roof_is_recovered_from_its_box(angle_deg):
    outline_px = labels.fit_outlines(*roof(angle_deg))[0]
    sides_px = np.linalg.norm(np.diff(outline_px[:3], axis=0), axis=1)
    assert sorted(sides_px) == pytest.approx([16, 40], abs=3)


@pytest.mark.parametrize("seed", range(8))
def test_a_box_stays_tight_around_its_roof_in_any_crop(seed):
    square = crops.cut(np.random.default_rng(seed), labelled_roof())
    left, top, width, height = cv2.boundingRect((square.pixels[..., 0] > 130).astype(np.uint8))
    expected = [left + width / 2, top + height / 2, width, height]
    assert boxes_around(square.outlines_px)[0] == pytest.approx(expected, abs=3)


def test_pasted_roofs_are_labelled_where_they_land():
    ground = labels.with_nothing(np.zeros((crops.CROP_PX, crops.CROP_PX, 3), np.uint8))
    donor = labelled_roof()
    pasted = crops.paste_roofs(np.random.default_rng(0), ground, [donor])
    x, y = pasted.outlines_px.mean(axis=1).astype(int).T
    assert len(x) == len(pasted.classes) > 0
    assert (pasted.pixels[y, x, 0] > 200).all()
    assert not ground.pixels[..., :3].any()


def test_yolov8s_loss_ignores_unlabelled_classes_and_doubtful_ground():
    yolo = train.build_network("yolov8").yolo.train()
    size = (crops.CROP_PX, crops.CROP_PX)
    batch = [
        crops.Crop(np.zeros(size), np.full(size, trusted), NO_BOXES, np.zeros(0, int), speaks_for)
        for trusted, speaks_for in ((True, class_mask(BUILDING)), (False, labels.EVERY_CLASS))
    ]
    outputs = yolo(torch.randn(2, 1, *size))
    (slopes,) = torch.autograd.grad(DetectionLoss(yolo)(outputs, batch), outputs["scores"])
    assert slopes.abs().sum(dim=2).nonzero().tolist() == [[0, BUILDING]]


@pytest.mark.parametrize(
    ("chance", "expected"), [(0.81, "mid-rise residential"), (0.79, "building")]
)
def test_a_building_takes_a_kind_only_when_that_is_clear(chance, expected):
    chances = torch.zeros(1, len(CLASS_NAMES), 1)
    chances[0, [1, TANK, BUILDING], 0] = torch.tensor([chance, 0.2, 0.5])
    scores = ReportedScores()(chances).flatten()
    assert CLASS_NAMES[scores.argmax()] == expected
    assert [scores.max().item(), scores[TANK].item()] == pytest.approx([0.5, 0.2])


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


def test_a_class_is_scored_only_on_the_images_that_label_it():
    class SeesBoth:
        def detect(self, grey, valid):
            boxes_px = np.repeat(roof()[1], 2, axis=0)
            return Landmarks(boxes_px, np.ones(2), np.array([0, TANK]), np.zeros((2, 64)))

    scores = ap50_by_class(SeesBoth(), [labelled_roof(), labelled_roof(TANK)])
    assert scores == {"storage tank": 1, "building": 1}


def test_a_rare_class_is_drawn_as_often_as_a_common_one():
    data = OwnData([[labelled_roof()] * 50 + [labelled_roof(TANK)]], generated=0)
    drawn = data.draw(np.random.default_rng(0), 100)
    assert 30 < sum(crop.speaks_for[TANK] for crop in drawn) < 60


@pytest.mark.parametrize("name", DETECTORS)
def test_a_network_restored_from_the_shipped_file_detects_as_that_does(name):
    pixels = World(5).render(-96, 96, 320, 320).bgr
    network = train.build_network(name).train()
    assert can_restore(network, SHIPPED_FOLDER)
    typical = OwnData([[labelled_roof()]], generated=0).draw(np.random.default_rng(0), 2)
    images = torch.from_numpy(np.stack([crop.image for crop in typical])[:, None])
    restore(network, SHIPPED_FOLDER, lambda: network.loss(images, typical))
    ours = labels.detect_in(as_detector(network, CPU, 0.25), pixels)
    shipped = labels.detect_in(load_detector(SHIPPED_FOLDER, name), pixels)
    assert len(shipped) > 10
    assert ours.classes.tolist() == shipped.classes.tolist()
    assert ours.boxes_px == pytest.approx(shipped.boxes_px, abs=0.1)
    assert ours.features == pytest.approx(shipped.features, abs=0.02)


@pytest.fixture
def tiny_data(tmp_path):
    bgr, boxes_px = roof()
    for name in OPEN_SETS:
        folder = tmp_path / "landmarks" / name
        for part in ("images", "labels"):
            (folder / part).mkdir(parents=True)
        (folder / "classes.txt").write_text("building")
        cv2.imwrite(str(folder / "images" / "a.png"), bgr)
        np.savetxt(folder / "labels" / "a.txt", [[0, *boxes_px[0] / 200]])
    (tmp_path / "train" / "south-tyrol").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "train" / "south-tyrol" / "a.png"), bgr)
    return tmp_path


def test_an_interrupted_run_ends_where_an_unbroken_one_does(tiny_data, monkeypatch):
    exported, steps = [], []
    monkeypatch.setattr(train, "_STEPS_PER_CHECKPOINT", 2)
    monkeypatch.setattr(train, "_CROPS_PER_STEP", 2)
    monkeypatch.setattr(train, "_LABEL_AT", (0.4,))
    monkeypatch.setattr(train, "export_detector", lambda network, _: exported.append(network))
    recipe = train.Recipe("faster-rcnn", steps=3)

    def run(folder, on_step=None, recipe=recipe):
        train.train_detector(OpenData(tiny_data, 0), tiny_data / folder, recipe, CPU, on_step)

    def interrupt(step):
        if step == 2:
            raise KeyboardInterrupt

    run("whole")
    with pytest.raises(KeyboardInterrupt):
        run("cut", interrupt)
    interrupted = torch.load(tiny_data / "cut" / "faster-rcnn.checkpoint")["network"]
    with pytest.raises(InputError, match="from a run with other"):
        run("cut", recipe=replace(recipe, seed=1))
    run("cut", steps.append)
    whole, resumed = (network.state_dict() for network in exported)
    assert steps == [3]
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
    assert not all(torch.equal(whole[name], interrupted[name]) for name in whole)
