"""Retrieval beside off-the-shelf DINOv2-small with GeM pooling, on the same tiles.

The gallery is one date of every set of pairs, cut into tiles of DINOv2's own size. A query is the
other date (or the thermal picture) of a tile, shifted, turned and scaled a little, since a camera
is never exactly over a tile. Both methods rank the whole gallery.

DINOv2 sees colour, and counts at the best of four settings for each set: its last layer's patch
tokens before or after the final normalisation, with or without the gallery's mean removed.
Pilotage sees grey, and is told that every pixel is 0.6 m, whatever it is.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from pilotage.engines.arrays import Floats, Image, Ints, Mask
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import Attitude, Datum, Height, Observation

from .proposals import FULL, GLOBAL, Proposer
from .report import Figure
from .sites import PAIR_GSDS_M, Workshop

_THERMAL = "thermal-twmm"
_TILE_PX, _GAP_PX, _MARGIN_PX = 224, 112, 12
_MOST_SHIFT_PX, _TURN_SIGMA_DEG, _SCALE_SIGMA = 24, 4.0, 0.04
_MOST_TILES_A_SET = 64
_QUERIES_A_THERMAL_TILE = 3
_REPEATS = ("archieve", "21-11-20", "21-11-28", "21-11-32")  # of ground that other pairs show
_GSD_M = 0.6
_CAMERA = Camera.from_hfov(_TILE_PX, _TILE_PX, 60.0)
_GEM_POWER = 3.0
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Tiles:
    gallery: Image  # (G, 224, 224, 3)
    queries: Image  # (Q, 224, 224, 3)
    answers: Ints  # (Q,) indices into the gallery
    sets: Ints  # (Q,) names


def against_dinov2(shop: Workshop) -> Iterator[Figure]:
    tiles = _cut(shop)
    ours, theirs = _our_misses(shop, tiles), _dinov2_misses(shop, tiles)
    for label, chosen in (
        ("cross-date", tiles.sets != _THERMAL),
        ("thermal", tiles.sets == _THERMAL),
    ):
        name = f"{label}, {chosen.sum()} queries among {len(tiles.gallery)} tiles: Recall@1"
        yield Figure(name, 1 - ours[FULL][chosen].mean())
        yield Figure(f"  {GLOBAL}", 1 - ours[GLOBAL][chosen].mean())
        yield Figure("  DINOv2-small with GeM", 1 - theirs[chosen].mean())
        ratio = ours[FULL][chosen].sum() / max(theirs[chosen].sum(), 1)
        yield Figure("  misses for each of DINOv2's", ratio, "{:.2f}", most=0.5)
    for name in PAIR_GSDS_M:
        chosen = tiles.sets == name
        yield Figure(f"{name}, {chosen.sum()} queries: Recall@1", 1 - ours[FULL][chosen].mean())
        yield Figure("  DINOv2-small with GeM", 1 - theirs[chosen].mean())


def _cut(shop: Workshop) -> Tiles:
    rng = np.random.default_rng(0)
    gallery, queries, answers, sets = [], [], [], []
    for name in (*PAIR_GSDS_M, _THERMAL):
        places = [
            (on_map[top : top + _TILE_PX, left : left + _TILE_PX], seen, np.array([left, top]))
            for stem, on_map, seen in shop.pairs(name)
            if not stem.startswith(_REPEATS)
            for top, left in product(*map(_tile_starts_px, on_map.shape[:2]))
        ]
        for index in rng.permutation(len(places))[:_MOST_TILES_A_SET]:
            tile, seen, corner_px = places[index]
            for _ in range(_QUERIES_A_THERMAL_TILE if name == _THERMAL else 1):
                queries.append(_query(rng, seen, corner_px))
                answers.append(len(gallery))
                sets.append(name)
            gallery.append(tile)
    return Tiles(*map(np.array, (gallery, queries, answers, sets)))


def _tile_starts_px(length_px: int) -> range:
    count = max((length_px - 2 * _MARGIN_PX) // _TILE_PX, 1)
    first_px = (length_px - count * _TILE_PX) // 2
    return range(first_px, first_px + count * _TILE_PX, _TILE_PX)


def _query(rng: np.random.Generator, seen: Image, corner_px: Ints) -> Image:
    turn_deg, zoom = rng.normal(0, _TURN_SIGMA_DEG), math.exp(rng.normal(0, _SCALE_SIGMA))
    seen_from_query = cv2.getRotationMatrix2D(((_TILE_PX - 1) / 2,) * 2, turn_deg, zoom)
    seen_from_query[:, 2] += corner_px + rng.uniform(-_MOST_SHIFT_PX, _MOST_SHIFT_PX, 2)
    flags, size = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, (_TILE_PX, _TILE_PX)
    return cv2.warpAffine(seen, seen_from_query, size, flags=flags, borderMode=cv2.BORDER_REFLECT)


def _our_misses(shop: Workshop, tiles: Tiles) -> dict[str, Mask]:
    """The gallery becomes a pack with gaps. The answer is the tile nearest the best place."""
    across, step_px = math.ceil(math.sqrt(len(tiles.gallery))), _TILE_PX + _GAP_PX
    corners_px = np.column_stack(np.divmod(np.arange(len(tiles.gallery)), across)) * step_px
    sheet = np.zeros((across * step_px, across * step_px, 3), np.uint8)
    for tile, (top, left) in zip(tiles.gallery, corners_px, strict=True):
        sheet[top : top + _TILE_PX, left : left + _TILE_PX] = tile
    site = shop.site(f"tiles-{_digest(tiles.gallery)}", sheet, sheet, _GSD_M)
    south_m, east_m = (corners_px.T + _TILE_PX / 2) * _GSD_M
    ground = site.ground
    assert ground.frame is not None
    centres_deg = ground.frame.to_geodetic(ground.west_m + east_m, ground.north_m - south_m)
    centres_m = np.column_stack(site.pack.frame.to_grid(*centres_deg))

    proposer, height = (
        Proposer(site.pack, shop.models),
        Height(_GSD_M * _CAMERA.fx_px, Datum.GROUND),
    )
    proposed = [
        proposer.positions_m(Observation(None, query, Attitude(0.0, 0.0, 0.0), height), _CAMERA)
        for query in tiles.queries
    ]
    misses = {}
    for kind in (FULL, GLOBAL):
        best_m = np.array([each[kind][0] for each in proposed])
        nearest = np.linalg.norm(best_m[:, None] - centres_m, axis=2).argmin(axis=1)
        misses[kind] = (nearest != tiles.answers) | np.isnan(best_m[:, 0])
    return misses


def _dinov2_misses(shop: Workshop, tiles: Tiles) -> Mask:
    settings = []
    for gallery, queries in zip(
        _dinov2(shop, tiles.gallery), _dinov2(shop, tiles.queries), strict=True
    ):
        for mean in (0.0, gallery.mean(axis=0)):
            cosines = _unit(queries - mean) @ _unit(gallery - mean).T
            settings.append(cosines.argmax(axis=1) != tiles.answers)
    misses = np.array(settings)
    best = {name: misses[:, tiles.sets == name].sum(axis=1).argmin() for name in set(tiles.sets)}
    return np.array([misses[best[name], query] for query, name in enumerate(tiles.sets)])


def _dinov2(shop: Workshop, pictures: Image) -> Floats:
    """(2, N, 384) unit vectors: from before the final normalisation, and from after it."""
    path = shop.work_dir / f"dinov2-{_digest(pictures)}.npy"
    if not path.exists():
        import torch
        from transformers import AutoModel

        network, pooled = AutoModel.from_pretrained("facebook/dinov2-small").eval(), []
        for start in range(0, len(pictures), 8):
            rgb = pictures[start : start + 8, ..., ::-1] / 255
            pixels = torch.from_numpy((rgb - _IMAGENET_MEAN) / _IMAGENET_DEVIATION).float()
            with torch.inference_mode():
                output = network(pixels.permute(0, 3, 1, 2), output_hidden_states=True)
            tokens = torch.stack([output.hidden_states[-1], output.last_hidden_state])[:, :, 1:]
            pooled.append(tokens.clamp(min=1e-6).pow(_GEM_POWER).mean(2).pow(1 / _GEM_POWER))
        np.save(path, _unit(torch.cat(pooled, dim=1).numpy()))
    return np.asarray(np.load(path))


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def _digest(pictures: Image) -> str:
    return hashlib.sha256(pictures.tobytes()).hexdigest()[:12]
