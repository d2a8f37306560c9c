"""The optimiser's loop: seeded step by step, so that a resumed run ends as an unbroken one."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from ..optimiser import Stateful, resume, save_checkpoint
from .examples import Examples
from .network import GraphEmbedder
from .scores import graph_vectors
from .tasks import SHARPNESS, Tasks

logger = logging.getLogger(__name__)

_PAIRS_PER_STEP = 128
_STEPS_PER_UPDATE = 50  # of the task weights (the paper's K) and of the checkpoint
_VALIDATION_PAIRS = 512
_WARM_UP_STEPS = 20
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.1
_GRAPHS_WEIGHTS = (0.0, 0.1, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.7)


def fit(
    tasks: Tasks,
    train: Examples,
    validation: Examples,
    steps: int,
    seed: int,
    checkpoint: Path,
    on_step: Callable[[int], None],
) -> None:
    """Train `tasks.network`, which must be on the examples' device, and weigh its graphs."""
    usable = train.have_landmarks.all(0).nonzero()[:, 0]
    if not len(usable):
        logger.warning("The detector finds no landmarks here, so only the global node can learn.")
        tasks.network.eval().graphs_weight.zero_()
        return
    probe = validation.select(validation.have_landmarks.all(0).nonzero()[:_VALIDATION_PAIRS, 0])
    matrices = [p for p in tasks.parameters() if p.dim() == 2]
    rest = [p for p in tasks.parameters() if p.dim() != 2]
    optimiser = torch.optim.AdamW(
        [{"params": matrices, "weight_decay": _WEIGHT_DECAY}, {"params": rest, "weight_decay": 0}],
        fused=True,
    )
    parts: Stateful = {"tasks": tasks, "optimiser": optimiser}
    for step in range(resume(checkpoint, parts) + 1, steps + 1):
        rng = np.random.default_rng([seed, step])
        torch.manual_seed(int(rng.integers(2**32)))
        chosen = rng.choice(len(usable), min(_PAIRS_PER_STEP, len(usable)), replace=False)
        optimiser.zero_grad()
        tasks.balance(tasks.train()(train.select(usable[chosen]))).backward()
        for group in optimiser.param_groups:
            group["lr"] = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1.01 - step / steps)
        optimiser.step()
        if step % _STEPS_PER_UPDATE == 0:
            if tasks.objective.dynamic_weights and len(probe.views):
                tasks.balance.update(tasks.eval().recalls(probe))
            save_checkpoint(checkpoint, parts, step)
        on_step(step)
    _weigh_graphs(tasks.network.eval(), validation)
    checkpoint.unlink(missing_ok=True)


@torch.no_grad()
def _weigh_graphs(network: GraphEmbedder, validation: Examples) -> None:
    """Set the graphs' weight on fresh views: on those they learned from they look too good."""
    seen, mapped = graph_vectors(network, validation)
    by_graphs, by_layout = seen @ mapped.T, validation.layouts[0] @ validation.layouts[1].T
    by_layout.masked_fill_((~validation.unrelated).fill_diagonal_(False), -torch.inf)
    own = torch.arange(len(seen), device=seen.device)

    def loss(weight: float) -> float:
        logits = torch.add(by_layout, by_graphs, alpha=weight**2).mul_(SHARPNESS)
        return float(functional.cross_entropy(logits, own))

    network.graphs_weight.fill_(min(_GRAPHS_WEIGHTS, key=loss))
