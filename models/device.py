"""Where PyTorch computes."""

import torch

from ..engines.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    """`name` is cpu, cuda, cuda:N, or auto for CUDA if there is one."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        return torch.device("cuda" if count else "cpu")
    known = ["cpu", *(["cuda"] if count else []), *(f"cuda:{index}" for index in range(count))]
    if name not in known:
        raise InputError(
            f"PyTorch finds no device {name!r} here. Give --device one of: {', '.join(known)}."
        )
    return torch.device(name)


def mixed_precision(device: torch.device) -> torch.autocast:
    """BF16 where the hardware has it. Emulated, it is many times slower than FP32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = (
            torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
    return torch.autocast(device.type, torch.bfloat16, enabled=native)
