"""The matcher network, rebuilt from its ONNX file so that it can learn on."""

from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from torch import nn

from ...engines.errors import InputError
from .network import MatcherNetwork


def restore_matcher(path: Path) -> MatcherNetwork:
    """The export folds each batch norm into its convolution, so here it only adds the bias.

    The network must stay in evaluation mode: batch statistics would undo that.
    """
    network = MatcherNetwork().eval()
    layers = list(network.modules())
    convolutions = [
        pair
        for pair in zip(layers, [*layers[1:], None], strict=True)
        if isinstance(pair[0], nn.Conv2d)
    ]
    try:
        graph = onnx.load(path).graph
        tensors = {
            tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
            for tensor in graph.initializer
        }
        nodes = [node for node in graph.node if node.op_type == "Conv"]
        for (convolution, after), node in zip(convolutions, nodes, strict=True):
            weight, bias = (tensors[name] for name in node.input[1:])
            if isinstance(after, nn.BatchNorm2d):
                convolution.load_state_dict({"weight": weight})
                variance = torch.full_like(bias, 1 - after.eps)
                after.load_state_dict({**after.state_dict(), "bias": bias, "running_var": variance})
            else:
                convolution.load_state_dict({"weight": weight, "bias": bias})
    except (DecodeError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{path} is not a matcher that Pilotage exported, so training cannot start from it. "
            "Name other --models, or train --from-scratch."
        ) from error
    return network
