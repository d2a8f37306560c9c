"""Each expected value is worked out from the paper's equation, one number at a time."""

from math import exp, log, sqrt

import pytest

pytest.importorskip("torch")

import torch
from pilotage.models.graph import losses
from torch import tensor

SAME = torch.eye(2, dtype=torch.bool)


def sigmoid(x):
    return 1 / (1 + exp(-x))


def close(value, expected):
    return value.tolist() == pytest.approx(expected, rel=1e-4)


@pytest.fixture
def matches():
    """Two camera landmarks and three of the map: a twin, one of another class, and padding."""
    places = tensor([[[0.0, 0.0], [0.3, 0.0], [0, 0]], [[0.03, 0.04], [0.3, 0.0], [0, 0]]])
    classes, scores = tensor([[0, 0, 0], [0, 5, 0]]), tensor([[0.9, 0.5, 0], [0.6, 0.8, 0]])
    return losses.correspond(places[:, None], classes[:, None], scores[:, None])


WEIGHTS = [0.6 * exp(-5 * 0.05), 0.8 * exp(-5 * 0.3), 0.5 * exp(-5 * sqrt(0.0745)), 0.5]


def test_primary_node_loss():
    cosines, confidences = tensor([[0.8, 0.1], [-0.3, 0.4]]), tensor([[0.9, 0.4], [0.4, 1.0]])
    matching = -0.6 * log(sigmoid(0.8 / 0.2)) - sqrt(0.4) * log(sigmoid(0.4 / 0.2))
    other = -sqrt(0.9) * log(1 - sigmoid(0.1 / 0.2)) - 0.4 * log(1 - sigmoid(-0.3 / 0.2))
    loss = losses.primary_node_loss(cosines, confidences, SAME, ~SAME)
    assert close(loss, (matching + other) / 4)


def test_landmarks_match_when_near_and_of_one_class(matches):
    assert matches.valid[0].nonzero().tolist() == [[0, 0]]
    assert close(matches.weights[0, :2, :2].flatten(), WEIGHTS)
    assert not matches.weights[0, 2].any() and not matches.weights[0, :, 2].any()


def test_secondary_node_loss(matches):
    cosines = tensor([[[0.7, 0.2, 0.9], [-0.1, 0.5, 0.9], [0.9, 0.9, 0.9]]])
    likelihoods = [sigmoid(3.5), 1 - sigmoid(1.0), 1 - sigmoid(-0.5), 1 - sigmoid(2.5)]
    expected = -sum(w * log(p) for w, p in zip(WEIGHTS, likelihoods, strict=True)) / sum(WEIGHTS)
    assert close(losses.secondary_node_loss(cosines, matches), expected)


def test_the_greater_node_loss_counts_for_more():
    expected = (2.0 + exp(-1.5) * 0.5) / (1 + exp(-1.5))
    assert close(losses.fuse_node_losses(tensor(2.0), tensor(0.5)), expected)
    assert close(losses.fuse_node_losses(tensor(0.5), tensor(2.0)), expected)


def test_local_similarity_is_the_mean_of_each_landmarks_best_cosine():
    seen = tensor([[[1.0, 0.0], [0.0, 1.0]], [[0.6, -0.8], [1.0, 0.0]]])
    mapped = tensor([[[0.6, 0.8], [1.0, 0.0]], [[0.0, 1.0], [1.0, 0.0]]])
    present = tensor([[[True, True], [True, False]]] * 2)
    similarity = losses.local_similarity(torch.stack([seen, mapped]), present)
    assert close(similarity.flatten(), [(1 + 0.8) / 2, (0 + 1) / 2, 0.6, -0.8])


def test_overlap_counts_a_landmark_once():
    valid = tensor([[[True, True, False], [False, False, False], [False, False, False]]])
    present = tensor([[[True, True, False]], [[True, True, True]]])
    assert close(losses.overlap_weights(valid, present, tensor([0.6])), [1 / 5 * (1 + 0.6 / 1.6)])


def test_circle_loss():
    sums, overlap = tensor([[1.7, -0.2], [0.4, 0.9]]), tensor([0.5, 0.25])
    terms = [-4 * 0.5 * (1.7 - 1.5), -4 * 0.25 * (0.9 - 1.5), 4 * (-0.2 + 0.5), 4 * (0.4 + 0.5)]
    expected = sum(log(1 + exp(term)) for term in terms) / 4
    assert close(losses.circle_loss(sums, overlap, SAME, ~SAME), expected)


def test_ranked_circle_loss_passes_over_windows_that_overlap():
    logits = tensor([[3.0, 1.0, 9.0], [2.0, 0.5, -1.0], [9.0, 0.0, 4.0]])
    other = tensor([[False, True, False], [True, False, True], [False, True, False]])
    first = log(1 + exp(1 - 3)) + log(1 + exp(2 - 3))
    second = log(1 + exp(2 - 0.5) + exp(-1 - 0.5)) + log(1 + exp(1 - 0.5) + exp(0 - 0.5))
    loss = losses.ranked_circle_loss(logits, tensor([0.6, 0.2, 0.0]), torch.eye(3) > 0, other)
    assert close(loss, (0.6 * first + 0.2 * second) / 2 / 0.8)


def test_the_classifier_attends_by_head_to_the_nodes_present():
    classifier = losses.SceneClassifier(width=4, scenes=4)
    identity = {"in_proj_weight": torch.eye(4).repeat(3, 1), "out_proj.weight": torch.eye(4)}
    classifier.attention.load_state_dict(identity, strict=False)
    classifier.classify.load_state_dict({"weight": 2 * torch.eye(4), "bias": torch.ones(4)})
    first, second = [1.0, 0.5, -1.0, 0.0], [2.0, -1.0, 0.5, 3.0]
    logits = classifier(tensor([[first, second, [9.0] * 4]]), tensor([[True, True, False]]))
    heads = [
        (a * exp(a * a) + b * exp(a * b)) / (exp(a * a) + exp(a * b))
        for a, b in zip(first, second, strict=True)
    ]
    assert close(logits[0], [2 * head + 1 for head in heads])


def test_classification_loss():
    logits = tensor([[0.7, 0.2, 0.1], [0.5, 0.3, 0.2]]).log() + 3
    first = -log(0.7) - 0.1 * (log(0.8) + log(0.9))
    second = -log(0.2) - 0.1 * (log(0.5) + log(0.7))
    assert close(losses.classification_loss(logits, tensor([0, 2])), (first + second) / 2)


@pytest.mark.parametrize("scene", [0, 1])
def test_a_certain_classifier_has_a_finite_gradient(scene):
    logits = tensor([[200.0, 0.0]], requires_grad=True)
    losses.classification_loss(logits, tensor([scene])).backward()
    assert logits.grad.isfinite().all()


def test_task_weights_follow_the_gains_in_recall():
    balance = losses.TaskWeights((True, True, True))
    assert close(balance(tensor([7.0, 14.0, 70.0])), 3 + 4 + 20)
    balance.update(tensor([0.2, 0.5, 0.1]))
    assert close(balance.weights, [3 / 7, 2 / 7, 2 / 7])
    balance.update(tensor([0.3, 0.25, 0.6]))
    assert close(balance.weights, [3.3 / 7.8, 1.5 / 7.8, 3.0 / 7.8])


def test_a_task_that_is_left_out_gets_no_weight():
    balance = losses.TaskWeights((True, False, True))
    balance.update(tensor([0.0, 0.0, 0.0]))
    balance.update(tensor([0.0, 1.0, 0.0]))
    assert close(balance.weights, [0.6, 0.0, 0.4])
