import cv2
import numpy as np
import pytest
from pilotage.maps.synthetic import Season, World
from pilotage.models.evaluation.heat import match_heat
from pilotage.service.weights import open_models

MODELS = open_models(None)


def picture(seed, season=Season.SUMMER, side_px=192):
    return World(seed).render(-60, 60, side_px, side_px, season=season).bgr


@pytest.mark.parametrize("matching", [np.s_[:, 96:], np.s_[:96, :]])
def test_the_heat_lands_on_the_half_that_really_matches(matching):
    on_map, seen = picture(50)[..., 1], picture(51, Season.AUTUMN)[..., 1].copy()
    seen[matching] = picture(50, Season.AUTUMN)[..., 1][matching]
    heat = match_heat(seen, np.ones(seen.shape, bool), on_map, MODELS)
    same = np.zeros(seen.shape, bool)
    same[matching] = True
    for side in (heat.seen, heat.on_map):
        assert same[side > np.percentile(side, 90)].mean() > 0.9
        # Unrelated ground agrees here and there by chance, and disagrees as often.
        assert side[same].mean() > 4 * abs(side[~same].mean())


def red_share(path):
    blue, _, red = cv2.split(cv2.imread(str(path)).astype(int))
    glowing = (red - blue)[len(red) // 2 :]
    return np.mean(glowing > 60)


def test_two_pictures_are_aligned_and_drawn(pilotage, tmp_path):
    seen, on_map, output = (tmp_path / name for name in ("seen.jpg", "map.png", "out/heat.png"))
    cv2.imwrite(str(on_map), picture(50, side_px=384))
    cv2.imwrite(str(seen), np.rot90(picture(50, Season.AUTUMN, 256)[56:, 56:]))
    status, out, err = pilotage("evaluate", "heatmap", seen, "--map", on_map, "-o", output)
    assert status == 0 and "warning" not in err
    assert float(out.split()[-1]) > 0.5
    assert 0.005 < red_share(output) < 0.5

    before = on_map.read_bytes()
    assert pilotage("evaluate", "heatmap", seen, "--map", on_map, "-o", on_map)[0] == 2
    assert on_map.read_bytes() == before
