"""The paper's tables VI to X on the user's imagery. Each row changes one thing from the default."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import torch

from .examples import Examples, ExampleStore
from .fit import fit
from .network import GraphEmbedder
from .scores import DIRECTIONS, SUBSETS, embeddings, graph_vectors, retrieval_scores
from .tasks import Tasks
from .variant import Architecture, Objective

Scores = dict[str, float]

# Beside the global node the variants differ little, so each is also scored without it.
_GRAPHS_ALONE = "graphs alone, R@1"


@dataclass(frozen=True)
class Variant:
    architecture: Architecture | None = field(default_factory=Architecture)  # None: no graphs
    objective: Objective = field(default_factory=Objective)
    detector: str = "yolov8"


_DEFAULT = Variant()
TABLES: Mapping[str, Mapping[str, Variant]] = {
    "VI. Parts and losses": {
        "global node only": Variant(None),
        "landmarks only": Variant(objective=Objective(beside_layout=False)),
        "no spatial graph": Variant(Architecture(spatial=False)),
        "no semantic graph": Variant(Architecture(semantic=False)),
        "global node also inside the graphs": Variant(Architecture(global_node=True)),
        "no node loss": Variant(objective=Objective(node=False)),
        "no matching loss": Variant(objective=Objective(matching=None)),
        "no classification loss": Variant(objective=Objective(classification=False)),
        "no cosine": Variant(Architecture(cosine=False)),
        "full model": _DEFAULT,
    },
    "VII. Layers": {
        "GCN": Variant(Architecture(layer="gcn")),
        "GraphSAGE": Variant(Architecture(layer="sage")),
        "GAT": Variant(Architecture(layer="gat")),
        "TransformerConv": Variant(Architecture(layer="transformer")),
    },
    "VIII. Detectors": {
        "Faster R-CNN": Variant(detector="faster-rcnn"),
        "YOLOv8": _DEFAULT,
    },
    "IX. Pooling": {
        "GRU": Variant(Architecture(pooling="gru")),
        "mean": Variant(Architecture(pooling="mean")),
        "GeM": Variant(Architecture(pooling="gem")),
    },
    "X. Task weights": {
        "fixed": Variant(objective=Objective(dynamic_weights=False)),
        "updated": Variant(objective=Objective(dynamic_weights=True)),
    },
    "Where Pilotage departs from the paper": {
        "one region": Variant(Architecture(regions=1)),
        "equation 25 as written": Variant(objective=Objective(matching="paper")),
        "equation 25, negative margin +0.5": Variant(objective=Objective(matching="paper-eased")),
        "full model": _DEFAULT,
    },
}


def run_ablations(
    store: ExampleStore, steps: int, seeds: int, device: torch.device
) -> dict[Variant, list[Scores]]:
    """Each variant's scores by seed. All learn from the same views; finished runs are kept."""

    @cache
    def examples(detector: str) -> tuple[Examples, Examples, Examples]:
        projector = GraphEmbedder(Architecture()).to(device)
        projector.projection.copy_(store.projection())
        return (
            store.examples("train", detector, projector),
            store.examples("validation", detector, projector),
            store.examples("held-back", detector, projector),
        )

    def run(variant: Variant, seed: int, checkpoint: Path) -> Scores:
        train, validation, held_back = examples(variant.detector)
        if variant.architecture is None:
            return retrieval_scores(held_back.layouts, held_back) | {_GRAPHS_ALONE: 0.0}
        torch.manual_seed(seed)
        network = GraphEmbedder(variant.architecture).to(device)
        tasks = Tasks(network, variant.objective, len(store.scenes)).to(device)
        fit(tasks, train, validation, steps, seed, checkpoint, lambda step: None)
        alone = retrieval_scores(graph_vectors(network, held_back), held_back)
        whole = alone
        if variant.objective.beside_layout:
            whole = retrieval_scores(embeddings(network, held_back), held_back)
        return whole | {_GRAPHS_ALONE: alone[f"{SUBSETS[0]}, R@1"]}

    results: dict[Variant, list[Scores]] = {
        v: [] for rows in TABLES.values() for v in rows.values()
    }
    runs = [(variant, seed) for seed in range(seeds) for variant in results]
    runs.sort(key=lambda each: each[0].detector != _DEFAULT.detector)
    for done, (variant, seed) in enumerate(runs, 1):
        recipe = repr((store.key(variant.detector), variant, steps, seed)).encode()
        path = store.folder / f"run-{hashlib.sha256(recipe).hexdigest()[:12]}.json"
        if not path.exists():
            scores = run(variant, seed, path.with_suffix(".checkpoint"))
            path.with_suffix(".partial").write_text(json.dumps(scores))
            path.with_suffix(".partial").replace(path)
        results[variant].append(json.loads(path.read_bytes()))
        store.report("Training the variants", done, len(runs))
    return results


def markdown_tables(results: Mapping[Variant, Sequence[Scores]]) -> Iterator[str]:
    """Lines. Figures are means in per cent; each Recall@1 has its seeds' standard deviation."""
    columns = list(results[_DEFAULT][0])
    short = dict(zip(DIRECTIONS, ("→ ", "← "), strict=True))
    heads = [
        short.get(group, f"{group}, ") + name for group, name in (c.split(", ") for c in columns)
    ]
    yield f"→ is {DIRECTIONS[0]}, and ← is {DIRECTIONS[1]}."
    for title, rows in TABLES.items():
        yield from ("", f"### {title}", "", f"| | {' | '.join(heads)} |")
        yield "|---" * (len(columns) + 1) + "|"
        for name, variant in rows.items():
            cells = (_cell([run[c] for run in results[variant]], c.endswith("@1")) for c in columns)
            yield f"| {name} | {' | '.join(cells)} |"


def _cell(shares: Sequence[float], with_spread: bool) -> str:
    mean = f"{100 * np.mean(shares):.1f}"
    return f"{mean} ±{100 * np.std(shares, ddof=1):.1f}" if with_spread and shares[1:] else mean
