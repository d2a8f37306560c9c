"""Trains the graph network on what a frozen matcher and detector see: seeded and resumable."""

import hashlib
import logging
from functools import partial

import torch

from ...engines.model_folder import file_names
from .examples import Examples, ExampleStore, Part
from .export import export_graph, load_embedder
from .fit import fit
from .layout import turned_towards
from .network import GraphEmbedder
from .scores import DIRECTIONS, SUBSETS, embeddings, retrieval_scores
from .tasks import Tasks
from .variant import Architecture, Objective

logger = logging.getLogger(__name__)

_HEADLINE = f"{DIRECTIONS[0]}, R@1"
_PARTS: tuple[Part, ...] = ("train", "validation", "held-back")


def train_graph(
    store: ExampleStore, detector: str, steps: int, device: torch.device, from_scratch: bool = False
) -> dict[str, float]:
    """Write `detector`'s graph network into the store's model folder. Returns held-back recalls.

    Unless `from_scratch`, it starts from the network that is there, and replaces only a worse one.
    """
    path = store.models_dir / file_names(detector)["graph"]
    torch.manual_seed(store.seed)
    scores: dict[str, float] = {}
    if from_scratch or not path.exists():
        start, network = b"", GraphEmbedder(Architecture()).to(device)
        network.projection.copy_(store.projection())
    else:
        start, network = path.read_bytes(), load_embedder(path).to(device)
        held_back = store.examples("held-back", detector, network)
        scores["R@1 before"] = retrieval_scores(embeddings(network, held_back), held_back)[
            _HEADLINE
        ]
        # The graphs have learned what each axis of the global node means.
        network.projection.copy_(turned_towards(store.projection().to(device), network.projection))

    train, validation, held_back = (store.examples(part, detector, network) for part in _PARTS)
    recipe = hashlib.sha256(f"{store.key(detector)} {steps}".encode() + start).hexdigest()[:12]
    tasks = Tasks(network, Objective(), len(store.scenes)).to(device)
    on_step = partial(store.report, "Training the graphs")
    checkpoint = store.folder / f"{recipe}.checkpoint"
    fit(tasks, train, validation, steps, store.seed, checkpoint, lambda step: on_step(step, steps))

    scores |= _summary(network, held_back)
    if scores["R@1"] < scores.get("R@1 before", 0.0):
        logger.warning("The new network is worse on held-back ground, so %s stays as it was.", path)
    else:
        export_graph(network, path)
    return scores


def _summary(network: GraphEmbedder, held_back: Examples) -> dict[str, float]:
    whole = retrieval_scores(embeddings(network, held_back), held_back)
    alone = retrieval_scores(held_back.layouts, held_back)
    names = {"R@1": _HEADLINE} | {f"R@1 {subset}": f"{subset}, R@1" for subset in SUBSETS}
    summary: dict[str, float] = {}
    for name, key in names.items():
        summary |= {name: whole[key], f"{name}, global node only": alone[key]}
    return summary
