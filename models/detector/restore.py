"""Turns exported models back into a network that can go on training."""

from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor, nn

from ...engines.errors import InputError
from ...engines.model_folder import file_names
from .network import Network

_KERNEL_RMS = 0.09  # about where training from scratch leaves one; it sets the size of a step


def can_restore(network: Network, folder: Path) -> bool:
    """Whether `folder` holds this very architecture."""
    return all(
        path.is_file() and _architecture(path) == network.architecture
        for path in _paths(network, folder)
    )


def restore(network: Network, folder: Path, exercise: Callable[[], object]) -> None:
    """Give `network` the weights of the same detector in `folder`.

    Export folded each batch normalisation into its convolution. `exercise` must run the network
    once on typical images: each normalisation is then set to undo itself on what it sees.
    """
    saved = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for path in _paths(network, folder)
        for tensor in onnx.load(path).graph.initializer
    }
    hooks = []
    with torch.no_grad():
        for name, conv in network.named_modules():
            if not isinstance(conv, nn.Conv2d) or not conv.weight.requires_grad:
                continue
            kernel = saved[f"{name}.weight"].to(conv.weight.device)
            bias = saved.get(f"{name}.bias", torch.zeros(len(kernel))).to(kernel.device)
            if conv.bias is not None:
                conv.weight.copy_(kernel)
                conv.bias.copy_(bias)
                continue
            gains = kernel.flatten(1).square().mean(dim=1).sqrt().clamp(min=1e-12) / _KERNEL_RMS
            conv.weight.copy_(kernel / gains[:, None, None, None])
            norm = network.get_submodule(f"{name.removesuffix('.conv')}.bn")
            hooks.append(norm.register_forward_pre_hook(_calibration(gains, bias)))
        exercise()
    for hook in hooks:
        hook.remove()


def _calibration(gains: Tensor, bias: Tensor) -> Callable[[nn.Module, tuple[Tensor, ...]], None]:
    def calibrate(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        assert isinstance(norm, nn.BatchNorm2d)
        assert norm.running_mean is not None
        assert norm.running_var is not None
        variance, mean = torch.var_mean(inputs[0].float(), dim=(0, 2, 3), correction=0)
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
        norm.weight.copy_(gains * (variance + norm.eps).sqrt())
        norm.bias.copy_(gains * mean + bias)

    return calibrate


def _paths(network: Network, folder: Path) -> list[Path]:
    names = file_names(network.name)
    return [folder / names[role] for role in ("detector", "box-head") if role in names]


def _architecture(path: Path) -> str | None:
    try:
        model = onnx.load(path)
    except DecodeError as error:
        raise InputError(f"{path} is damaged. Replace it, or add --from-scratch.") from error
    return {entry.key: entry.value for entry in model.metadata_props}.get("architecture")
