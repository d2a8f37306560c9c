import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pilotage.engines.backend import load_engine
from pilotage.engines.detector import Landmarks
from pilotage.engines.graph import (
    EMBEDDING_SIZE,
    LAYOUT_SIZE,
    WINDOWS_PER_RUN,
    Blocks,
    GraphNetwork,
    landmark_rows,
)

NONE = Landmarks.empty()


@pytest.fixture(scope="module")
def network(weights_dir):
    return GraphNetwork(load_engine(weights_dir / "yolov8-graph.onnx"))


def random_descriptors(rows, cols, seed=0):
    return np.random.default_rng(seed).normal(0, 0.2, (rows, cols, 16)).astype(np.float32)


def landmarks_at(centres_px, scores):
    count = len(scores)
    boxes_px = np.column_stack([centres_px, np.full((count, 2), (12, 24))]).astype(np.float32)
    features = np.random.default_rng(1).normal(size=(count, 64)).astype(np.float32)
    return Landmarks(boxes_px, np.float32(scores), np.full(count, 3), features)


def grid(last_cell):
    return np.mgrid[0 : last_cell + 1 : 3, 0 : last_cell + 1 : 3].reshape(2, -1).T


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(-12, 16), st.integers(-12, 16))
def test_a_window_is_the_block_means_of_its_centred_cells(rows, cols, row_block, col_block):
    descriptors = random_descriptors(rows, cols) + 0.1
    descriptors[: rows // 3, : cols // 2] = 0
    padded = np.pad(descriptors, ((72, 72), (72, 72), (0, 0)))
    cells = padded[72 + 3 * row_block :, 72 + 3 * col_block :][:24, :24].copy()
    has_data = cells.any(axis=2)
    if has_data.any():
        cells[has_data] -= cells[has_data].mean(axis=0)
    expected = cells.reshape(8, 3, 8, 3, 16).mean(axis=(1, 3)).ravel()
    window = Blocks.pool(descriptors).windows(3 * np.array([[row_block, col_block]]))
    np.testing.assert_allclose(window[0], expected, atol=1e-6)


def test_landmarks_are_placed_from_the_windows_centre():
    landmarks = landmarks_at([(120, 24), (300, 300)], [0.5, 0.9])
    rows = landmark_rows(landmarks, np.array([[0, 12], [12, 0]]))
    np.testing.assert_allclose(rows[0, 0, :6], [0.25, -0.25, 0.125, 0.25, 0.5, 3])
    np.testing.assert_array_equal(rows[0, 0, 6:], landmarks.features[0])
    assert not rows[0, 1:].any() and not rows[1].any()


def test_a_crowded_window_keeps_its_best_landmarks():
    scores = np.linspace(0.3, 0.9, 10)
    rows = landmark_rows(landmarks_at(np.full((10, 2), 50), scores), np.array([[0, 0], [3, 3]]))
    np.testing.assert_allclose(rows[:, :, 4], [scores[:4:-1]] * 2, rtol=1e-6)


def test_an_embedding_depends_only_on_its_own_window(network):
    descriptors, corners = random_descriptors(48, 48), grid(24)
    rng = np.random.default_rng(2)
    landmarks = landmarks_at(rng.uniform(0, 192, (20, 2)), rng.uniform(0.3, 1, 20))
    together = network.embed(descriptors, landmarks, corners)
    assert len(corners) > WINDOWS_PER_RUN and together.dtype == np.float32
    landmarks.boxes_px[:, :2] -= (84, 96)
    alone = network.embed(descriptors[24:, 21:45], landmarks, np.array([[0, 0]]))
    np.testing.assert_allclose(alone[0], together[-2], atol=1e-3)


def test_landmarks_change_only_the_graphs_part(network):
    descriptors, corners = random_descriptors(24, 24), grid(0)
    bare = network.embed(descriptors, NONE, corners)
    built = network.embed(descriptors, landmarks_at([(20, 30), (70, 40)], [0.9, 0.8]), corners)
    np.testing.assert_array_equal(bare[:, :LAYOUT_SIZE], built[:, :LAYOUT_SIZE])
    assert not bare[:, LAYOUT_SIZE:].any()
    assert 0.01 < np.linalg.norm(built[:, LAYOUT_SIZE:]) < 0.7


def test_one_index_serves_both_kinds_of_embedding(network):
    descriptors, corners = random_descriptors(36, 36), grid(12)
    full = network.embed(descriptors, landmarks_at([(60, 60)], [0.9]), corners)
    layouts = network.embed_global(descriptors, corners)
    np.testing.assert_allclose(layouts @ full.T, layouts @ layouts.T, atol=2e-3)
    np.testing.assert_allclose(np.linalg.norm(layouts, axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(full[:, :LAYOUT_SIZE], layouts[:, :LAYOUT_SIZE])


def test_a_shifted_noisy_view_finds_its_window(network):
    ground = random_descriptors(100, 100)
    corners = grid(72)[(grid(72) % 12 == 0).all(axis=1)]
    view = (ground + random_descriptors(100, 100, seed=5) / 2)[1:, 1:]
    scores = network.embed(view, NONE, corners) @ network.embed(ground, NONE, corners).T
    np.testing.assert_array_equal(scores.argmax(axis=1), np.arange(len(corners)))


def test_windows_without_data_match_nothing(network):
    descriptors, corners = random_descriptors(30, 30), np.array([[-24, 0], [300, 3]])
    assert not network.embed(descriptors, landmarks_at([(40, -40)], [0.9]), corners).any()
    assert not network.embed_global(descriptors, corners).any()


def test_no_windows(network):
    descriptors, corners = random_descriptors(8, 8), np.zeros((0, 2), int)
    assert network.embed(descriptors, NONE, corners).shape == (0, EMBEDDING_SIZE)
    assert network.embed_global(descriptors, corners).shape == (0, EMBEDDING_SIZE)


def test_a_corner_between_blocks_is_refused(network):
    with pytest.raises(ValueError, match="multiples of 3"):
        network.embed_global(random_descriptors(30, 30), np.array([[0, 4]]))
