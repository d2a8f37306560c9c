import cv2
import numpy as np
import pytest
from pilotage.engines.detector import (
    CLASS_NAMES,
    FEATURE_SIZE,
    TILE_PX,
    Detector,
    standardise,
    valid_share,
)
from pilotage.engines.detector_regions import REGIONS_PER_RUN
from pilotage.engines.model_folder import DETECTORS, load_detector
from pilotage.maps.synthetic import Landscape, Season, World
from pilotage.service.weights import SHIPPED_FOLDER


class SquareFinder:
    """Reports each bright patch twice, as a 20 px box, like two neighbouring anchors."""

    backend = "test"

    def __init__(self):
        self.runs = 0

    def run(self, inputs):
        self.runs += 1
        assert inputs["image"].shape == (1, 1, TILE_PX, TILE_PX)
        bright = (inputs["image"][0, 0] > 1).astype(np.uint8)
        centres = cv2.connectedComponentsWithStats(bright)[3][1:] + 0.5
        count = len(centres)
        boxes = np.hstack([np.vstack([centres + 1, centres]), np.full((2 * count, 2), 20)])
        scores = np.zeros((2 * count, len(CLASS_NAMES)))
        scores[:count, 0], scores[count:, 3] = 0.5, 0.9
        features = np.repeat(scores.max(axis=1, keepdims=True), FEATURE_SIZE, axis=1)
        outputs = {"boxes": boxes, "scores": scores, "features": features}
        return {name: value.T[None].astype(np.float32) for name, value in outputs.items()}


def squares(shape, centres):
    grey = np.zeros(shape, np.uint8)
    for x, y in centres:
        grey[y - 5 : y + 5, x - 5 : x + 5] = 255
    return grey


@pytest.mark.parametrize("shape", [(64, 90), (320, 320), (321, 577), (1000, 700)])
def test_each_object_is_reported_once_wherever_the_tiles_meet(shape):
    centres = [(x, y) for x in range(12, shape[1] - 10, 37) for y in range(12, shape[0] - 10, 41)]
    found = Detector(SquareFinder()).detect(squares(shape, centres), np.ones(shape, bool))
    assert sorted(map(tuple, found.boxes_px[:, :2].tolist())) == centres
    assert (found.classes == 3).all()
    assert found.features == pytest.approx(np.full((len(centres), FEATURE_SIZE), 0.9))


def test_a_box_mostly_outside_the_data_is_dropped():
    valid = np.zeros((200, 200), bool)
    valid[:, :100] = True
    found = Detector(SquareFinder()).detect(squares((200, 200), [(94, 50)]), valid)
    assert len(found) == 1
    valid[:46] = valid[54:] = False
    assert len(Detector(SquareFinder()).detect(squares((200, 200), [(94, 50)]), valid)) == 0


def test_tiles_without_data_are_not_run():
    engine = SquareFinder()
    found = Detector(engine).detect(np.zeros((700, 700), np.uint8), np.zeros((700, 700), bool))
    assert (engine.runs, found.boxes_px.shape, found.features.shape) == (0, (0, 4), (0, 64))


def test_what_lies_beyond_the_image_counts_as_no_data():
    boxes_px = np.array([[10, 10, 8, 8], [0, 10, 8, 8], [30, 20, 8, 8], [-50, 5, 8, 8]])
    assert valid_share(boxes_px, np.ones((20, 30), bool)).tolist() == [1, 0.5, 0.25, 0]


def test_masked_pixels_do_not_reach_the_network():
    grey = np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8)
    valid = np.tri(40, dtype=bool)
    assert np.array_equal(standardise(grey, valid), standardise(grey * valid, valid))


class SquareProposer(SquareFinder):
    """The same as a first stage, with a feature map that counts the tile's columns of cells."""

    def run(self, inputs):
        outputs = super().run(inputs)
        level = np.broadcast_to(np.arange(40, dtype=np.float32), (1, FEATURE_SIZE, 40, 40))
        return {"boxes": outputs["boxes"], "objectness": outputs["scores"].max(1), "level0": level}


class Shrinker:
    """A box head that halves each region and calls it a tank."""

    runs = 0

    def run(self, inputs):
        self.runs += 1
        assert inputs["regions"].shape == (1, REGIONS_PER_RUN, 4)
        assert inputs["level0"].shape == (1, FEATURE_SIZE, 40, 40)
        boxes = inputs["regions"].transpose(0, 2, 1) * np.array([1, 1, 0.5, 0.5])[:, None]
        scores = np.zeros((1, len(CLASS_NAMES), REGIONS_PER_RUN))
        scores[:, 3] = 0.4
        return {"boxes": boxes, "scores": scores, "features": boxes[:, [0] * FEATURE_SIZE]}


@pytest.mark.parametrize(("count", "runs"), [(0, 0), (1, 1), (64, 1), (100, 2)])
def test_the_second_stage_runs_as_often_as_the_proposals_need(count, runs):
    centres = [(20 + 30 * (i // 10), 20 + 30 * (i % 10)) for i in range(count)]
    head, shape = Shrinker(), (TILE_PX, TILE_PX)
    detector = Detector(SquareProposer(), box_head=head)
    found = detector.detect(squares(shape, centres), np.ones(shape, bool))
    assert head.runs == runs
    assert sorted(map(tuple, found.boxes_px.tolist())) == [(*c, 10, 10) for c in centres]
    assert found.scores == pytest.approx([(0.9 * 0.4) ** 0.5] * count)
    assert found.features[:, 0].tolist() == found.boxes_px[:, 0].tolist()


def test_the_global_feature_averages_only_where_there_are_data():
    valid = np.ones((100, 200), bool)
    valid[:, :80] = False
    found = Detector(SquareProposer(), box_head=Shrinker()).detect(squares(valid.shape, []), valid)
    assert found.global_feature == pytest.approx([np.arange(10, 25).mean()] * FEATURE_SIZE)


@pytest.fixture(scope="module", params=DETECTORS)
def shipped(request):
    detector = load_detector(SHIPPED_FOLDER, request.param)

    def detect(scene):
        grey = cv2.cvtColor(scene.bgr, cv2.COLOR_BGR2GRAY)
        return detector.detect(grey, np.ones(grey.shape, bool))

    return detect


# Faster R-CNN finds as many houses, but winter's long shadows pull its boxes further.
@pytest.mark.parametrize(
    ("shipped", "near_px"), [("yolov8", 4), ("faster-rcnn", 6)], indirect=["shipped"]
)
def test_shipped_weights_find_a_town_in_any_season(shipped, near_px):
    for season in (Season.SUMMER, Season.WINTER):
        scene = World(5).render(-170, 170, 570, 570, season=season)
        found = shipped(scene)
        houses_px = scene.boxes_px[scene.classes == 0, :2]
        gaps_px = np.linalg.norm(houses_px[:, None] - found.boxes_px[:, :2], axis=2).min(axis=1)
        assert len(houses_px) > 20
        assert (gaps_px < near_px).mean() > 0.8
        assert len(found) < 1.3 * len(scene.classes)
        assert found.features.shape == (len(found), FEATURE_SIZE)


def test_shipped_weights_are_silent_over_farmland(shipped):
    scene = World(5, Landscape.FARMLAND).render(0, 0, 1024, 1024)
    assert len(shipped(scene)) == 0


def test_the_global_feature_tells_a_town_from_farmland(shipped):
    town, again, fields = (
        shipped(World(5, landscape).render(west_m, 96, 320, 320)).global_feature
        for landscape, west_m in (
            (Landscape.MIXED, -96),
            (Landscape.MIXED, -90),
            (Landscape.FARMLAND, -96),
        )
    )
    assert town.shape == (FEATURE_SIZE,)
    assert 3 * np.linalg.norm(town - again) < np.linalg.norm(town - fields)
