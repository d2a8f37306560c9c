import cv2
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from pilotage.engines.backend import load_engine  # noqa: E402
from pilotage.engines.matcher import Matcher, normalise_contrast  # noqa: E402
from pilotage.maps.synthetic import World  # noqa: E402
from pilotage.models.imagery import load_sets, read_pair  # noqa: E402
from pilotage.models.matcher.loss import draw_batch, placing_loss  # noqa: E402
from pilotage.models.matcher.network import MatcherNetwork  # noqa: E402
from pilotage.models.matcher.train import train_matcher  # noqa: E402
from pilotage.models.views import GroundSampler  # noqa: E402
from pilotage.service.weights import open_models  # noqa: E402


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
    engine = load_engine(open_models(None).path / "matcher.onnx")
    batch = draw_batch(np.random.default_rng(0), GroundSampler(load_sets(train_dir, "train")), 2)

    def describe(images):
        size_px = images.shape[-1]
        tiles = torch.nn.functional.pad(images, (0, 320 - size_px, 0, 320 - size_px)).numpy()
        cells = np.vstack([engine.run({"image": tile[None]})["descriptors"] for tile in tiles])
        return torch.from_numpy(cells[:, : size_px // 4, : size_px // 4]).permute(0, 3, 1, 2)

    on_map, seen = describe(batch.maps), describe(batch.views)
    assert placing_loss(on_map, seen, batch)[1] > 0.4
    assert placing_loss(on_map.roll(3, dims=3), seen, batch)[1] < 0.05


def test_training_resumes_and_exports_what_it_learned(train_dir, tmp_path):
    steps = []
    train_matcher(train_dir, tmp_path, 2, generated=0, on_step=steps.append)
    train_matcher(train_dir, tmp_path, 3, generated=0, on_step=steps.append)
    assert steps == [1, 2, 3]

    network = MatcherNetwork().eval()
    network.load_state_dict(torch.load(tmp_path / "matcher.checkpoint")["network"])
    grey, valid = World(9).render(0, 0, 320, 320).bgr[..., 1], np.ones((320, 320), bool)
    with torch.no_grad():
        expected = network(torch.from_numpy(normalise_contrast(grey, valid))[None, None])[0]
    exported = Matcher(load_engine(tmp_path / "matcher.onnx")).describe(grey, valid)
    assert np.abs(exported - expected.permute(1, 2, 0).numpy()).max() < 1e-4
