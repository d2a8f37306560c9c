from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch_geometric")

import onnx
import torch
from pilotage.engines.backend import load_engine
from pilotage.engines.detector import Landmarks
from pilotage.engines.errors import InputError
from pilotage.engines.graph import LANDMARK_SIZE, LAYOUT_SIZE, GraphNetwork, landmark_rows
from pilotage.engines.model_folder import DETECTORS, file_names
from pilotage.models.graph.edges import complete_iou, nearest_neighbours
from pilotage.models.graph.export import export_graph, load_embedder
from pilotage.models.graph.layers import LAYERS, positive
from pilotage.models.graph.layout import fit_basis, turned_towards
from pilotage.models.graph.network import GraphEmbedder
from pilotage.models.graph.pooling import GruPooling, MeanPooling, generalised_mean, memberships
from pilotage.models.graph.variant import Architecture
from torch.nn import functional
from torchvision.ops import box_convert, complete_box_iou

WEIGHTS = files("pilotage.models") / "weights"
SHIPPED = [WEIGHTS / file_names(detector)["graph"] for detector in DETECTORS]
OTHERS = [Architecture("gat", "gru"), Architecture("sage", "mean"), Architecture("gcn", "gem")]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_inputs():
    """Windows with each number of landmarks from none to five."""
    kept = torch.arange(5) < (torch.arange(64) % 6)[:, None]
    landmarks = torch.rand(64, 5, LANDMARK_SIZE)
    landmarks[..., :2] -= 0.5
    return functional.normalize(torch.randn(64, LAYOUT_SIZE)), landmarks * kept[..., None]


@pytest.mark.parametrize("heads", [1, 4])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_dense_layer_equals_torch_geometrics_and_so_do_its_gradients(kind, heads):
    layer = LAYERS[kind](32, heads)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    nodes, weights = torch.randn(5, 8, 32), torch.randn(5, 8, 8)
    edges = (torch.rand(5, 8, 8) < 0.4) | torch.eye(8, dtype=torch.bool)
    graph, target, source = edges.nonzero().T
    edge_index = torch.stack([source, target]) + 8 * graph
    extra = {"sage": [], "gcn": [positive(weights[edges])]}.get(kind, [weights[edges][:, None]])
    sparse = layer.sparse(nodes.flatten(0, 1), edge_index, *extra)
    dense = layer(nodes, weights, edges).flatten(0, 1)
    torch.testing.assert_close(dense, sparse, atol=1e-5, rtol=1e-4)
    gradients = [
        torch.autograd.grad(y.sin().sum(), list(layer.parameters())) for y in (dense, sparse)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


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


def test_gem_and_mean_weigh_nodes_by_their_membership():
    nodes, members = torch.tensor([[[1.0], [2.0], [9.0]]]), torch.tensor([[[1, 1, 0], [1, 0, 0.5]]])
    pooled = generalised_mean(nodes, members, torch.tensor(3.0)).flatten().tolist()
    assert pooled == pytest.approx([4.5 ** (1 / 3), (365.5 / 1.5) ** (1 / 3)])
    assert MeanPooling(1)(nodes, members).flatten().tolist() == pytest.approx([1.5, 5.5 / 1.5])


def test_gru_pooling_is_the_last_state_of_torchs_gru_over_the_nodes_present():
    pool, gru, nodes = GruPooling(6), torch.nn.GRU(6, 6), torch.randn(5, 6)
    for ours, theirs in ((pool.from_node, "ih"), (pool.from_state, "hh")):
        ours.load_state_dict({p: getattr(gru, f"{p}_{theirs}_l0") for p in ("weight", "bias")})
    present = torch.tensor([True, True, False, True, False])
    pooled = pool(nodes[None], present[None, None].float())
    torch.testing.assert_close(pooled[0], gru(nodes[present])[1])


def test_a_landmark_belongs_most_to_the_region_that_it_lies_in():
    members = memberships(torch.tensor([[[-0.375, -0.375], [0.3, -0.1], [-0.1, 0.45]]]), 4)[0]
    assert members.argmax(0).tolist() == [0, 7, 13] and members[0, 0] == 1


def test_neither_order_nor_padding_changes_an_embedding():
    network, (layouts, landmarks) = GraphEmbedder(Architecture()).eval(), random_inputs()
    littered = torch.where(landmarks[..., 4:5] > 0, landmarks, torch.rand_like(landmarks))
    littered[..., 4] = landmarks[..., 4]
    graphs = network.reason(layouts, landmarks).graphs
    torch.testing.assert_close(network.reason(layouts, littered.flip(1)).graphs, graphs)
    assert graphs.any(dim=1).tolist() == [index % 6 > 0 for index in range(64)]


@pytest.mark.parametrize("source", [*SHIPPED, *OTHERS])
def test_half_precision_changes_little_even_for_extreme_landmarks(source):
    network = GraphEmbedder(source).eval() if source in OTHERS else load_embedder(source)
    layouts, landmarks = random_inputs()
    landmarks[:16, :, 2:4] *= 0.03
    landmarks[16:32, :, 2:4] *= 3.4  # as large as the detector's tile
    landmarks[32:48, :, 6:] *= 1000
    exact = network.reason(layouts, landmarks.half().float()).graphs
    rounded = network.half().reason(layouts.half(), landmarks.half()).graphs
    errors = (rounded.float() - exact).norm(dim=1)
    # Rounding can swap two equally near neighbours, which is no fault.
    assert errors.median() < 0.005 and errors.max() < 0.1


def test_the_fitted_basis_keeps_what_both_sides_share_and_turns_without_loss():
    shared = torch.randn(3000, 1024) * (torch.arange(1024) >= 1024 - LAYOUT_SIZE)
    basis = fit_basis((shared + torch.randn(2, 3000, 1024) / 2).split(1000, dim=1))
    assert basis[-LAYOUT_SIZE:].square().sum() > 0.8 * basis.square().sum()
    turned = basis @ torch.linalg.qr(torch.randn(LAYOUT_SIZE, LAYOUT_SIZE)).Q
    torch.testing.assert_close(turned_towards(basis, turned), turned, atol=1e-3, rtol=0)


@pytest.mark.parametrize("path", SHIPPED)
def test_the_network_rebuilt_from_a_shipped_file_embeds_as_the_file_does(path):
    rng = np.random.default_rng(0)
    cells = rng.normal(0.1, 0.2, (24, 48, 16)).astype(np.float32)
    cells[:7, :10] = 0
    boxes_px = rng.uniform(5, 90, (6, 4)).astype(np.float32)
    landmarks = Landmarks(boxes_px, rng.uniform(0.3, 1, 6), np.zeros(6), rng.normal(size=(6, 64)))
    corners = np.array([[0, 0], [0, 24]])
    windows = torch.tensor(np.stack(np.split(cells, 2, axis=1)), requires_grad=True)
    rebuilt = load_embedder(path)(windows, torch.from_numpy(landmark_rows(landmarks, corners)))
    flown = GraphNetwork(load_engine(path)).embed(cells, landmarks, corners)
    np.testing.assert_allclose(rebuilt.detach(), flown, atol=2e-4)
    rebuilt.sum().backward()
    assert windows.grad.isfinite().all() and windows.grad.any()


class EveryLayer(torch.nn.Module):
    """One graph through all the layers and pools, so that one slow export checks them all."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(make(32, 4) for make in LAYERS.values())
        self.gru, self.mean = GruPooling(32), MeanPooling(32)

    def forward(self, nodes, weights, edges):
        for layer in self.layers:
            nodes = layer(nodes, weights, edges)
        return (
            nodes + self.gru(nodes[:, :2], edges[..., :2].float()) + self.mean(nodes, edges.float())
        )


def test_every_layer_exports_for_tensorrt_and_runs_as_in_torch(tmp_path, monkeypatch):
    def reasoner(architecture):
        return EveryLayer()

    monkeypatch.setattr("pilotage.models.graph.network.Reasoner", reasoner)
    network = GraphEmbedder(Architecture(semantic=False, global_node=True)).eval()
    export_graph(network, path := tmp_path / "yolov8-graph.onnx")
    layouts, landmarks = random_inputs()
    outputs = load_engine(path).run({"layouts": layouts.numpy(), "landmarks": landmarks.numpy()})
    expected = network.reason(layouts, landmarks).graphs * network.graphs_weight
    np.testing.assert_allclose(outputs["embeddings"], expected.detach(), atol=2e-4)
    np.testing.assert_array_equal(outputs["projection"], network.projection)
    torch.testing.assert_close(load_embedder(path).state_dict(), network.state_dict())

    graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    allowed = (Path(__file__).parents[1] / "engines" / "tensorrt_operators.txt").read_text()
    assert {node.op_type for node in graph.node} <= set(allowed.split())
    shapes = [value.type.tensor_type.shape for value in (*graph.value_info, *graph.output)]
    assert all(dim.HasField("dim_value") for shape in shapes for dim in shape.dim)


def test_another_model_is_not_taken_for_a_graph_network():
    with pytest.raises(InputError, match="--from-scratch"):
        load_embedder(WEIGHTS / "matcher.onnx")
