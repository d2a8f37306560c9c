"""The graph network as an ONNX file, from which it can also be rebuilt and trained further."""

import copy
import json
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from ...engines.errors import InputError
from ...engines.graph import LANDMARK_SIZE, LANDMARKS_PER_WINDOW, LAYOUT_SIZE, WINDOWS_PER_RUN
from ..export import export_onnx
from .network import GraphEmbedder
from .variant import Architecture

_PREFIX = "network."


class _Flown(nn.Module):
    """Hands out the projection too: the global nodes are made outside, for every window."""

    def __init__(self, network: GraphEmbedder) -> None:
        super().__init__()
        self.network = network

    def forward(self, layouts: Tensor, landmarks: Tensor) -> tuple[Tensor, Tensor]:
        graphs = self.network.reason(layouts, landmarks).graphs
        return graphs * self.network.graphs_weight, self.network.projection.clone()


class _WeightsAsInputs(nn.Module):
    """The exporter folds and renames weights, but leaves inputs as they are."""

    def __init__(self, flown: _Flown) -> None:
        super().__init__()
        self._hidden = (flown,)
        self._names = list(flown.state_dict())

    def forward(self, layouts: Tensor, landmarks: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        named = dict(zip(self._names, weights, strict=True))
        return tuple(torch.func.functional_call(self._hidden[0], named, (layouts, landmarks)))


def export_graph(network: GraphEmbedder, path: Path) -> None:
    flown = _Flown(copy.deepcopy(network).cpu()).eval()
    weights = flown.state_dict()
    example = {
        "layouts": torch.zeros(WINDOWS_PER_RUN, LAYOUT_SIZE),
        "landmarks": torch.zeros(WINDOWS_PER_RUN, LANDMARKS_PER_WINDOW, LANDMARK_SIZE),
    }
    metadata = {"license": "Apache-2.0", "architecture": json.dumps(asdict(network.architecture))}
    with TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder) / path.name
        outputs = ["embeddings", "projection"]
        export_onnx(_WeightsAsInputs(flown), example | weights, outputs, partial, metadata)
        model = onnx.load(partial)
        del model.graph.input[len(example) :]
        for name, tensor in weights.items():
            model.graph.initializer.append(numpy_helper.from_array(tensor.numpy(), name))
        onnx.save(model, partial)
        partial.replace(path)


def load_embedder(path: Path) -> GraphEmbedder:
    """The network that `export_graph` wrote to `path`, in evaluation mode."""
    try:
        model = onnx.load(path)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        network = GraphEmbedder(Architecture(**json.loads(metadata["architecture"])))
        network.load_state_dict(
            {
                tensor.name.removeprefix(_PREFIX): torch.tensor(numpy_helper.to_array(tensor))
                for tensor in model.graph.initializer
                if tensor.name.startswith(_PREFIX)
            }
        )
    except Exception as error:  # protobuf's errors share no other base with the rest
        raise InputError(
            f"{path} is not a graph network that this Pilotage wrote. "
            "Make one with `pilotage train graph --from-scratch`."
        ) from error
    return network.eval()
