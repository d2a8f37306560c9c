"""Whether a GPU gives the CPU's answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Floats
from .signatures import Shapes

Tensors = Mapping[str, Floats]

# Shares of an output's size. FP16 has a 10-bit mantissa, which costs about 0.1 %.
MAX_RMS_ERROR = 0.01
MAX_PEAK_ERROR = 0.05


@dataclass(frozen=True)
class Difference:
    """In one output, as shares of its RMS and of its largest value."""

    output: str
    rms: float
    peak: float

    @property
    def excess(self) -> float:
        """Above 1 is too much."""
        return max(self.rms / MAX_RMS_ERROR, self.peak / MAX_PEAK_ERROR)

    def __str__(self) -> str:
        return f"'{self.output}' differs from the CPU's by {self.rms:.2%}, {self.peak:.2%} at worst"


def worst_difference(actual: Sequence[Tensors], expected: Sequence[Tensors]) -> Difference:
    """Over all the runs together: by itself, the answer to a blank input has no size."""
    differences = []
    for name in expected[0]:
        got, wanted = (np.stack([run[name] for run in runs]) for runs in (actual, expected))
        rms = peak = np.inf
        if got.shape == wanted.shape and np.isfinite(got).all() and np.isfinite(wanted).all():
            error, least = got.astype(np.float64) - wanted, np.finfo(np.float32).tiny
            rms = float(np.linalg.norm(error) / max(np.linalg.norm(wanted), least))
            peak = float(np.abs(error).max() / max(np.abs(wanted).max(), least))
        differences.append(Difference(name, rms, peak))
    return max(differences, key=lambda difference: difference.excess)


def require_agreement(actual: Sequence[Tensors], expected: Sequence[Tensors]) -> Difference:
    worst = worst_difference(actual, expected)
    if worst.excess > 1:
        raise RuntimeError(f"its output {worst}")
    return worst


def noise_inputs(shapes: Shapes) -> list[Tensors]:
    """Two, to show up an engine that repeats itself. Positive, as some are the sizes of boxes."""
    rng = np.random.default_rng(0)
    return [
        {name: 2 * rng.random(shape, np.float32) for name, shape in shapes.items()}
        for _ in range(2)
    ]
