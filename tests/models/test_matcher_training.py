from types import SimpleNamespace

import cv2
import numpy as np
import onnxruntime
import pytest

torch = pytest.importorskip("torch")

from pilotage.engines.errors import InputError  # noqa: E402
from pilotage.engines.matcher import normalise_contrast  # noqa: E402
from pilotage.maps.synthetic import World, write_geotiff  # noqa: E402
from pilotage.models.imagery import load_sets, read_pair  # noqa: E402
from pilotage.models.matcher import train  # noqa: E402
from pilotage.models.matcher.loss import draw_batch, placing_loss  # noqa: E402
from pilotage.models.matcher.network import MatcherNetwork  # noqa: E402
from pilotage.models.matcher.restore import restore_matcher  # noqa: E402
from pilotage.models.training_data import load_training_data  # noqa: E402
from pilotage.models.views import GroundSampler  # noqa: E402
from pilotage.service.config import Config  # noqa: E402
from pilotage.service.daemon import open_daemon  # noqa: E402
from pilotage.service.flightlog.folder import read_flight  # noqa: E402
from pilotage.service.weights import open_models  # noqa: E402

SHIPPED = open_models(None).files["matcher"]


@pytest.fixture(scope="module")
def train_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("train")
    (root / "towns").mkdir()
    for seed, site in enumerate("abcdef"):
        scene = World(seed).render(0, 0, 256, 512).bgr
        for part, half in enumerate(np.split(scene, 2)):
            cv2.imwrite(str(root / "towns" / f"{site}_{part}.png"), half)
    return root


def test_a_site_is_never_on_both_sides_of_the_split(train_dir):
    train, held_back = (
        {ground.name[:-2] for ground in load_sets(train_dir, split)["towns"]}
        for split in ("train", "held-back")
    )
    assert len(train) == 5 and held_back == {"towns/e"} and not train & held_back


def test_a_pair_is_aligned_by_its_offset(tmp_path):
    picture = World(1).render(0, 0, 80, 80).bgr
    for folder, image in (("a", picture[8:72, 8:72]), ("b", picture[6:70, 5:69])):
        (tmp_path / folder).mkdir()
        cv2.imwrite(str(tmp_path / folder / "one.png"), image)
    first, second = read_pair(tmp_path / "a/one.png", (3.0, 2.0))
    assert np.array_equal(first[:60, :60], second[:60, :60])


def test_the_loss_points_at_the_true_place(train_dir):
    """The shipped matcher places many patches where the targets say, and few one patch over."""
    network = restore_matcher(SHIPPED)
    batch = draw_batch(np.random.default_rng(0), GroundSampler(load_sets(train_dir, "train")), 2)
    with torch.no_grad():
        on_map, seen = network(batch.maps), network(batch.views)
    assert placing_loss(on_map, seen, batch)[1] > 0.4
    assert placing_loss(on_map.roll(3, dims=3), seen, batch)[1] < 0.05


def assert_same_descriptors(network, path):
    grey = World(9).render(0, 0, 320, 320).bgr[..., 1]
    image = normalise_contrast(grey, np.ones(grey.shape, bool))[None, None]
    with torch.no_grad():
        expected = network.eval()(torch.from_numpy(image)).permute(0, 2, 3, 1).numpy()
    exported = onnxruntime.InferenceSession(path).run(None, {"image": image})[0]
    assert np.abs(exported - expected).max() < 1e-4


def test_the_shipped_matcher_is_restored_exactly_and_another_network_is_refused():
    assert_same_descriptors(restore_matcher(SHIPPED), SHIPPED)
    with pytest.raises(InputError, match="--from-scratch"):
        restore_matcher(open_models(None).files["graph"])


@pytest.fixture
def brief(monkeypatch):
    for name in ("_GROUPS_PER_STEP", "_TRIAL_BATCHES", "_GENERATED_TRIAL_SCENES"):
        monkeypatch.setattr(train, name, 1)
    monkeypatch.setattr(train, "_STEPS_PER_CHECKPOINT", 2)


@pytest.fixture(scope="module")
def raster(tmp_path_factory):
    return write_geotiff(World(41), tmp_path_factory.mktemp("area") / "farm.tif", 320)


def saved(folder):
    return torch.load(folder / "matcher.checkpoint")["network"]


@pytest.mark.parametrize("from_scratch", [False, True])
def test_a_stopped_run_ends_as_an_unbroken_one(raster, tmp_path, brief, monkeypatch, from_scratch):
    data, steps = load_training_data([raster], None), []
    monkeypatch.setattr(train, "compare", lambda *_: train.Comparison({"a": 0.5}, {"a": 0.4}))
    monkeypatch.setattr(train, "export_matcher", lambda *_: None)
    monkeypatch.setattr(train, "quantise_matcher", lambda *_: None)

    def run(name, seed=0, stop_at=None):
        def report(stage, step, total):
            steps.append(step)
            if step == stop_at:
                raise KeyboardInterrupt

        recipe, output = train.Recipe(4, seed, 0, from_scratch), tmp_path / name / "matcher.onnx"
        train.train_matcher(data, SHIPPED, output, recipe, torch.device("cpu"), report)
        return torch.cat([tensor.flatten() for tensor in saved(output.parent).values()])

    with pytest.raises(KeyboardInterrupt):
        run("stopped", stop_at=3)
    resumed = run("stopped")
    assert steps == [1, 2, 3, 3, 4]
    assert torch.equal(resumed, run("unbroken"))
    assert not torch.equal(resumed, run("another seed", seed=1))
    with pytest.raises(InputError, match="other imagery, models or options"):
        run("stopped", seed=1)
    (tmp_path / "stopped/matcher.checkpoint").write_bytes(b"PK cut short")
    with pytest.raises(InputError, match="damaged"):
        run("stopped")


@pytest.mark.parametrize(
    ("own", "generated", "better"),
    [(0.55, 0.495, True), (0.505, 0.6, False), (0.45, 0.7, False), (0.7, 0.48, False)],
)
def test_better_means_better_at_home_and_no_worse_elsewhere(own, generated, better):
    before, after = {"farm": 0.5, train.GENERATED: 0.5}, {"farm": own, train.GENERATED: generated}
    assert train.Comparison(before, after).is_better is better


def test_a_run_that_spoils_the_matcher_says_so_and_keeps_the_old_one(
    pilotage, raster, tmp_path, brief, monkeypatch
):
    monkeypatch.setattr(train, "_LEARNING_RATE", 0.5)
    options = "-o", tmp_path, "--steps", 2, "--generated", 0
    status, out, err = pilotage("train", "matcher", raster, *options)
    assert status == 0 and "no better" in err
    name, before, after = out.splitlines()[1].replace("%", "").split()
    assert name == "farm" and float(after) < float(before) - 10
    assert open_models(tmp_path).digests == open_models(None).digests


def test_a_missing_device_is_refused_before_anything_is_written(pilotage, raster, tmp_path):
    status, _, err = pilotage(
        "train", "matcher", raster, "-o", tmp_path / "m", "--device", "cuda:99"
    )
    assert status == 2 and "one of: cpu" in err
    assert not (tmp_path / "m").exists()


def test_the_trained_folder_builds_a_map_and_flies(pilotage, raster, tmp_path, brief):
    models, pack, flight = (tmp_path / name for name in ("models", "farm.pack", "flight"))

    def succeed(*arguments):
        status, out, err = pilotage(*arguments)
        assert status == 0, err
        return out

    options = "--steps", 2, "--generated", 0, "--device", "cpu", "--keep-worse"
    succeed("train", "matcher", raster, "-o", models, *options)
    assert open_models(models).digests["matcher"] != open_models(None).digests["matcher"]
    network = MatcherNetwork()
    first = restore_matcher(SHIPPED).state_dict()
    network.load_state_dict({key: (x + first[key]) / 2 for key, x in saved(models).items()})
    assert_same_descriptors(network, models / "matcher.onnx")
    assert_same_descriptors(restore_matcher(models / "matcher.onnx"), models / "matcher.onnx")

    succeed("map", "build", raster, "-o", pack, "--models", models)
    succeed("simulate", "--imagery", raster, "-o", flight, "--length-m", 30, "--rate-hz", 1)
    succeed("replay", flight, "--map", pack, "-o", tmp_path / "out", "--models", models)
    assert ",fix," in (tmp_path / "out/fixes.csv").read_text()
    heat = "evaluate", "heatmap", flight, "--map", pack, "-o", tmp_path / "heat.png"
    assert float(succeed(*heat, "--frame", 2, "--models", models).split()[-1]) > 0.5
    assert pilotage(*heat)[0] == 2  # the pack is not the shipped models'

    # What `run` does before it opens the camera and the link.
    settings = {"camera": {"source": "v.avi", "calibration": "c"}, "link": {"address": "/dev/x"}}
    config = Config(version=1, mode="feed", map=pack, models=models, **settings)
    camera = read_flight(flight).camera
    with open_daemon(config, camera, SimpleNamespace(name="a camera")):
        pass
    with (
        pytest.raises(InputError),
        open_daemon(config.model_copy(update={"models": None}), camera, None),
    ):
        pass
