"""Trains the graph network on what a frozen matcher and detector see: seeded and resumable."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...engines.arrays import Ints
from ...engines.backend import load_engine
from ...engines.detector import Detector
from ...engines.graph import LAYOUT_SIZE
from ...engines.matcher import Matcher
from ...engines.model_folder import FILE_NAMES
from ..imagery import Split, generated_grounds, load_sets
from .layout import fit_basis
from .network import GraphEmbedder, export_graph
from .windows import WindowPairs, draw_window_pairs

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1  # of the cached windows and the checkpoint
_SPARE_VIEWS = 300  # each for weighing the graphs and for the final score
_PAIRS_PER_STEP = 512
_STEPS_PER_CHECKPOINT = 250
_WARM_UP_STEPS = 30
_LEARNING_RATE = 2e-3
_GRAPH_WEIGHTS = (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
_SHARPNESS = 40.0  # turns a cosine into a logit


def train_graph(
    train_dir: Path,
    models_dir: Path,
    output_dir: Path,
    steps: int,
    seed: int = 0,
    views: int = 5000,
    generated: int = 80,
    on_step: Callable[[int], None] | None = None,
) -> dict[str, float]:
    """Write `output_dir`/graph.onnx for the matcher and detector in `models_dir`.

    Returns Recall@1 on held-back ground. `output_dir` also keeps the windows (100 kB a view) and a
    checkpoint, from which a run with the same imagery, models, seed and counts continues.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    matcher_path, detector_path = (models_dir / FILE_NAMES[r] for r in ("matcher", "detector"))
    matcher, detector = Matcher(load_engine(matcher_path)), Detector(load_engine(detector_path))
    recipe = repr((_FORMAT_VERSION, str(train_dir.resolve()), seed, views, generated)).encode()
    key = hashlib.sha256(recipe + matcher_path.read_bytes() + detector_path.read_bytes())
    work_dir = output_dir / f"graph-{key.hexdigest()[:12]}"
    work_dir.mkdir(parents=True, exist_ok=True)

    def windows(name: str, split: Split, count: int, worlds: int, *entropy: int) -> WindowPairs:
        path = work_dir / f"{name}.npz"
        if not path.exists():
            logger.info("Describing %d %s views", count, name)
            sets = load_sets(train_dir, split)
            if worlds:
                sets["generated"] = generated_grounds(worlds, split)
            rng = np.random.default_rng(entropy)
            drawn = draw_window_pairs(rng, sets, count, matcher, detector)
            np.savez(path.with_suffix(".partial.npz"), **drawn._asdict())
            path.with_suffix(".partial.npz").replace(path)
        with np.load(path) as stored:
            return WindowPairs(**stored)

    spare = min(views, _SPARE_VIEWS)
    held_back = windows("held-back", "held-back", spare, 0, 0)
    unseen = windows("unseen", "train", spare, 0, seed, 0, 1)
    pairs = windows("train", "train", views, generated, seed, 0)

    torch.manual_seed(seed)
    network = GraphEmbedder().to(device)
    untrained = recall_at_one(network, held_back)["full"]
    _fit(network, pairs, steps, seed, work_dir / "checkpoint", on_step)
    _weigh_graphs(network, unseen)
    export_graph(network.cpu(), output_dir / FILE_NAMES["graph"])
    return {"untrained": untrained, **recall_at_one(network, held_back)}


@torch.no_grad()
def recall_at_one(network: GraphEmbedder, pairs: WindowPairs) -> dict[str, float]:
    """The share of camera windows that rank their own map window above all other views' windows."""
    network.eval()
    recalls = {}
    for name, scores in _similarities(network, pairs, np.arange(len(pairs.views))).items():
        found = scores.argmax(dim=1).cpu() == torch.arange(len(scores))
        recalls[name] = round(float(found.float().mean()), 3)
    return recalls


def _fit(
    network: GraphEmbedder,
    pairs: WindowPairs,
    steps: int,
    seed: int,
    checkpoint: Path,
    on_step: Callable[[int], None] | None,
) -> None:
    matrices: list[nn.Parameter] = [p for p in network.parameters() if p.dim() == 2]
    rest = [p for p in network.parameters() if p.dim() < 2]
    optimiser = torch.optim.AdamW(
        [{"params": matrices, "weight_decay": 0.1}, {"params": rest, "weight_decay": 0.0}]
    )
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["step"]
    else:
        matching = map(torch.from_numpy, (pairs.camera_windows, pairs.map_windows))
        network.layout_basis.copy_(fit_basis(*matching))

    network.train()
    for step in range(done + 1, steps + 1):
        rng = np.random.default_rng([seed, step])
        torch.manual_seed(int(rng.integers(2**32)))
        chosen = rng.permutation(len(pairs.views))[:_PAIRS_PER_STEP]
        loss = torch.stack(list(map(_contrast, _similarities(network, pairs, chosen).values())))
        optimiser.zero_grad()
        loss.sum().backward()  # type: ignore[no-untyped-call]
        for group in optimiser.param_groups:
            group["lr"] = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1.01 - step / steps)
        optimiser.step()
        if step % _STEPS_PER_CHECKPOINT == 0 or step == steps:
            logger.info("step %d: loss %.3f, %.3f on the global node", step, *loss.tolist())
            state = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
            torch.save({"step": step, **state}, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
        if on_step:
            on_step(step)


@torch.no_grad()
def _weigh_graphs(network: GraphEmbedder, unseen: WindowPairs) -> None:
    """Set the graphs' weight on fresh views: on those they learned from they look too good."""
    network.eval().graph_weight.fill_(1.0)
    cosines = _similarities(network, unseen, np.arange(len(unseen.views)))
    graphs = 2 * cosines["full"] - cosines["global"]

    def loss(weight: float) -> float:
        return float(_contrast((cosines["global"] + weight**2 * graphs) / (1 + weight**2)))

    network.graph_weight.fill_(min(_GRAPH_WEIGHTS, key=loss))
    logger.info("The graphs weigh %.2f against the global node", network.graph_weight.item())


def _similarities(network: GraphEmbedder, pairs: WindowPairs, chosen: Ints) -> dict[str, Tensor]:
    """Cosines of each camera window (row) with each map window, whole and by global node alone."""
    device = network.layout_basis.device
    *inputs, views = (torch.from_numpy(column[chosen]).to(device).float() for column in pairs)
    seen, mapped = network(*inputs[:2]), network(*inputs[2:])
    # Other windows of the same view overlap the right one, so they are neither right nor wrong.
    overlapping = (views[:, None] == views).fill_diagonal_(False)
    cosines = {
        "full": seen @ mapped.T / (1 + network.graph_weight**2),
        "global": seen[:, :LAYOUT_SIZE] @ mapped[:, :LAYOUT_SIZE].T,
    }
    return {name: scores.masked_fill(overlapping, -1.0) for name, scores in cosines.items()}


def _contrast(cosines: Tensor) -> Tensor:
    """InfoNCE: each camera window has to pick its own map window out of the batch."""
    own = torch.arange(len(cosines), device=cosines.device)
    return functional.cross_entropy(cosines * _SHARPNESS, own)
