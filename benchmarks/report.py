"""One line of a benchmark's output: a figure beside its target."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn


@dataclass(frozen=True)
class Figure:
    name: str
    value: float | None
    form: str = "{:.1%}"
    least: float | None = None
    most: float | None = None

    @property
    def missed(self) -> bool:
        if self.least is None and self.most is None:
            return False
        if self.value is None:
            return True
        too_low = self.least is not None and self.value < self.least
        return too_low or (self.most is not None and self.value > self.most)

    def __str__(self) -> str:
        bounds = ((">=", self.least), ("<=", self.most))
        target = " and ".join(f"{s} {self.form.format(b)}" for s, b in bounds if b is not None)
        shown = "none" if self.value is None else self.form.format(self.value)
        return f"{self.name:<66}{shown:>10}  {target}{'  MISSED' if self.missed else ''}".rstrip()


def show(figures: Iterable[Figure]) -> NoReturn:
    """Print each as it comes, and exit with 1 if any missed its target."""
    missed = False
    for figure in figures:
        print(figure, flush=True)
        missed |= figure.missed
    sys.exit(int(missed))
