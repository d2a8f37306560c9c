"""Embeds a benchmark's whole picture, which comes with neither a heading nor a scale."""

import threading
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ...engines.arrays import Floats
from ...engines.detector import Landmarks
from ...engines.graph import WINDOW_PX
from ...engines.matcher import CELL_PX, TILE_PX
from ...engines.model_folder import ModelFolder
from ..imagery import read_picture
from ..thumbnails import Thumbnails, describe_thumbnails, middle_square

# Of a picture's shorter side. Together they span ratios of scale from 0.64 to 2.
_DRONE_SHARES = (1.0, 0.8, 0.64)
_SATELLITE_SHARES = (1.0, 0.8, 0.64, 0.5)


class PictureEmbedder(threading.local):
    """Each thread that uses one of these loads engines of its own."""

    def __init__(self, models: ModelFolder, turns: int) -> None:
        self._matcher, self._detector = models.matcher(), models.detector()
        self._graph, self._turns = models.graph(), turns

    def drone(self, path: Path) -> Floats:
        """(V, D): one embedding for each guess at the picture's heading and scale."""
        return self._embed(path, self._turns, _DRONE_SHARES)

    def satellite(self, path: Path) -> Floats:
        """(V, D): one embedding for each scale."""
        return self._embed(path, 1, _SATELLITE_SHARES)

    def _embed(self, path: Path, turns: int, shares: tuple[float, ...]) -> Floats:
        grey = middle_square(cv2.cvtColor(read_picture(path), cv2.COLOR_BGR2GRAY), TILE_PX)
        thumbnails = describe_thumbnails(grey, self._matcher, turns, shares)
        landmarks = carry(self._detector.detect(grey, np.ones(grey.shape, bool)), thumbnails)
        return self._graph.embed(thumbnails.descriptors, landmarks, thumbnails.corners_cell)


def similarities(drone: Floats, satellites: Floats) -> Floats:
    """The (N,) best inner products of (V, D) embeddings with those of (N, W, D) pictures."""
    products = satellites.reshape(-1, satellites.shape[-1]) @ drone.T
    return np.asarray(products.reshape(len(satellites), -1).max(axis=1))


def carry(landmarks: Landmarks, thumbnails: Thumbnails) -> Landmarks:
    """A picture's landmarks, once in each thumbnail that shows them."""
    linear, shifts_px = thumbnails.from_picture[..., :2], thumbnails.from_picture[:, None, :, 2]
    centres_px = (landmarks.boxes_px[:, :2] - 0.5) @ linear.transpose(0, 2, 1) + shifts_px + 0.5
    zooms = np.linalg.norm(linear[:, :1], axis=2, keepdims=True)
    sizes_px = landmarks.boxes_px[:, 2:] @ linear**2 / zooms
    views, shown = np.nonzero(((centres_px >= 0) & (centres_px < WINDOW_PX)).all(axis=2))
    centres_px += thumbnails.corners_cell[:, None, ::-1] * CELL_PX
    boxes_px = np.concatenate([centres_px, sizes_px], axis=2)[views, shown]
    return replace(landmarks.select(shown), boxes_px=boxes_px.astype(np.float32))
