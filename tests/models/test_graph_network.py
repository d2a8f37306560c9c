import numpy as np
import pytest

pytest.importorskip("torch_geometric")

import torch
from pilotage.engines.backend import load_engine
from pilotage.engines.graph import WINDOWS_PER_RUN
from pilotage.models.graph.edges import complete_iou, nearest_neighbours
from pilotage.models.graph.layout import fit_basis
from pilotage.models.graph.network import (
    DenseTransformerConv,
    GraphEmbedder,
    export_graph,
    generalised_mean,
)
from torchvision.ops import box_convert, complete_box_iou


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_inputs():
    """Windows with each number of landmarks from none to seven."""
    counts = torch.arange(WINDOWS_PER_RUN) % 8
    landmarks = torch.rand(WINDOWS_PER_RUN, 7, 69) * (torch.arange(7) < counts[:, None])[..., None]
    return torch.randn(WINDOWS_PER_RUN, 1024), landmarks


@pytest.mark.parametrize("heads", [1, 4])
def test_the_dense_layer_equals_torch_geometrics(heads):
    layer = DenseTransformerConv(heads)
    nodes, weights = torch.randn(5, 8, 64), torch.randn(5, 8, 8)
    edges = (torch.rand(5, 8, 8) < 0.4) | torch.eye(8, dtype=torch.bool)
    graph, target, source = edges.nonzero().T
    edge_index = torch.stack([source, target]) + 8 * graph
    expected = layer.sparse(nodes.flatten(0, 1), edge_index, weights[edges][:, None])
    dense = layer(nodes, weights[:, None], torch.where(edges, 0.0, -1e4)[:, None])
    torch.testing.assert_close(dense.flatten(0, 1), expected, atol=1e-5, rtol=1e-4)


def test_complete_iou_equals_torchvisions():
    boxes = torch.rand(40, 4) + 0.05
    corners = box_convert(boxes, "cxcywh", "xyxy")
    expected = complete_box_iou(corners, corners)
    torch.testing.assert_close(complete_iou(boxes[None])[0], expected, atol=1e-3, rtol=0)


def test_a_landmark_hears_the_global_node_itself_and_its_three_nearest():
    in_a_row = [[x, 0.0, 0.05, 0.05] for x in (-0.4, -0.3, -0.1, 0.1, 0.3, 0.4)]
    boxes = torch.tensor([[[0.0, 0.0, 1.0, 1.0], *in_a_row, [-0.4, 0.0, 0.05, 0.05]]])
    present = torch.arange(8)[None] < 7
    edges = nearest_neighbours(complete_iou(boxes), present)[0]
    assert edges[0].nonzero().flatten().tolist() == [0, 1, 2, 3, 4, 5, 6]
    assert edges[1].nonzero().flatten().tolist() == [0, 1, 2, 3, 4]
    assert edges[6].nonzero().flatten().tolist() == [0, 3, 4, 5, 6]


def test_gem_pools_only_the_nodes_present():
    nodes, present = torch.tensor([[[1.0], [2.0], [9.0]]]), torch.tensor([[True, True, False]])
    assert generalised_mean(nodes, present, torch.tensor(3.0)).item() == pytest.approx(
        4.5 ** (1 / 3)
    )


def test_neither_order_nor_padding_changes_an_embedding():
    network, (windows, landmarks) = GraphEmbedder().eval(), random_inputs()
    littered = torch.where(landmarks[..., 4:5] > 0, landmarks, torch.rand_like(landmarks))
    littered[..., 4] = landmarks[..., 4]
    torch.testing.assert_close(network(windows, littered.flip(1)), network(windows, landmarks))


def test_the_fitted_basis_keeps_what_both_sides_share():
    shared = torch.randn(4000, 1024) * (torch.arange(1024) >= 768)
    basis = fit_basis(shared + torch.randn(4000, 1024) / 2, shared + torch.randn(4000, 1024) / 2)
    assert basis[768:].square().sum() > 0.8 * basis.square().sum()


def test_the_export_equals_the_network(tmp_path):
    network, (windows, landmarks) = GraphEmbedder().eval(), random_inputs()
    torch.nn.init.uniform_(network.layout_gain, 0.5, 1.5)
    export_graph(network, tmp_path / "graph.onnx")
    inputs = {"windows": windows.numpy(), "landmarks": landmarks.numpy()}
    outputs = load_engine(tmp_path / "graph.onnx").run(inputs)
    np.testing.assert_allclose(
        outputs["embeddings"], network(windows, landmarks).detach(), atol=2e-4
    )
    projection = network.layout_basis * network.layout_gain.detach()
    np.testing.assert_allclose(outputs["projection"], projection, atol=1e-7)
