import cv2
import numpy as np
import pytest
from pilotage.engines.detector import CLASS_NAMES
from pilotage.engines.errors import InputError
from pilotage.maps.synthetic.world import boxes_around
from pilotage.models.detector.taxonomy import BUILDING, spoken_for
from pilotage.models.detector.yolo_set import YoloSet

TANK = CLASS_NAMES.index("storage tank")
ROWS = "0 0.1 0.1 0.1 0.1\n1 0.5 0.25 0.2 0.5\n"
NAMES = "names: [ship, Storage_Tanks]\n"


def write(folder, files):
    """A name with no text is an image of 100x40 pixels."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            cv2.imwrite(str(folder / name), np.zeros((40, 100, 3), np.uint8))
        else:
            (folder / name).write_bytes(text.encode())
    return folder


def one_image(folder, rows=ROWS, settings=NAMES):
    return write(folder, {"data.yaml": settings, "images/a.png": None, "labels/a.txt": rows})


def pairs(pattern, *parts):
    files = {}
    for part, stem in zip(parts, "ab", strict=True):
        files[f"{pattern.format(part, 'images')}{stem}.png"] = None
        files[f"{pattern.format(part, 'labels')}{stem}.txt"] = ROWS
    return files


LAYOUTS = {
    "ultralytics": {
        "data.yaml": "path: /elsewhere\ntrain: images/train\nval: images/val\n"
        "names:\n  0: ship\n  1: storage tank\n",
        **pairs("{1}/{0}/", "train", "val"),
    },
    "roboflow": {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 2\n" + NAMES,
        **pairs("{0}/{1}/", "train", "valid"),
    },
    "lists": {
        "set.yml": "train: one.txt\nval: [two.txt]\n" + NAMES,
        "one.txt": "./images/a.png\n",
        "two.txt": "images/b.png\r\n\r\n",
        **pairs("{1}/", "", ""),
    },
    "names alone": {"data.yaml": NAMES, "plot.png": None, **pairs("{0}/{1}/", "train", "test")},
    "label studio": {"classes.txt": "\ufeffship\r\nstorage-tank\r\n\r\n", **pairs("{1}/", "", "")},
    "side by side": {"obj.names": "ship\nstoragetank", **pairs("frames/", "", "")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ordinary_layouts_read_alike(tmp_path, layout):
    labels = YoloSet.open(write(tmp_path, LAYOUTS[layout]))
    assert [[path.name for path in part] for part in (labels.train, labels.held_back)] == [
        ["a.png"],
        ["b.png"],
    ]
    for image in labels.read([*labels.train, *labels.held_back]):
        assert image.classes.tolist() == np.flatnonzero(image.speaks_for).tolist() == [TANK]
        assert boxes_around(image.outlines_px)[0] == pytest.approx([50, 10, 20, 20])


@pytest.mark.parametrize(
    "rows",
    [
        "\ufeff\r\n1.0\t0.5  2.5e-1 .2 0.5 \r\n\r\n",
        "1 0.5 0.25 0.2 0.5 0.93",
        "1 0.4 0.25 0.5 0 0.6 0.25 0.5 0.5",
        "1 0.5 0.25 0.2 0.5\n1 0.3 0.3 0 0",
    ],
    ids=["spacing", "confidence", "polygon", "empty box"],
)
def test_ordinary_rows_read_alike_at_the_maps_scale(tmp_path, rows):
    labels = YoloSet.open(one_image(tmp_path, rows, NAMES + "gsd_m: 0.3") / "data.yaml", gsd_m=1)
    (image,) = labels.read(labels.train)
    assert image.pixels.shape[:2] == (20, 50)
    assert boxes_around(image.outlines_px) == pytest.approx(np.array([[25, 5, 10, 10]]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": "1 0.5 0.5 wide"}, r"a\.txt, line 1: cannot read"),
        ({"rows": "\n1 0,5 0,5 0,1 0,1"}, "line 2: cannot read"),
        ({"rows": "2 0.5 0.5 0.1 0.1"}, "no class 2"),
        ({"rows": "1 50 20 10 10"}, "Divide pixels"),
        ({"rows": "1 nan 0.5 0.1 0.1"}, "from 0 to 1"),
        ({"settings": "names: [car, ship]"}, "--class"),
        ({"settings": "names: {1: bridge}"}, "numbered from 0"),
        ({"settings": "names: [bridge"}, "not valid YAML"),
        ({"settings": NAMES + "train: gone"}, "'train: gone' is not in"),
        ({"settings": NAMES + "gsd_m: 30"}, "in metres"),
    ],
)
def test_a_fault_is_named(tmp_path, change, message):
    def read():
        labels = YoloSet.open(one_image(tmp_path, **change))
        labels.read(labels.train)

    with pytest.raises(InputError, match=message):
        read()


def test_a_folder_says_what_it_lacks(tmp_path):
    for message, cure in (
        ("does not name its classes", {"classes.txt": "bridge"}),
        ("holds no images", {"images/a.png": None}),
        ("has labels", {"labels/a.txt": ""}),
    ):
        with pytest.raises(InputError, match=message):
            YoloSet.open(tmp_path)
        write(tmp_path, cure)
    assert len(YoloSet.open(tmp_path).train) == 1


def test_a_class_can_be_read_as_one_of_ours(tmp_path):
    labels = YoloSet.open(one_image(tmp_path), renames={"Ship": "lighthouse"})
    assert [CLASS_NAMES[index] for index in labels.classes] == ["lighthouse", "storage tank"]
    with pytest.raises(InputError, match="no class 'pier'"):
        YoloSet.open(tmp_path, renames={"ship": "pier"})


def test_a_site_is_held_back_whole(tmp_path):
    images = {f"images/{site}_{n}.png": None for site in "abcde" for n in (1, 2, 10)}
    labels = YoloSet.open(write(one_image(tmp_path), images))
    assert {path.stem[0] for path in labels.held_back if "_" in path.stem} == {"a", "e"}
    assert not {path.stem[:2] for path in labels.held_back} & {p.stem[:2] for p in labels.train}


def test_labels_of_one_height_do_not_speak_for_every_building():
    assert not spoken_for(np.array([2, -1]))[BUILDING]
    assert spoken_for(np.array([0, 1, 2]))[BUILDING]
