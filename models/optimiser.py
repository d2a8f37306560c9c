"""The optimiser of the convolutional networks, and the checkpoints that let a run continue."""

from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError

import torch
from torch import Tensor, nn

from ..engines.errors import InputError

_CHECKPOINT_VERSION = 1
_LOADING_ERRORS = (UnpicklingError, EOFError, LookupError, OSError, RuntimeError, ValueError)


class Optimiser:
    """Muon for the hidden kernels, where it learns more a step than Adam; Adam for the rest.

    The network must already be on its device, in channels-last memory.
    """

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        learned = [p for p in network.parameters() if p.requires_grad]
        self._kernels = [p for p in learned if p.dim() == 4 and p[0].numel() > 64]
        rest = [p for p in learned if all(p is not k for k in self._kernels)]
        # Muon takes only matrices: these share the kernels' memory.
        self._matrices = [nn.Parameter(_as_matrix(kernel.data)) for kernel in self._kernels]
        self.parts = {
            "muon": torch.optim.Muon(
                self._matrices, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"
            ),
            "adam": torch.optim.AdamW(rest, weight_decay=0.0),
        }

    def step(self, learning_rate: float) -> None:
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = _as_matrix(kernel.grad)
        for part in self.parts.values():
            part.param_groups[0]["lr"] = learning_rate
            part.step()
        self._network.zero_grad()


Stateful = Mapping[str, nn.Module | torch.optim.Optimizer]


def save_checkpoint(path: Path, parts: Stateful, step: int, recipe: str = "") -> None:
    """`recipe` stands for all that must stay the same if the run is to continue."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    states = {name: part.state_dict() for name, part in parts.items()}
    torch.save({"version": _CHECKPOINT_VERSION, "recipe": recipe, "step": step, **states}, partial)
    partial.replace(path)


def resume(path: Path, parts: Stateful, recipe: str = "") -> int:
    """Load the checkpoint into `parts`, if there is one. Returns the steps already done."""
    if not path.exists():
        return 0
    cure = "Delete it to start afresh, or name another output folder."
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if (saved.get("version", 1), saved.get("recipe", "")) != (_CHECKPOINT_VERSION, recipe):
            raise InputError(f"{path} is from a run with other imagery, models or options. {cure}")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        return int(saved["step"])
    except _LOADING_ERRORS as error:
        raise InputError(
            f"{path} is damaged, or is another network's checkpoint. {cure}"
        ) from error


def _as_matrix(channels_last_kernel: Tensor) -> Tensor:
    return channels_last_kernel.permute(0, 2, 3, 1).view(len(channels_last_kernel), -1)
